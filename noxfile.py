"""`nox` runs every check. `nox -l` lists them, and arguments after `--` go to pytest or to the benchmarks."""

import os
import shutil
import sys
import tomllib
import zipfile
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import nox
from python_discovery import get_interpreter

nox.needs_version = ">=2026.12"
nox.options.default_venv_backend = "uv"
nox.options.download_python = "never"
nox.options.error_on_missing_interpreters = True
# Without bytecode, each process that a session starts would compile torch's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

SUPPORTED_PYTHONS = ["3.14", "3.15"]
# What CUDA images ship. The source runs there from a checkout, although the packages require a later Python.
OLDEST_PYTHON, OLDEST_TORCH = "3.12", "2.11"


def find_pythons() -> list[str]:
    """Return the supported versions that are installed. With none, return all, so that every session fails."""
    # pyenv would otherwise expose only the version in .python-version, even where that one is not installed.
    os.environ["PYENV_VERSION"] = ":".join(
        filter(None, [os.environ.get("PYENV_VERSION"), *reversed(SUPPORTED_PYTHONS), OLDEST_PYTHON])
    )
    installed = [version for version in SUPPORTED_PYTHONS if get_interpreter(version)]
    if sys.version_info >= (3, 16):
        installed.append(f"{sys.version_info.major}.{sys.version_info.minor}")
    return installed or SUPPORTED_PYTHONS


PYTHONS = find_pythons()
LATEST_PYTHON = PYTHONS[-1]
# Each package's directory, the extras that its tests use, and the additional dependency groups of its tests.
PACKAGES = {
    "freqcore": ("plot,wavelets", ["interop"]),
    "freqkit": ("eval,heic,lmdb,tensorboard,video", ["oracles"]),
    "styletransfer": ("eval,video", ["oracles"]),
    "cwdiffusion": ("eval", []),
    "freqencoder": ("eval", []),
    "inversion": ("eval", []),
    "translation": ("eval", ["oracles"]),
}
WORKSPACE = nox.project.load_toml("pyproject.toml")


def install_packages(session: nox.Session, packages: list[str], *groups: str) -> None:
    """Install `packages`, their dependencies and the dependency `groups`, at the versions in poetry.lock."""
    locked_packages = tomllib.loads(Path("poetry.lock").read_text(encoding="utf-8"))["package"]
    version_counts = Counter(
        package["name"] for package in locked_packages
    )  # Some packages have one version for each Python.
    pins = [
        f"{p['name']}=={p['version']}" for p in locked_packages if "source" not in p and version_counts[p["name"]] == 1
    ]
    constraints = Path(session.create_tmp(), "constraints.txt")
    constraints.write_text("\n".join(pins))
    editable = [f"--editable=./packages/{name}[{PACKAGES[name][0]}]" for name in packages]
    # A single package resolves its siblings through its [tool.uv.sources], and uv must not reuse an earlier build.
    siblings = ["--no-sources"] if len(packages) > 1 else ["--refresh-package=freqcore", "--refresh-package=freqkit"]
    session.install(
        "--constraints", constraints, *siblings, *editable, *nox.project.dependency_groups(WORKSPACE, *groups)
    )


def run_pytest(session: nox.Session, *paths: str) -> None:
    """Run `paths` on one worker process for each core, with one torch thread each. `-- -n 0` runs them in-process."""
    parallel = ["--numprocesses=logical", "--maxprocesses=8", "--dist=worksteal"]
    session.run("pytest", "-q", "-rfEs", *parallel, *paths, *session.posargs, env={"OMP_NUM_THREADS": "1"})


def run_linters(session: nox.Session) -> None:
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")


@nox.session(python=LATEST_PYTHON)
def lint(session: nox.Session) -> None:
    """Check the style and the import contracts."""
    install_packages(session, [], "lint")
    session.install("--no-deps", "--no-sources", *(f"--editable=./packages/{name}" for name in PACKAGES))
    run_linters(session)


@nox.session(python=LATEST_PYTHON)
def types(session: nox.Session) -> None:
    """Run mypy on the source."""
    install_packages(session, list(PACKAGES), "types", "browser")
    session.run("mypy")


@nox.session(python=PYTHONS)
@nox.parametrize("package", list(PACKAGES), ids=list(PACKAGES))
def tests(session: nox.Session, package: str) -> None:
    """Run one package's tests and doctests, in an environment with only its declared dependencies."""
    install_packages(session, [package], "test", *PACKAGES[package][1])
    run_pytest(session, f"packages/{package}")


@nox.session(python=LATEST_PYTHON)
def integration(session: nox.Session) -> None:
    """Run the integration tests: real launches across packages, and the commands in the docs."""
    install_packages(session, list(PACKAGES), "test")
    run_pytest(session, "tests/integration", "--ignore=tests/integration/test_export.py")


@nox.session(python=SUPPORTED_PYTHONS[0], default=SUPPORTED_PYTHONS[0] in PYTHONS)
def export(session: nox.Session) -> None:
    """Export each task's model, and run it in ONNX Runtime, which has no wheel for later Pythons."""
    install_packages(session, list(PACKAGES), "test", "interop")
    run_pytest(session, "tests/integration/test_export.py")


