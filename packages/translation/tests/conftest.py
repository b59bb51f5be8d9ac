import pytest

from freq_translation import StarGAN, cli
from runs import write_images


@pytest.fixture
def main():
    return cli.main


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    """Three domains with unequal image counts."""
    root = tmp_path_factory.mktemp("translation") / "data"
    for seed, (name, count, tint) in enumerate(
        [("blue", 12, (0.2, 0.2, 1)), ("green", 2, (0.2, 1, 0.2)), ("red", 6, (1, 0.2, 0.2))]
    ):
        write_images(root / "train" / name, count, seed=seed, tint=tint)
        write_images(root / "val" / name, 4, seed=seed + 10, tint=tint)
    return root


@pytest.fixture(scope="session")
def run_directory(data_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    cli.main(
        [
            "train",
            "--preset",
            "smoke",
            "--data",
            str(data_directory),
            "--out",
            str(directory),
            "--device",
            "cpu",
            "--steps",
            "5",
        ]
    )
    return directory


@pytest.fixture
def model(run_directory):
    return StarGAN.from_pretrained(run_directory, device="cpu", precision="fp32")
