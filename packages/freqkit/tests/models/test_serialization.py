"""Saving, loading and copying a model."""

import copy
import json
import pickle
import threading

import pytest
import torch

from freqkit.errors import UserError
from toy_gan import Generator


def test_model_round_trips_without_changing_the_random_state(model, tmp_path):
    model.save_pretrained(tmp_path)
    state = torch.get_rng_state()
    loaded = Generator.from_pretrained(tmp_path, device="cpu")
    assert torch.equal(torch.get_rng_state(), state)
    assert (loaded.config, loaded.card, loaded.training) == (model.config, model.card, False)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == 1


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("config.json", b'"format_version": 1', b'"format_version": 2', "later release"),
        ("config.json", b"ToyGenerator", b"Other", "architecture Other"),
        ("config.json", b"{", b"[", "not a valid freqkit model config"),
        ("config.json", b'"padding": 1', b'"padding": 2', "padding in shape"),
        ("model.safetensors", b"padding", b"balloon", "lacks 1 tensors"),
        ("model.safetensors", b"{", b"", "cannot read"),
    ],
)
def test_error_names_the_damage_in_a_model_directory(model, tmp_path, file, old, new, cause):
    model.save_pretrained(tmp_path)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes().replace(old, new, 1))
    with pytest.raises(UserError, match=cause):
        Generator.from_pretrained(tmp_path)


def test_saving_does_not_overwrite_an_unrelated_readme(model, tmp_path):
    (tmp_path / "README.md").write_text("user text")
    with pytest.raises(UserError, match=r"README\.md"):
        model.save_pretrained(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user text"]


def test_nan_weights_are_refused_although_load_state_dict_accepts_them(model, tmp_path):
    state = {key: x.clone() for key, x in model.state_dict().items()}
    key = next(name for name, _ in model.named_parameters())
    state[key].fill_(torch.nan)
    model.load_state_dict(state)
    model.save_pretrained(tmp_path)
    with pytest.raises(UserError, match=f"NaN or infinity in the tensor {key}"):
        Generator.from_pretrained(tmp_path)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copy_has_the_same_weights_and_its_own_cache(model, clone):
    unpicklable = model.derived("key", threading.Lock)
    cloned = clone(model)
    assert cloned.fingerprint() == model.fingerprint()
    assert cloned.derived("key", threading.Lock) is not unpicklable
    assert model.derived("key", threading.Lock) is unpicklable
