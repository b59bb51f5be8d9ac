import json
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch.nn.functional import mse_loss

from freq_inversion import SEARCHES, Inverter, Latent
from freq_inversion.networks.stylegan1 import StyleGAN1
from freqkit.errors import UserError
from freqkit.images import to_tensor
from freqkit.runtime import DistributedContext
from freqkit.stylegan2 import GeneratorShape
from runs import assert_same_images, create_image

SEARCH = replace(SEARCHES["smoke"], precondition=False, tune_generator=True, tune_steps=3)
TARGETS = [to_tensor(create_image(16, 16, seed)) for seed in (0, 1)]


def draw_with_added_weights(model, latent, offsets):
    """Return the image of `latent` from the generator after `load_state_dict` has added `offsets`."""
    generator = type(model.generator)(model.generator.config).eval()
    generator.load_state_dict({key: x + offsets.get(key, 0) for key, x in model.generator.state_dict().items()})
    return (generator(latent.ws[None], latent.noise)[0].clamp(-1, 1) + 1) / 2


def test_tuning_reduces_the_error_and_changes_neither_the_pivot_nor_the_model(model):
    fingerprint, pivot = model.fingerprint(), model.invert(TARGETS[0], replace(SEARCH, tune_generator=False))
    tuned = model.tune_generator(pivot, TARGETS[0], replace(SEARCH, tune_steps=60))
    assert mse_loss(model.draw(tuned), TARGETS[0]) < 0.4 * mse_loss(model.draw(pivot), TARGETS[0])
    assert torch.equal(tuned.ws, pivot.ws) and all(map(torch.equal, tuned.noise, model.generator.noise))
    assert model.fingerprint() == fingerprint and not any(x.requires_grad for x in model.generator.parameters())
    torch.testing.assert_close(model.draw(tuned), draw_with_added_weights(model, tuned, tuned.weight_offsets))


def test_tuning_does_not_depend_on_the_scale_of_the_kernels(model):
    scaled_generator = deepcopy(model.generator)
    for layer in scaled_generator.convs:
        layer.weight.detach().mul_(0.25)
    expected, actual = (
        x.draw(x.invert(TARGETS[0], replace(SEARCH, steps=0)))
        for x in map(Inverter.around, (model.generator, scaled_generator))
    )
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0)


def test_each_image_of_a_batch_is_tuned_separately_and_without_other_ranks(model, monkeypatch):
    monkeypatch.delattr(DistributedContext, "broadcast_tensors")
    search = replace(SEARCH, steps=0)
    batched, single = model.invert_batch(TARGETS, search)[1], model.invert(TARGETS[1], search)
    assert single.weight_offsets
    torch.testing.assert_close(model.draw(batched), model.draw(single), atol=0.02, rtol=0)


def test_stylegan1_is_tuned_from_16_px_up():
    torch.manual_seed(0)
    model = Inverter.around(StyleGAN1(GeneratorShape(widths=(4,) * 5, z_width=4, w_width=4, mapping_layers=1)))
    model.generator.const.normal_()
    offsets = model.invert(TARGETS[0], replace(SEARCH, steps=0)).weight_offsets
    assert list(offsets) == [f"layers.{index}.weight" for index in range(4, 10)]
    assert all(x.any() for x in offsets.values())


def test_edits_carry_the_weight_offsets(model):
    first, second = model.invert_batch(TARGETS, SEARCH)
    for other in (second, replace(second, weight_offsets={})):
        for fraction, endpoint in [(0, first), (1, other)]:
            torch.testing.assert_close(model.draw(first.morph(other, fraction)), model.draw(endpoint))
    offsets = {
        key: 0.75 * x.float() + 0.25 * second.weight_offsets[key].float() for key, x in first.weight_offsets.items()
    }
    interpolated = first.morph(second, 0.25)
    torch.testing.assert_close(model.draw(interpolated), draw_with_added_weights(model, interpolated, offsets))
    for edited in (first.mix(second), model.edit_latent(first, 0, 1.0)):
        torch.testing.assert_close(edited.weight_offsets, first.weight_offsets)


def test_tuned_latent_file_renders_the_reconstruction(run_invert, run_command, generator_directories, data):
    run_invert(f"{data}/0.png", "--out", "plain")
    run_invert(f"{data}/0.png", "--out", "tuned", "--tune_generator", "--tune_steps", 20)
    run_command("render", "tuned", "--generator", generator_directories[0], "--out", "again", "--device", "cpu")
    assert_same_images(Path("again"), Path("tuned"))
    plain_psnr, tuned_psnr = (json.loads(Path(name, "0.json").read_text())["psnr"] for name in ("plain", "tuned"))
    assert tuned_psnr > plain_psnr + 1
    for name, expected_version in [("plain", "1"), ("tuned", "2")]:
        with safe_open(f"{name}/0.safetensors", "pt") as file:
            assert file.metadata()["format_version"] == expected_version
    dtypes = {key: x.dtype for key, x in load_file("tuned/0.safetensors").items() if "offset" in key}
    assert dtypes == {f"weight_offset.convs.{index}.weight": torch.float16 for index in range(5)}


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ({"unknown": torch.zeros(1)}, "matches no weight"),
        ({"convs.0.weight": torch.zeros(1)}, "matches no weight"),
        ({"convs.0.weight": torch.full((16, 16, 3, 3), torch.nan)}, "not finite"),
    ],
)
def test_invalid_weight_offset_is_rejected(model, offsets, message):
    latent = model.invert(TARGETS[0], replace(SEARCHES["smoke"], steps=0))
    with pytest.raises(UserError, match=message):
        model.draw(replace(latent, weight_offsets=offsets))


def test_latent_without_the_later_settings_is_reused(run_invert, data):
    run_invert(f"{data}/0.png", "--out", "out")
    latent = Latent.load("out/0.safetensors")
    for name in ("perceptual_weight", "tune_generator", "tune_steps", "tune_lr"):
        del latent.notes["search"][name]
    latent.save("out/0.safetensors")
    for suffix in ("png", "json"):
        Path(f"out/0.{suffix}").unlink()
    saved_data = Path("out/0.safetensors").read_bytes()
    run_invert(f"{data}/0.png", "--out", "out")
    assert Path("out/0.png").exists() and Path("out/0.safetensors").read_bytes() == saved_data


def test_tuning_shortens_only_the_default_search(model):
    tuning = replace(SEARCHES["fast"], tune_generator=True, tune_steps=1, perceptual_weight=0, precondition=False)
    assert SEARCHES["fast"].step_count == replace(tuning, steps=400).step_count == 400
    assert model.invert(TARGETS[0], tuning).notes["steps"] == 50


def test_zero_perceptual_weight_loads_no_vgg(model):
    search = replace(SEARCHES["smoke"], vgg="missing.safetensors")
    assert model.invert(TARGETS[0], replace(search, perceptual_weight=0)).notes["steps"] == 10
    with pytest.raises(UserError, match="missing"):
        model.invert(TARGETS[0], search)
