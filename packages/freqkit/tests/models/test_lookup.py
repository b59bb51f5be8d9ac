"""Resolving a model argument to a model directory."""

import lzma
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from freqkit.errors import UserError
from freqkit.models import WEIGHTS_FILE_NAME, find_model
from freqkit.models.run_checkpoints import _match_keys
from runs import list_checkpoints
from toy_gan import Generator

RELEASED_RUNS = sorted(path.name for path in (Path(__file__).parents[4] / "tests/fixtures/released/runs").iterdir())


def test_missing_model_is_reported(tmp_path):
    with pytest.raises(UserError, match="no such model directory"):
        Generator.from_pretrained(tmp_path / "absent")
    with pytest.raises(UserError, match="contains no model"):
        Generator.from_pretrained(tmp_path)


@pytest.mark.parametrize("name", RELEASED_RUNS)
def test_a_released_checkpoint_opens_as_its_model(fixtures_directory, tmp_path, name):
    run = shutil.copytree(fixtures_directory / "released/runs" / name, tmp_path / name)
    for path in list(run.rglob("*.xz")):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()
    actual = load_file(find_model(list_checkpoints(run)[-1]) / WEIGHTS_FILE_NAME)
    torch.testing.assert_close(actual, load_file(run / "model" / WEIGHTS_FILE_NAME), rtol=0, atol=0)


def test_a_checkpoint_outside_its_run_is_refused(fixtures_directory, tmp_path):
    checkpoint = list_checkpoints(fixtures_directory / "released/runs/inversion")[-1]
    (tmp_path / "best").symlink_to(checkpoint)
    assert (find_model(tmp_path / "best") / WEIGHTS_FILE_NAME).exists()
    with pytest.raises(UserError, match="inside its run directory"):
        find_model(shutil.copy(checkpoint, tmp_path))


def test_networks_with_the_same_keys_are_matched_by_name_or_refused():
    matches = _match_keys(["a.w", "b.w"], ["network/b/w", "network/a/w"], "file")
    assert matches == {"a.w": "network/a/w", "b.w": "network/b/w"}
    with pytest.raises(UserError, match="no unique match"):
        _match_keys(["a.w", "b.w"], ["network/first/w", "network/second/w"], "file")
