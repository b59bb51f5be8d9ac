import pytest

import toy_gan
from runs import write_images


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("toy") / "data", side_length=12, tint=(1.0, 0.2, 0.2))


@pytest.fixture
def train(data, tmp_path):
    """Return a function that trains the toy GAN in `tmp_path / name`, and returns that directory."""

    def run_training(name="run", build=toy_gan.create_task, **settings):
        config = toy_gan.Config(**{"data": data, "out": str(tmp_path / name), "device": "cpu"} | settings)
        return toy_gan.fit(config, build).directory

    return run_training
