"""The generator's bypass, and the fine bands that a result takes from its full-size source."""

from dataclasses import replace

import pytest
import torch
from PIL import Image

from freq_translation import PRESETS, StarGAN
from freq_translation.fine_bands import enlarge_with_fine_bands
from freqcore import convert_to_grey, gaussian_split
from freqkit.images import resize, to_image, to_tensor


@pytest.fixture
def source():
    """Grey noise with detail at every scale, and a margin to both ends of [0, 1]."""
    generator = torch.Generator().manual_seed(0)
    octaves = [resize(torch.rand(1, 1, size, size, generator=generator), 128, 128) for size in (8, 32, 128)]
    return (0.2 + 0.2 * sum(octaves)).expand(-1, 3, -1, -1)


def enlarge(transform, source):
    inputs = resize(source, 32, 32)
    return enlarge_with_fine_bands(transform(inputs), inputs, convert_to_grey(source))


@pytest.mark.parametrize("gains", [(1, 1, 1), (1.2, 0.5, 0)])
def test_affine_colour_change_is_recovered_at_full_size(source, gains):
    def recolor(x):
        return 0.4 + torch.tensor(gains)[:, None, None] * (x - 0.5)

    resized_error = (resize(recolor(resize(source, 32, 32)), 128, 128) - recolor(source)).abs().mean()
    assert (enlarge(recolor, source) - recolor(source)).abs().mean() < 0.05 * resized_error


def test_erased_region_gets_no_detail(source):
    result = enlarge(lambda x: torch.cat([x[..., :16], torch.full_like(x[..., 16:], 0.5)], 3), source)
    assert (result - source)[..., :32].abs().max() < 1e-4 and result[..., 96:].std() < 0.003


def test_command_and_both_input_types_agree(run_command, run_directory, model, source):
    (image := to_image(source[0, :, :96])).save("a.png")
    results = []
    for fine_bands in (True, False):
        flags = ["--to", "red", "--out", fine_bands, "--fine_bands", fine_bands, "--precision", "fp32", "--count", 2]
        run_command("translate", "a.png", "--model", run_directory, *flags)
        results.append(to_tensor(Image.open(f"{fine_bands}/a_red_seed0-0.png")))
        expected = to_tensor(model.translate(image, "red", fine_bands=fine_bands))
        torch.testing.assert_close(results[-1], expected, atol=2.01 / 255, rtol=0)
        assert (model.translate(to_tensor(image), "red", fine_bands=fine_bands) - expected).abs().mean() < 0.01
    assert (results[0] - results[1]).abs().mean() > 0.01


@torch.no_grad()
def test_bypass_adds_the_high_band_at_each_channels_gain():
    model = StarGAN(replace(PRESETS["smoke"].architecture(("a", "b")), bypass=True))
    images, styles, output_layer = torch.rand(2, 3, 32, 48), torch.randn(2, 4), model.generator.to_rgb[-1]
    output_layer.weight.zero_()
    output_layer.bias[3:] = torch.tensor([-30, 0, 30])
    expected = 0.5 + torch.arange(3)[:, None, None] * gaussian_split(images)[1]
    torch.testing.assert_close(model(images, styles), expected)
