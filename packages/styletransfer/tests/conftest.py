import pytest

from freq_styletransfer import cli
from runs import write_images
from style_models import create_seeded_adain


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """The flags for a content and a style source, each with a held-out split."""
    root = tmp_path_factory.mktemp("sources")
    for seed, name in enumerate(["content/train", "content/val", "style/train", "style/val"]):
        write_images(root / name, count=6, seed=seed)
    return ["--content", root / "content", "--style", root / "style"]


@pytest.fixture(scope="session")
def adain_model():
    return create_seeded_adain()


@pytest.fixture(scope="session")
def adain_directory(adain_model, tmp_path_factory):
    adain_model.save_pretrained(directory := tmp_path_factory.mktemp("adain"))
    return directory


@pytest.fixture
def main():
    return cli.main
