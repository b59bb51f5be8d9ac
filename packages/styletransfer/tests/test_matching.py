"""The closed-form matching of bands and tones."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from freq_styletransfer.networks import matching
from freq_styletransfer.networks.color import compute_color_moments
from style_models import create_textured_image


def convert_to_luma(images):
    return np.tensordot((0.299, 0.587, 0.114), images[0].numpy(), 1)


def match_tones(images, style):
    tones = map(matching.compute_tones, (images, style))
    return matching.match_tones(images, *tones, compute_color_moments(style)[:, 1:])


def test_matching_a_pyramid_to_itself_reconstructs_the_image():
    image = create_textured_image(0, 48, 64)[None]
    pyramid = matching.create_pyramid(image)
    moments = pyramid.compute_moments()
    assert_close(pyramid.reconstruct(matching.match_bands(moments, moments)), image, atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_each_matched_band_has_the_covariance_of_the_style(seed, monkeypatch):
    monkeypatch.setattr(matching, "RELATIVE_RIDGE", 0.0)
    monkeypatch.setattr(matching, "BAND_RIDGE", 1e-9)
    pyramid, style = (matching.create_pyramid(create_textured_image(seed + n, 96, 96)[None]) for n in (0, 10))
    color_maps = matching.match_bands(pyramid.compute_moments(), style.compute_moments())
    for *bands, color_map, stride in zip(*pyramid, *style, color_maps, matching.BAND_SAMPLE_STRIDES, strict=True):
        actual, expected = (
            np.cov(band[0, :, ::stride, ::stride].flatten(1)) for band in (color_map.apply(bands[0]), bands[1])
        )
        np.testing.assert_allclose(actual, expected, atol=0.01 * expected.max())


def test_the_gain_of_a_flat_band_is_limited():
    moments = matching.create_pyramid(create_textured_image(0, 64, 64)[None]).compute_moments()
    for color_map in matching.match_bands(torch.zeros_like(moments), moments):
        assert torch.linalg.eigvals(color_map.matrix).abs().max() < 1.01 * matching.RELATIVE_RIDGE**-0.5


def test_tones_are_the_quantiles_of_the_region():
    image, region = create_textured_image(0, 200, 300)[None], torch.zeros(1, 1, 200, 300)
    image[..., 150:] /= 4
    region[..., :150] = 1
    expected = np.quantile(convert_to_luma(image)[::5, :150:5], matching.QUANTILES)
    np.testing.assert_allclose(matching.compute_tones(image, region)[0], expected, atol=0.01)
    assert_close(matching.compute_tones(image, region), matching.compute_tones(image[..., :150]))


def test_the_tone_curve_interpolates_between_the_tones():
    image = create_textured_image(0, 100, 100)[None]
    style = create_textured_image(0, 100, 100)[None].flip(3) ** 1.5
    knots, style_knots = (matching.compute_tones(x)[0].numpy() for x in (image, style))
    luma = convert_to_luma(image)
    expected = luma + np.interp(luma, knots, style_knots - knots)
    np.testing.assert_allclose(convert_to_luma(match_tones(image, style)), expected, atol=2e-3)


def test_a_flat_style_keeps_the_detail_and_a_gray_style_adds_no_color():
    image = create_textured_image(0)[None].mean(1, keepdim=True).expand(-1, 3, -1, -1)
    output = match_tones(image, torch.full_like(image, 0.3))
    assert output.std() > matching.MIN_SLOPE * image.std()
    assert_close(output, output[:, :1].expand_as(output))
