import pytest

from freqencoder import cli
from runs import write_images


@pytest.fixture
def main():
    return cli.main


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("encoder") / "data"
    write_images(root / "train", side_length=20)
    write_images(root / "val", count=4, side_length=20, seed=1)
    return root


@pytest.fixture(scope="session")
def trained_run(data, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("trained")
    cli.main(["train", "--preset", "smoke", "--data", str(data), "--out", str(run_directory), "--device", "cpu"])
    return run_directory
