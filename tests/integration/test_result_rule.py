"""An inference call returns the right result or raises."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from freq_inversion import Inverter
from freq_translation import StarGAN
from freqkit.errors import UserError
from freqkit.runtime.tensor_checks import require_finite, require_unit_range
from inference_calls import IMAGE, IMAGE_CALLS, INFERENCE_CALLS, MODEL_DIRECTORY, SEARCH, get_model_directory
from runs import create_image
from task_table import copy_model


@pytest.mark.parametrize("name", IMAGE_CALLS)
def test_tensor_outside_unit_range_raises_with_its_range(name):
    call = INFERENCE_CALLS[name]
    model, image = call.load_model(), IMAGE.clone()
    image[:, 0, :2] = torch.tensor([0.0, 1.0])
    for invalid_image, expected_range in [(2 * image - 1, "-1, 1"), (255 * image, "0, 255"), (image / 0, "nan, nan")]:
        with pytest.raises(ValueError, match=rf"must lie in \[0, 1\], got values in \[{expected_range}\]"):
            call.run(model, invalid_image)


@pytest.mark.parametrize("name", IMAGE_CALLS)
def test_resampling_overshoot_is_accepted(name):
    noise = torch.rand(1, 3, 12, 12, generator=torch.Generator().manual_seed(0)).round()
    image = F.interpolate(noise, (32, 40), mode="bicubic")[0]
    assert image.min() < -0.2 and image.max() > 1.2
    call = INFERENCE_CALLS[name]
    assert call.run(call.load_model(), image).isfinite().all()


def test_low_contrast_image_in_signed_range_raises():
    with pytest.raises(ValueError, match=r"\[-0.4, 0.4\]"):
        require_unit_range(torch.linspace(-0.4, 0.4, 100), "content")


def test_value_checks_leave_a_traced_graph_whole():
    def double_values(x):
        require_unit_range(x, "x")
        require_finite(x, "x")
        return 2 * x

    assert torch.compile(double_values, fullgraph=True, backend="eager")(torch.tensor([3.0])) == 6


def test_value_checks_read_nothing_during_graph_capture(monkeypatch):
    class CudaTensor:
        """Has no method that could read a value."""

        is_cuda = True

    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert require_unit_range(CudaTensor(), "x") is require_finite(CudaTensor(), "x") is None


@pytest.mark.parametrize("name", INFERENCE_CALLS)
def test_non_finite_weights_raise(name, tmp_path):
    call = INFERENCE_CALLS[name]
    model = call.load_model()
    for parameter in model.parameters():
        parameter.detach().fill_(math.nan)
    with pytest.raises(UserError, match="NaN"):
        call.run(model)
    with pytest.raises(UserError, match="NaN"):
        call.model_class.from_pretrained(
            copy_model(get_model_directory(model.architecture), tmp_path / "model", math.nan)
        )


@pytest.mark.parametrize("precondition", [True, False])
def test_inversion_with_a_non_finite_generator_raises(precondition):
    model = Inverter.from_pretrained(MODEL_DIRECTORY / "StyleGAN2", device="cpu")
    model.generator.const.fill_(math.nan)
    with pytest.raises(UserError, match="NaN"):
        model.invert(IMAGE, replace(SEARCH, precondition=precondition))


def test_non_finite_latent_raises():
    model = INFERENCE_CALLS["invert"].load_model()
    latent = model.invert(IMAGE, replace(SEARCH, steps=0))
    with pytest.raises(UserError, match="NaN"):
        model.draw(latent.morph(latent, math.nan))


def test_invert_does_not_drop_the_rest_of_a_batch():
    with pytest.raises(ValueError, match="batch of 2: use invert_batch"):
        INFERENCE_CALLS["invert"].load_model().invert(torch.stack([IMAGE, IMAGE]), SEARCH)


def test_float16_overflow_is_not_saved(tmp_path):
    model = INFERENCE_CALLS["sample"].load_model()
    next(model.parameters()).detach().fill_(1e5)
    with pytest.raises(ValueError, match="range of float16"):
        model.save_pretrained(tmp_path, half=True)
    assert not list(tmp_path.iterdir())


def test_stylize_returns_no_partial_gradient():
    model = INFERENCE_CALLS["adain-content"].load_model()
    assert not model.stylize(IMAGE.clone().requires_grad_(), IMAGE, preserve_color=True).requires_grad


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (torch.ones(2, 1, 8, 8), r"shape \(1 or 4, 1, H, W\)"),
        (torch.ones(4, 3, 8, 8), r"shape \(1 or 4, 1, H, W\)"),
        (torch.full((4, 1, 8, 8), 255, dtype=torch.uint8), r"\[255, 255\]"),
    ],
)
def test_translate_validates_its_masks(mask, cause):
    model = StarGAN(replace(INFERENCE_CALLS["translate"].load_model().config, high_pass=1.0))
    with pytest.raises(ValueError, match=cause):
        model.translate(IMAGE.expand(4, -1, -1, -1), model.config.domains[0], masks=[mask, mask])


def test_translate_keeps_the_alpha_channel():
    model, opaque_image = INFERENCE_CALLS["translate"].load_model(), create_image(40, 32)
    image = Image.merge("RGBA", [*opaque_image.split(), create_image(40, 32, seed=1).convert("L")])
    result, opaque_result = (model.translate(x, model.config.domains[0]) for x in (image, opaque_image))
    assert result.getchannel("A").tobytes() == image.getchannel("A").tobytes()
    assert result.convert("RGB").tobytes() == opaque_result.tobytes()
