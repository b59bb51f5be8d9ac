"""Centre crops and resizing."""

from block_image import RGB_IMAGE, RGB_PIXELS, compute_mean_error
from freqkit.images import fit


def test_fit_takes_the_centre_square():
    assert compute_mean_error(fit(RGB_IMAGE, 64), RGB_PIXELS[:, 16:80]) == 0
    assert compute_mean_error(fit(RGB_IMAGE, 32), RGB_PIXELS[::2, 16:80:2]) < 4
