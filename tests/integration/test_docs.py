"""The docs' commands and examples."""

import json
import re
import shlex
import subprocess
import sys
from importlib import import_module
from itertools import islice
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from PIL import Image

from freq_inversion import SEARCHES
from freq_styletransfer.cli import main
from freqkit.cli import dispatch
from runs import create_image, write_images

ROOT = Path(__file__).parents[2]
TASK_COMMANDS = {
    "freq_styletransfer": "stylize",
    "cwdiffusion": "sample edit",
    "freqencoder": "sample generate train-attributes",
    "freq_inversion": "invert render morph mix explore edit align paste",
    "freq_translation": "translate",
}
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("packages/*/*.md")]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def read_commands(page, package):
    """Yield the arguments of each of `package`'s commands on `page`."""
    for line in "".join(read_code_blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if match := re.search(
            rf"(?:^|bin/|-m )(?:{package.replace('_', '-')} |{package}[. ])([\w-]+ [^']*|demo$)", line
        ):
            yield shlex.split(match[1].replace("$SLURM_ARRAY_TASK_ID", "0"), comments=True)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(("package", "command_names"), TASK_COMMANDS.items())
def test_every_command_has_only_flags_that_exist(monkeypatch, package, command_names):
    def parse_only(*arguments, parse=dispatch.parse_arguments):
        parse(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(dispatch, "parse_arguments", parse_only)
    documented_commands = [command for page in PAGES for command in read_commands(page, package)]
    assert {command[0] for command in documented_commands} == {
        *command_names.split(),
        "train",
        "evaluate",
        "compare",
        "convert",
        "export",
        "demo",
    }
    for command in documented_commands:
        with pytest.raises(SystemExit, match="130"):
            import_module(f"{package}.cli").main(command)


@pytest.mark.parametrize("package", TASK_COMMANDS)
def test_help_imports_no_torch(package):
    script = f"""
import contextlib, runpy, sys
from {package}.cli import main
sys.argv = ["train", "--help"]
with contextlib.suppress(SystemExit):
    runpy.run_module("{package}.train", run_name="__main__")
for command_name in {[*TASK_COMMANDS[package].split(), "train", "evaluate", "compare", "convert", "export", "demo"]}:
    with contextlib.suppress(SystemExit):
        main([command_name, "--help"])
assert not {{"torch", "numpy"}} & sys.modules.keys()
"""
    assert b"--preset" in subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.PIPE).stdout


def test_the_readmes_command_writes_an_image(working_directory):
    main(next(read_commands(ROOT / "README.md", "freq_styletransfer")))
    assert Image.open("out/chelsea_starry_night.png").size == Image.open("docs/images/chelsea.jpg").size


def test_the_python_example_runs(working_directory):
    exec(read_code_blocks(ROOT / "docs/styletransfer.md", "python")[0], {})
    assert Path("cat.png").exists()


@pytest.mark.parametrize(
    ("page", "package"),
    [
        ("cwdiffusion", "cwdiffusion"),
        ("freqencoder", "freqencoder"),
        ("translation", "freq_translation"),
        ("inversion", "freq_inversion"),
    ],
)
def test_a_pages_first_commands_and_its_python_example_run(working_directory, monkeypatch, page, package):
    """Uses the smoke preset instead of the small one, and a tiny VGG."""
    for seed, name in enumerate(["photo", "painting"]):
        write_images(working_directory / "images" / name, count=4, seed=seed)
    for name in ("photo.jpg", "reference.jpg"):
        create_image(40, 30).save(name)
    monkeypatch.setitem(SEARCHES, "fast", SEARCHES["smoke"])
    command_count = 1 if page == "inversion" else 3  # Its second command converts a published checkpoint.
    for command in islice(read_commands(ROOT / f"docs/{page}.md", package), command_count):
        import_module(f"{package}.cli").main(["smoke" if word == "small" else word for word in command])
    assert list(Path("out").glob("*.png"))
    exec(read_code_blocks(ROOT / f"docs/{page}.md", "python")[0], {})


def test_the_training_example_trains_only_as_the_main_script(monkeypatch):
    """A spawned data worker runs the script under the name `__mp_main__`."""
    train = Mock()
    monkeypatch.setitem(vars(import_module("freq_styletransfer")), "train", train)
    for call_count, name in enumerate(["__mp_main__", "__main__"]):
        exec(read_code_blocks(ROOT / "docs/training.md", "python")[0], {"__name__": name})
        assert train.call_count == call_count


def test_example_task_runs_all_four_commands(working_directory):
    exec(read_code_blocks(ROOT / "CONTRIBUTING.md", "python")[0], namespace := {"__name__": __name__})
    run_example, load_model = namespace["main"], namespace["Denoiser"].from_pretrained
    training_flags = ["--data", "docs/images", "--steps", "2", "--batch_size", "2", "--workers", "0"]
    run_example(["train", *training_flags, "--out", "run"])
    torch.save(load_model("run").layers.state_dict(), "published.pt")
    run_example(["convert", "published.pt", "--out", "converted"])
    assert load_model("converted").fingerprint() == load_model("run").fingerprint()
    run_example(["evaluate", "--model", "converted", "--data", "docs/images", "--count", "2"])
    assert 10 < json.loads(Path("evaluation.json").read_text())["scores"]["psnr"]["value"] < 30
    run_example(["compare", *training_flags, "--variants", "none", "wdig", "--count", "2", "--out", "ablation"])
    assert load_model("ablation/wdig-seed0").fingerprint() == load_model("run").fingerprint()
    assert load_model("ablation/none-seed0").fingerprint() != load_model("run").fingerprint()
    assert list(Path("ablation").glob("*.html"))


@pytest.mark.parametrize("package", TASK_COMMANDS)
@pytest.mark.parametrize("command_name", ["train", "compare"])
def test_help_fits_a_screen_and_its_example_parses(package, command_name, capsys):
    run_task = import_module(f"{package}.cli").main
    with pytest.raises(SystemExit, match=r"^0$"):
        run_task([command_name, "--help"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 40
    with pytest.raises(SystemExit, match=r"^0$"):
        run_task([*shlex.split(lines[lines.index("example:") + 1])[1:], "--print_config"])


def test_link_targets_exist():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


@pytest.mark.parametrize(
    ("page", "words"),
    [("data", ["short side", "resized", "square", "random"]), ("inversion", ["faces", "align", "resized"])],
    ids=["the crop rule", "faces need aligning"],
)
def test_a_page_documents_the_preprocessing(page, words):
    paragraphs = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8").lower().split("\n\n")
    assert any(all(word in " ".join(text.split()) for word in words) for text in paragraphs)
