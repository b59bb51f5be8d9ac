"""The band model's colour transfer, controls and losses, on seeded weights."""

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch
from PIL import Image
from torch.testing import assert_close

from freq_styletransfer import BandStyle, load
from freq_styletransfer.bands import model as band_model
from freq_styletransfer.bands.objective import compute_color_distance, compute_grid_penalty, compute_layout_error
from freq_styletransfer.networks import color, tiles
from freqkit.errors import UserError
from freqkit.images import to_image, to_tensor
from style_models import create_seeded_band_model, create_textured_image


@pytest.fixture
def model():
    return create_seeded_band_model()


@pytest.mark.parametrize("seed", range(4))
def test_color_transfer_equals_cholesky_in_luma_first_coordinates(seed):
    moments = [color.compute_color_moments(create_textured_image(seed + offset)[None]) for offset in (0, 10)]
    samples = create_textured_image(seed)[:, ::3, ::3].flatten(1).numpy()
    np.testing.assert_allclose(moments[0][0, 1:], np.cov(samples, bias=True), atol=1e-6)
    axes = np.array([(0.299, 0.587, 0.114), (1, 0, 0), (0, 0, 1)])
    content_factor, style_factor = (
        scipy.linalg.cholesky(axes @ (x[0, 1:].numpy() + ridge * np.eye(3)) @ axes.T, lower=True)
        for x, ridge in zip(moments, (color.CONTENT_RIDGE, color.STYLE_RIDGE), strict=True)
    )
    actual = color.match_colors(*moments)
    expected = np.linalg.inv(axes) @ style_factor @ np.linalg.inv(content_factor) @ axes
    np.testing.assert_allclose(actual.matrix[0], expected, atol=2e-3)
    assert_close(actual.apply(moments[0][:, 0, :, None, None])[..., 0, 0], moments[1][:, 0])


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (33, 47)])
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_flat_images_of_any_size_give_finite_results(model, size, value):
    flat = torch.full((3, *size), value)
    assert model.stylize(flat, create_textured_image(0)).shape == flat.shape
    assert model.stylize(create_textured_image(0), flat).isfinite().all()


def test_stylize_equals_the_differentiable_call(model):
    content, style = create_textured_image(0)[None], create_textured_image(1, 40, 50)[None]
    output = model(content.requires_grad_(), style, structure=0.5)
    assert torch.autograd.grad(output.sum(), content)[0].any()
    assert_close(model.stylize(content, style, structure=0.5), output.detach().clamp(0, 1))
    assert (model.stylize(content, style) - output.clamp(0, 1)).abs().max() > 1e-4


@pytest.mark.parametrize("options", [{}, {"stroke_size": 2.5}, {"preserve_color": True}])
def test_strength_zero_returns_the_content_exactly(model, options):
    content, style = create_textured_image(0), create_textured_image(1)
    assert torch.equal(model.stylize(content, style, 0, **options), content)
    assert model.stylize(to_image(content), style, 0, **options).tobytes() == to_image(content).tobytes()


def test_weights_blend_the_styles(model):
    content, first, second = (create_textured_image(seed) for seed in range(3))
    assert_close(model.stylize(content, [first, second], weights=[0, 3]), model.stylize(content, second))
    means = [model.stylize(content, style).mean((1, 2)) for style in (first / 3, [first / 3, second], second)]
    assert_close(means[1], (means[0] + means[2]) / 2, atol=0.02, rtol=0)


def test_each_mask_gets_its_style_and_the_rest_is_unchanged(model):
    content, masks = create_textured_image(0), torch.zeros(2, 70, 90)
    masks[0, :, :30], masks[1, :, 60:] = 1, 1
    styles = [create_textured_image(1) / 4, 0.7 + create_textured_image(2) / 4]
    output = model.stylize(content, styles, masks=list(masks))
    assert torch.equal(output[..., 30:60], content[..., 30:60])
    assert output[..., :30].mean() == pytest.approx(styles[0].mean().item(), abs=0.06)
    assert output[..., 60:].mean() == pytest.approx(styles[1].mean().item(), abs=0.06)


@pytest.mark.parametrize("options", [{}, {"stroke_size": 2.3, "masks": [torch.linspace(0, 1, 35).view(5, 7)]}])
def test_image_strips_match_the_tensor_path(model, monkeypatch, options):
    monkeypatch.setitem(band_model.STRIP_PIXEL_COUNTS, "cpu", 1000)
    content, style = to_image(create_textured_image(0)), create_textured_image(1)
    expected = model.stylize(to_tensor(content), style, **options)
    assert_close(to_tensor(model.stylize(content, style, **options)), expected, atol=1.5 / 255, rtol=0)


