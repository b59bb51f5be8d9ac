"""Fixtures for the inference tests."""

import pytest

from runs import create_image


@pytest.fixture
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_images(*names):
        for seed, name in enumerate(names):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            create_image(30, 20, seed).save(name)
        return list(names)

    return write_images