@nox.session(python=LATEST_PYTHON)
def demo(session: nox.Session) -> None:
    """Drive each playground in the system's Chromium."""
    install_packages(session, list(PACKAGES), "test", "browser")
    run_pytest(session, "tests/demo")


@nox.session(python=LATEST_PYTHON, default=False, reuse_venv=True)
def quick(session: nox.Session) -> None:
    """Lint, run the doctests, and compare every model and trainer with stored results. Add test paths after `--`."""
    install_packages(session, list(PACKAGES), "lint", "test", "oracles")
    run_linters(session)
    run_pytest(session, "tests/integration/test_released_formats.py", *(f"packages/{name}/src" for name in PACKAGES))


@nox.session(python=LATEST_PYTHON)
def build(session: nox.Session) -> None:
    """Check poetry.lock, and build every package into dist/."""
    session.install("poetry>=2.2,<3")
    session.run("poetry", "check", "--lock")
    dist = Path("dist").resolve()
    shutil.rmtree(dist, ignore_errors=True)
    for name in PACKAGES:
        with session.chdir(f"packages/{name}"):
            session.run("poetry", "build", "--quiet", "--output", dist / name)
            (wheel,) = (dist / name).glob("*.whl")
            files = [path for path in Path("src").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
            if missing_files := {path.relative_to("src").as_posix() for path in files} - {
                *zipfile.ZipFile(wheel).namelist()
            }:
                session.error(f"{wheel.name} lacks {', '.join(missing_files)}")


@nox.session(python=LATEST_PYTHON, default=False, name="install")
@nox.parametrize("package", list(PACKAGES), ids=list(PACKAGES))
@nox.parametrize("source", ["wheels", "git"], ids=["wheels", "git"])
def install_alone(session: nox.Session, source: str, package: str) -> None:
    """Install one package in a clean environment without a compiler or Triton, and run it outside the checkout."""
    required_packages = dict.fromkeys(["freqcore", *(["freqkit"] if package != "freqcore" else []), package])
    if source == "git":  # The last commit, not the working tree.
        session.install(f"git+{Path.cwd().as_uri()}#subdirectory=packages/{package}")
    else:
        wheels = Path(session.create_tmp(), "wheels").resolve()
        for name in required_packages:
            flags = ["--quiet", "--wheel", "--no-sources", "--python", session.virtualenv.location, "--out-dir", wheels]
            session.run("uv", "build", *flags, f"packages/{name}", external=True)
        session.install(*wheels.glob("*.whl"))
    session.run("uv", "pip", "uninstall", "--quiet", "triton", external=True)
    run_main_job(session, package, PATH=session.bin, CC="no-compiler", CXX="no-compiler")


@nox.session(python=OLDEST_PYTHON, default=False)
def oldest(session: nox.Session) -> None:
    """Run each package's main job on the Python and torch versions of the CUDA images."""
    projects = [nox.project.load_toml(f"packages/{name}/pyproject.toml")["project"] for name in PACKAGES]
    sibling_names = tuple(project["name"] for project in projects)
    requirements = {r for project in projects for r in project["dependencies"] if not r.startswith(sibling_names)}
    session.install("pip", f"torch=={OLDEST_TORCH}.*", *sorted(requirements))
    flags = ["--quiet", "--no-deps", "--ignore-requires-python"]
    session.run("python", "-m", "pip", "install", *flags, *(f"./packages/{name}" for name in PACKAGES))
    for package in PACKAGES:
        run_main_job(session, package)


@nox.session(python=LATEST_PYTHON, default=False)
def compiled(session: nox.Session) -> None:
    """Compare training and inference under Inductor with eager results. Needs a C++ compiler."""
    install_packages(session, list(PACKAGES), "test")
    session.run("pytest", "-q", "tests/compiled", *session.posargs)


def run_main_job(session: nox.Session, package: str, **env: str) -> None:
    script = Path("tests/install/main_job.py").resolve()
    with TemporaryDirectory() as directory, session.chdir(directory):
        session.run("python", "-I", script, package, env=env)


@nox.session(python=LATEST_PYTHON, default=False)
def docs(session: nox.Session) -> None:
    """Build the manual and the API reference into site/."""
    install_packages(session, [], "docs")
    session.run("mkdocs", "build", "--strict", *session.posargs)


@nox.session(python=LATEST_PYTHON, default=False)
def sweep(session: nox.Session) -> None:
    """Time every command and inference method, on untuned input sizes."""
    install_packages(session, list(PACKAGES), "bench")
    session.run("python", "-m", "benchmarks.sweep", *session.posargs)


@nox.session(python="3.14", default=False)  # kornia, a baseline, has no wheels for 3.15.
def bench(session: nox.Session) -> None:
    """Time this project beside the fastest peers."""
    install_packages(session, list(PACKAGES), "bench")
    session.run("python", "-m", "benchmarks", *session.posargs)
