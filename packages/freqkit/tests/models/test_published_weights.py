"""Bundled models, the Hub's conventions, and files that are not the expected weights."""

import os
import re
import sys

import huggingface_hub
import pytest
import torch
from huggingface_hub import ModelCard

from freqkit.errors import UserError
from freqkit.models import ModelCache, find_model, identify_family, read_third_party_checkpoint
from toy_gan import Generator

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A package without a bundled model, in which `Generator` appears to be defined."""
    (directory := tmp_path / "site/toy_task").mkdir(parents=True)
    monkeypatch.syspath_prepend(directory.parent)
    monkeypatch.setattr(Generator, "__module__", "toy_task.networks")
    monkeypatch.chdir(tmp_path)
    yield directory
    sys.modules.pop("toy_task", None)


def test_bundled_model_is_the_default_and_a_path_takes_precedence(model, package):
    with pytest.raises(UserError, match="toy_task has no bundled model"):
        Generator.from_pretrained()
    model.save_pretrained(package / "bundled")
    assert {Generator.from_pretrained(name).fingerprint() for name in (None, "bundled")} == {model.fingerprint()}
    model.save_pretrained("bundled")
    assert find_model("bundled", "toy_task").resolve() == package.parents[1] / "bundled"
    assert find_model(None, "toy_task") == package / "bundled"


def test_hub_options_reach_the_download(model, tmp_path, monkeypatch):
    model.save_pretrained(tmp_path / "small")
    calls = []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **options: calls.append(options) or tmp_path)
    options = {"revision": "v2", "token": "secret", "local_files_only": True}
    assert Generator.from_pretrained("owner/toy", subfolder="small", **options).fingerprint() == model.fingerprint()
    assert calls == [options | {"allow_patterns": ["small/config.json", "small/model.safetensors", "small/README.md"]}]
    assert find_model(tmp_path, subfolder="small") == tmp_path / "small"
    with pytest.raises(UserError, match="revision applies to a Hub id"):
        Generator.from_pretrained(tmp_path / "small", revision="v2")
    with pytest.raises(TypeError, match="torch_dtype"):
        Generator.from_pretrained(tmp_path / "small", torch_dtype=torch.float16)


def test_a_new_clone_keeps_its_metadata_or_its_text(model, tmp_path):
    model.card = ""
    for name, card in {"new": "---\r\nlicense: mit\r\n---\r\n", "written": "# Mine\n"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "README.md").write_bytes(card.encode())
        with pytest.raises(UserError, match="would overwrite its README"):
            model.save_pretrained(tmp_path / name)
        (tmp_path / name / ".gitattributes").write_text("*.safetensors filter=lfs\n")
        model.save_pretrained(tmp_path / name)
        assert Generator.from_pretrained(tmp_path / name).fingerprint() == model.fingerprint()
    card = ModelCard.load(tmp_path / "new/README.md")
    assert (card.data.license, card.data.tags) == ("mit", ["freqkit", "pytorch", "ToyGenerator"])
    assert (tmp_path / "written/README.md").read_text() == "# Mine\n"


def test_usage_example_runs(model, tmp_path, monkeypatch):
    monkeypatch.setattr(Generator, "usage", "count = len(list(model.parameters()))")
    monkeypatch.chdir(tmp_path)
    model.card = ""
    model.save_pretrained("DIRECTORY_OR_HUB_ID")
    card, variables = Generator.from_pretrained("DIRECTORY_OR_HUB_ID").card, {}
    exec(re.search(r"```python\n(.*)```", card, re.DOTALL)[1], variables)
    assert variables["count"] == len(list(model.parameters()))


@pytest.mark.parametrize("zipped", [True, False])
def test_every_truncation_of_a_checkpoint_is_named(tmp_path, zipped):
    torch.save({"a": torch.ones(300)}, path := tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    content = path.read_bytes()
    for length in (0, 20, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match=r"a\.pth is truncated"):
            read_third_party_checkpoint(str(path))
    assert path.exists()


@pytest.mark.parametrize(("content", "cause"), [(LFS_POINTER, "Git LFS pointer"), (b"\n<!DOCTYPE html>", "web page")])
def test_a_placeholder_file_is_named(model, tmp_path, content, cause):
    model.save_pretrained(tmp_path)
    (path := tmp_path / "model.safetensors").write_bytes(content)
    for read in (lambda: read_third_party_checkpoint(str(path)), lambda: Generator.from_pretrained(tmp_path)):
        with pytest.raises(UserError, match=cause):
            read()


@pytest.mark.parametrize("length", [20, -1])
def test_truncated_model_weights_are_named(model, tmp_path, length):
    model.save_pretrained(tmp_path)
    (path := tmp_path / "model.safetensors").write_bytes(path.read_bytes()[:length])
    with pytest.raises(UserError, match="is truncated"):
        Generator.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("case", "file", "family"),
    [
        ("adain_64", "decoder.pth", "AdaIN or StyTr2"),
        ("adain_64", "vgg_normalised.pth", "AdaIN or StyTr2"),
        ("stytr2_64", "transformer_iter_160000.pth", "StyTr2"),
        ("ddgan_g", "netG.pth", "WaveDiff or DDGAN"),
        ("stylegan1_g", "karras2019stylegan.pt", "StyleGAN 1"),
        ("stylegan2_rosinality_g", "checkpoint.pt:g_ema", "StyleGAN2"),
    ],
)
def test_published_layouts_are_identified(load_parity_case, case, file, family):
    keys = [key.removeprefix("module.") for key, *_ in load_parity_case(case).spec["files"][file]]
    assert identify_family(dict.fromkeys(keys)).name == family


def test_a_model_cache_reloads_only_changed_weights(model, tmp_path):
    model.save_pretrained(tmp_path)
    with ModelCache().activate():
        first = Generator.from_pretrained(tmp_path)
        assert Generator.from_pretrained(tmp_path) is first
        os.utime(tmp_path / "model.safetensors", (0, 0))
        assert (second := Generator.from_pretrained(tmp_path)) is not first
    assert Generator.from_pretrained(tmp_path) is not second