def test_tiled_output_matches_untiled(model, monkeypatch):
    content, style = create_textured_image(0, 300, 210), create_textured_image(1)
    expected = model.stylize(content, style)
    monkeypatch.setattr(tiles, "TILE_SIZE", 4)
    assert_close(model.stylize(content, style), expected)


def test_large_content_scales_strokes_and_preserves_finest_band(model, monkeypatch):
    monkeypatch.setattr(band_model, "DEFAULT_WORKING_PIXEL_COUNT", 40 * 40)
    checkerboard = 0.02 * (-1.0) ** (torch.arange(160)[:, None] + torch.arange(160))
    content, style = 0.25 + create_textured_image(0, 160, 160) / 2, 0.4 + create_textured_image(1) / 5
    output = model.stylize(content, style)
    assert_close(output, model.stylize(content, style, stroke_size=4))
    assert (output - model.stylize(content, style, stroke_size=1)).abs().max() > 0.01
    change = (model.stylize(content + checkerboard, style) - output).mean(0)
    assert np.corrcoef(change.flatten(), checkerboard.flatten())[0, 1] > 0.9


def test_adain_rejects_structure(adain_model):
    with pytest.raises(UserError, match="structure must be 0 for AdaIN"):
        adain_model.stylize(create_textured_image(0), create_textured_image(1), structure=1)


def test_color_distance_matches_scipy():
    output, style = create_textured_image(0)[None], create_textured_image(1)[None]
    axes = torch.tensor([[[2.0, 0, 0], [1, 0, -1]]])
    directions = torch.tensor([[1.0, 0, 0], [2**0.5, 0, -(2**0.5)]])
    projections = [directions @ x[0, :, ::5, ::5].flatten(1) for x in (output, style)]
    expected = np.mean(list(map(scipy.stats.wasserstein_distance, *projections)))
    assert compute_color_distance(output, style, axes).item() == pytest.approx(expected, rel=1e-4)


def test_layout_error_detects_a_blotch_and_ignores_fine_texture():
    image, blotch = create_textured_image(0, 96, 96)[None], torch.zeros(96, 96)
    blotch[:48] = 0.2
    checkerboard = 0.2 * (-1.0) ** (torch.arange(96)[:, None] + torch.arange(96))
    errors = [compute_layout_error(image + change, image, image).item() for change in (blotch, checkerboard)]
    assert errors == pytest.approx([0.1, 0], abs=0.01)


def test_grid_penalty_detects_blocks_and_periodic_patterns():
    image = create_textured_image(0, 256, 256)[None]
    blocks = image[..., ::4, ::4].repeat_interleave(4, 2).repeat_interleave(4, 3)
    pattern = image + 0.05 * (torch.arange(256) % 4 == 0)
    assert min(map(compute_grid_penalty, (blocks, pattern))) > 10 * compute_grid_penalty(image)


def test_training_resumes_exactly_and_model_stylizes(run_command, sources, tmp_path):
    for name, steps in (("whole", 4), ("resumed", 2), ("resumed", 4)):
        run_command(
            "train", "--preset", "bands-smoke", *sources, "--out", name, "--steps", steps, "--precision", "fp32"
        )
    uninterrupted, resumed = load(tmp_path / "whole"), load(tmp_path / "resumed")
    assert isinstance(uninterrupted, BandStyle)
    assert uninterrupted.network.renderer.grain.weight.any()
    assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)
    to_image(create_textured_image(0)).save("photo.png")
    flags = ["--model", "whole", "--stroke_size", 2, "--structure", -0.5]
    run_command("stylize", "photo.png", "--style", "photo.png", "--out", "out.png", *flags)
    assert Image.open("out.png").size == (90, 70)


def test_the_output_has_the_palette_of_the_style(model):
    content, style = create_textured_image(0, 96, 96)[None], create_textured_image(1, 96, 128)[None, ..., :96] ** 2
    axes = torch.randn(1, 12, 3, generator=torch.Generator().manual_seed(0))
    before, after = (compute_color_distance(x, style, axes) for x in (content, model(content, style)))
    assert after < 0.15 * before


def test_a_warm_start_is_refused(run_expecting_error):
    assert "--warm_start" in run_expecting_error("train", "--preset", "bands-smoke", "--warm_start", "true")
