"""Blending, masks, colour preservation and style scale, in Python and through `stylize`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from freq_styletransfer import AdaIN
from freq_styletransfer.networks.adain import apply_adain, compute_moments
from freqkit.images import to_tensor
from runs import create_image
from style_models import create_seeded_adain, create_seeded_stytr2

CONTENT, RED, BLUE = (
    to_tensor(create_image(64, 48, seed, tint)) for seed, tint in enumerate([(1, 1, 1), (1, 0.2, 0.2), (0.2, 0.2, 1)])
)


@pytest.fixture(scope="module", params=[create_seeded_adain, create_seeded_stytr2], ids=["adain", "stytr2"])
def model(request):
    return request.param()


@pytest.fixture
def run_stylize(run_command, adain_directory):
    create_image(40, 30).save("a.png")
    create_image(24, 24, 1).save("b.png")
    for seed, name in enumerate(["ink, wet [1].png", "oil.png"]):
        create_image(20, 20, seed + 5).save(name)
    shared_flags = ["--model", adain_directory, "--precision", "fp32", "--device", "cpu"]
    return lambda *flags: run_command("stylize", *flags, *shared_flags)


def test_adain_blend_matches_equation_15(adain_model):
    features = adain_model.encoder(CONTENT[None])
    target = sum(
        weight * apply_adain(features, compute_moments(adain_model.encoder(x[None])))
        for weight, x in [(0.75, RED), (0.25, BLUE)]
    )
    expected = adain_model.decoder(target)[0].clamp(0, 1)
    torch.testing.assert_close(adain_model.stylize(CONTENT, [RED, BLUE], weights=[3, 1]), expected, atol=1e-4, rtol=0)


def test_full_weight_or_full_mask_equals_single_style(model):
    expected, full_mask = model.stylize(CONTENT, BLUE), torch.ones(5, 5)
    assert (expected - model.stylize(CONTENT, RED)).abs().max() > 0.01
    for options in ({"weights": [0, 2]}, {"masks": [0 * full_mask, full_mask]}):
        torch.testing.assert_close(model.stylize(CONTENT, [RED, BLUE], **options), expected, atol=2e-3, rtol=0)


def test_output_at_alpha_zero_is_independent_of_style(model):
    torch.testing.assert_close(model.stylize(CONTENT, RED, 0), model.stylize(CONTENT, BLUE, 0))


def test_masked_adain_uses_each_regions_own_moments(adain_model):
    # Masks at the features' resolution are not resampled, so their border stays exact.
    left, right = torch.zeros(2, 6, 8)
    left[:, :4] = right[:, 4:] = 1
    features = adain_model.encoder(CONTENT[None])
    halves = [
        apply_adain(half, compute_moments(adain_model.encoder(style[None])))
        for half, style in zip(features.chunk(2, 3), (RED, BLUE), strict=True)
    ]
    expected = adain_model.decoder(torch.cat(halves, 3))[0].clamp(0, 1)
    actual = adain_model.stylize(CONTENT, [RED, BLUE], masks=[left, right])
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)


def test_pixels_outside_weighted_masks_are_unchanged(model):
    left, right = torch.zeros(2, 48, 64)
    left[:32, :32] = right[:32, 32:] = 1
    output = model.stylize(CONTENT, [RED, BLUE], masks=[left, right])
    assert torch.equal(output[:, 32:], CONTENT[:, 32:])
    assert (output - CONTENT)[:, :32, 32:].abs().mean() > 0.05
    left_only = model.stylize(CONTENT, [RED, BLUE], weights=[1, 0], masks=[left, right])
    assert torch.equal(left_only[..., 32:], CONTENT[..., 32:])


def test_preserve_color_changes_only_luma(adain_model):
    content = 0.4 + 0.2 * CONTENT
    preserved, unconstrained = adain_model.stylize(content, RED, preserve_color=True), adain_model.stylize(content, RED)
    unclamped = ((preserved > 0) & (preserved < 1)).all(0)
    luma = [torch.tensordot(torch.tensor([0.299, 0.587, 0.114]), x, 1)[unclamped] for x in (preserved, unconstrained)]
    torch.testing.assert_close(*luma)
    torch.testing.assert_close(preserved.diff(dim=0)[:, unclamped], content.diff(dim=0)[:, unclamped])
    assert unclamped.float().mean() > 0.9


def test_scale_equals_resizing_the_style(model):
    upscaled = torch.nn.functional.interpolate(RED[None], scale_factor=2, mode="bicubic", antialias=True).clamp(0, 1)
    torch.testing.assert_close(
        model.encode_style(RED, scale=2).tensor, model.encode_style(upscaled).tensor, atol=1e-3, rtol=1e-3
    )


def test_command_writes_every_pair_and_encodes_each_style_once(run_stylize, monkeypatch):
    encode_calls, style_code = [], AdaIN.style_code
    monkeypatch.setattr(AdaIN, "style_code", lambda self, style: encode_calls.append(1) or style_code(self, style))
    run_stylize("a.png", "b.png", "--style", "ink, wet [1].png", "--style", "oil.png", "--out", "out")
    assert sorted(path.stem for path in Path("out").iterdir()) == ["a_ink, wet [1]", "a_oil", "b_ink, wet [1]", "b_oil"]
    assert len(encode_calls) == 2
    run_stylize("a.png", "b.png", "--style", "b.png", "oil.png", "--grid", "--out", "grid.png")
    assert Image.open("grid.png").crop((85, 33, 125, 63)).tobytes() == Image.open("out/a_oil.png").tobytes()


def test_command_applies_weights_and_masks(run_stylize, adain_model):
    mask_image = Image.new("RGBA", (10, 10))
    mask_image.paste("black", (0, 0, 5, 10))
    mask_image.save("mask.png")
    run_stylize("a.png", "--style", "b.png", "oil.png", "--weights", 1, 3, "--preserve_color", "--out", "out")
    run_stylize("a.png", "--style", "oil.png", "--masks", "mask.png", "--out", "masked.png")
    expected = adain_model.stylize(
        Image.open("a.png"), [Image.open("b.png"), Image.open("oil.png")], weights=[1, 3], preserve_color=True
    )
    assert Image.open("out/a_b+oil.png").tobytes() == expected.tobytes()
    change = (to_tensor(Image.open("masked.png")) - to_tensor(Image.open("a.png"))).abs()
    assert change[..., 28:].max() == 0 < change[..., :16].mean()


@pytest.mark.parametrize(
    ("name", "format"), [("r.png", "PNG"), ("r.webp", "WEBP"), ("r.JPEG", "JPEG"), ("r.tif", "TIFF")]
)
def test_output_applies_exif_orientation_keeps_alpha_and_follows_suffix(run_stylize, name, format):
    content, alpha, exif = create_image(40, 30), create_image(40, 30, 3).convert("L"), Image.Exif()
    content.putalpha(alpha)
    exif[0x0112] = 6
    content.save("rotated.png", exif=exif)
    run_stylize("rotated.png", "--style", "oil.png", "--out", name)
    result = Image.open(name)
    assert (result.format, result.size) == (format, (30, 40))
    assert result.mode == "RGB" if format == "JPEG" else np.array_equal(result.getchannel("A"), np.rot90(alpha, -1))


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--weights", 1, 2], "weights must have one entry for each style: expected 1, got 2"),
        (["--weights", 0], "positive, finite sum"),
        (["--masks", "a.png", "b.png"], "masks must have one entry for each style: expected 1, got 2"),
        (["--style_scale", 0], "scale"),
        (["--style", "b.png", "--out", "x.png"], "2 results"),
        (["--out", "x.png", "--format", "jpg"], "contradicts"),
    ],
)
def test_invalid_flags_are_rejected(run_stylize, run_expecting_error, flags, expected_message):
    assert expected_message in run_expecting_error("stylize", "a.png", "--style", "oil.png", "--out", "out", *flags)


def test_colliding_style_names_are_rejected(run_stylize, run_expecting_error):
    Path("styles/a").mkdir(parents=True)
    for name in ("styles/a/b.png", "styles/a-b.png"):
        create_image(20, 20).save(name)
    assert "a_a-b.png" in run_expecting_error("stylize", "a.png", "--style", "styles", "--out", "out")
    assert not Path("out").exists()


def test_grid_accepts_extreme_aspect_ratio(run_command):
    Image.new("RGB", (1200, 8), "red").save("banner.png")
    run_command("stylize", "banner.png", "--style", "banner.png", "--grid", "--size", 64, "--out", "grid.png")
    assert Image.open("grid.png").size == (2 * 66, 2 * 3)
