"""The image writer, and the table of output formats."""

import numpy as np
import pytest
from PIL import Image

from block_image import RGB_IMAGE, RGB_PIXELS, compute_mean_error
from freqkit.errors import UserError
from freqkit.filesystem import IMAGE_FORMATS
from freqkit.images import create_grid, read_image, require_grid_fits, save_image


@pytest.mark.parametrize(("name", "format"), [("a.png", "PNG"), ("a.JPG", "JPEG"), ("a.webp", "WEBP")])
def test_suffix_selects_the_format(tmp_path, name, format):
    save_image(RGB_IMAGE, tmp_path / "new" / name)
    with Image.open(tmp_path / "new" / name) as saved:
        assert saved.format == format and compute_mean_error(saved, RGB_PIXELS) < 3


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "a.jpg"
    path.write_bytes(b"old")
    with pytest.raises(UserError, match="cannot write"):
        save_image(RGB_IMAGE.convert("F"), path)
    with pytest.raises(UserError, match=r"must be one of \.png"):
        save_image(RGB_IMAGE, tmp_path / "a.xyz")
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


@pytest.mark.parametrize("suffix", IMAGE_FORMATS)
def test_transparency_is_kept_or_composited_on_white(tmp_path, suffix):
    save_image(Image.new("RGBA", (16, 16)), path := tmp_path / f"transparent{suffix}")
    assert read_image(path, keep_alpha=True).mode == ("RGBA" if IMAGE_FORMATS[suffix].supports_alpha else "RGB")
    assert compute_mean_error(read_image(path), np.full((16, 16), 255)) < 1


@pytest.mark.parametrize("format", ["jpg", "webp"])
def test_grid_size_check_matches_the_encoders_limit(tmp_path, format):
    cell, path = Image.new("RGB", (30, 30)), tmp_path / f"grid.{format}"
    max_count = IMAGE_FORMATS[path.suffix].max_side_length // create_grid([[cell]]).width
    require_grid_fits(1, max_count, 30, format)
    save_image(create_grid([[cell] * max_count]), path)
    with pytest.raises(UserError, match="--format png"):
        require_grid_fits(1, max_count + 1, 30, format)
    with pytest.raises(UserError, match="cannot write"):
        save_image(create_grid([[cell] * (max_count + 1)]), path)
