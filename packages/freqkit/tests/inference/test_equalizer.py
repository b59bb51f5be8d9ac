"""`freqkit equalize`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

from freqkit.cli import program
from freqkit.inference.equalizer import iterate_bands


@pytest.fixture
def main():
    return program.main


@pytest.fixture
def pixels(run_command):
    pixels = np.random.default_rng(0).integers(1, 256, (48, 80, 4), np.uint8)
    Image.fromarray(pixels).save("a.png")
    return pixels


@pytest.mark.parametrize("transform", ["gaussian", "wavelet", "fourier", "directional"])
@pytest.mark.parametrize("shape", [(1, 1), (5, 37), (64, 64)])
def test_bands_sum_to_the_image(transform, shape):
    x = torch.rand(1, 3, *shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(sum(iterate_bands(x, transform)), x, rtol=0, atol=1e-4)


def test_removing_bands_gives_scipys_blur_and_block_means(run_command, pixels):
    colors = pixels[..., :3].astype(float)
    expected_by_transform = {
        "gaussian": gaussian_filter(colors, (2, 2, 0), mode="mirror"),
        "wavelet": colors.reshape(12, 4, 20, 4, 3).mean((1, 3)).repeat(4, 0).repeat(4, 1),
    }
    for transform, expected in expected_by_transform.items():
        run_command("equalize", "a.png", "--transform", transform, "--gains", 1, 1, 1, 0, 0, "--out", "out")
        actual = np.asarray(Image.open(f"out/a_{transform}.png"))
        assert np.abs(actual[..., :3] - expected).max() < 1 and np.array_equal(actual[..., 3], pixels[..., 3])


def test_the_first_four_directions_hold_vertical_stripes():
    stripes = (1.2 * torch.arange(64.0)).sin().expand(1, 1, 64, 64)
    energies = [band.square().sum() for band in iterate_bands(stripes, "directional")]
    assert sum(energies[1:5]) > 50 * sum(energies[5:])


def test_bad_input_gets_one_line_and_replaces_nothing(run_expecting_error, pixels):
    assert "expects 5 values" in run_expecting_error("equalize", "a.png", "--gains", 1, "--out", "out")
    Path("a_gaussian.png").write_text("mine")
    assert "--overwrite" in run_expecting_error("equalize", "a.png", "--gains", *[1] * 5, "--out", ".")
    assert Path("a_gaussian.png").read_text() == "mine"
