"""A small test image of uniform blocks, and its distance from a decoded image."""

import numpy as np
from PIL import Image

# Six uniform blocks: all eight flips and rotations differ, and lossy formats preserve them well.
RGB_PIXELS = (
    np.array([[(200, 60, 50), (70, 180, 90), (60, 80, 190)], [(220, 200, 80), (30, 30, 30), (230, 230, 230)]], np.uint8)
    .repeat(32, 0)
    .repeat(32, 1)
)
GREY_PIXELS = RGB_PIXELS[..., 0]
RGB_IMAGE = Image.fromarray(RGB_PIXELS)


def compute_mean_error(image, expected):
    expected = np.asarray(expected, float)
    expected = expected if expected.ndim == 3 else np.stack([expected] * 3, -1)
    assert image.mode == "RGB" and image.size == expected.shape[1::-1]
    return np.abs(np.asarray(image) - expected).mean()
