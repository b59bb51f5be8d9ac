"""Files that get shared hold no credentials, query strings or absolute paths. See docs/formats.md."""

import base64
import re
import shutil
from importlib import import_module

import pytest

from file_server import serve_directory
from freq_inversion.networks.perceptual import load_perceptual_network
from freqkit.errors import UserError
from freqkit.models import fetch_checkpoint
from task_table import TASKS

SECRET = "s3cr3t-value"
QUERY = f"?token={SECRET}&path=a/b#{SECRET}"

pytestmark = pytest.mark.usefixtures("feature_cache")


@pytest.fixture
def assert_nothing_private(tmp_path, smoke_runs):
    """Search every file under a directory, but a run's config.yaml, which keeps the paths that resuming needs."""
    # Every input and output of these tests is given by an absolute path below this directory.
    private_directory = smoke_runs.get_data().parents[1]
    assert tmp_path.is_relative_to(private_directory)

    def check(directory):
        files = [path for path in directory.rglob("*") if path.is_file() and path.name != "config.yaml"]
        assert files
        for path in files:
            data = path.read_bytes()
            if path.suffix == ".html":
                data += b"".join(map(base64.b64decode, re.findall(rb";base64,([\w+/=]+)", data)))
            for private_text in (SECRET, "token=", str(private_directory)):
                assert private_text.encode() not in data, f"{path.relative_to(directory)} holds {private_text}"

    return check


@pytest.mark.parametrize(
    ("task_name", "command"), [(name, command) for name, task in TASKS.items() for command in task.templates]
)
def test_privacy_rule(smoke_runs, assert_nothing_private, tmp_path, task_name, command):
    output_directory = tmp_path / "out"
    if command == "train":
        output_directory = smoke_runs.get_run(task_name)
    elif command == "convert":
        checkpoints = smoke_runs.get_published_checkpoints(task_name)
        with serve_directory(checkpoints[0].parent) as base_url:
            urls = [f"{base_url}/{checkpoint.name}" for checkpoint in checkpoints]
            smoke_runs.run_command(
                task_name, command, "--out", output_directory, checkpoints=[url + QUERY for url in urls]
            )
        assert all(f"`{url}`" in (output_directory / "README.md").read_text() for url in urls)
    else:
        smoke_runs.run_command(task_name, command, "--out", output_directory)
    assert_nothing_private(output_directory)


def test_compare_names_finished_runs_without_their_paths(smoke_runs, assert_nothing_private, tmp_path):
    runs = [shutil.copytree(smoke_runs.get_run("translation"), tmp_path / name / "run") for name in "ab"]
    smoke_runs.run_command("translation", "compare", "--out", tmp_path / "out", "--runs", *runs)
    assert_nothing_private(tmp_path / "out")
    rows = (tmp_path / "out/table.csv").read_text().splitlines()[1:]
    assert {row.split(",")[0] for row in rows} == {"1: run", "2: run"}


@pytest.mark.parametrize("command", ["invert", "evaluate", "compare", "train"])
def test_the_path_of_a_perceptual_network_is_left_out(
    smoke_runs, assert_nothing_private, tmp_path, monkeypatch, command
):
    smoke_runs.get_arguments("inversion", command)
    for module in ("invert", "train"):  # The tiny network replaces the file, which would have 59 MB.
        module = import_module(f"freq_inversion.{module}")
        monkeypatch.setattr(module, "load_perceptual_network", lambda name: load_perceptual_network("tiny"))
    smoke_runs.run_command("inversion", command, "--out", tmp_path / "out", "--vgg", tmp_path / "vgg16.pth")
    assert_nothing_private(tmp_path / "out")


def test_a_download_is_cached_by_its_full_url_and_resolved_without_the_query(tmp_path):
    (tmp_path / "g.pt").write_text("first")
    with serve_directory(tmp_path) as base_url:
        url = f"{base_url}/g.pt"
        first_path = fetch_checkpoint(url + QUERY)
        assert SECRET not in first_path.name and fetch_checkpoint(url) == first_path
        (tmp_path / "g.pt").write_text("second")
        assert fetch_checkpoint(f"{url}?token=other").read_text() == "second"
        with pytest.raises(UserError, match="403"):
            fetch_checkpoint(url)
        with pytest.raises(UserError, match="404") as error:
            fetch_checkpoint(f"{base_url}/absent.pt{QUERY}")
    assert SECRET not in str(error.value)
