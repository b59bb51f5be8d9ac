"""Several images in one grid."""

from collections.abc import Sequence

from PIL import Image

from freqkit.errors import UserError
from freqkit.filesystem import IMAGE_FORMATS
from freqkit.images.decoding import MAX_PIXELS

GAP_PIXELS = 2


def create_grid(rows: Sequence[Sequence[Image.Image | None]]) -> Image.Image:
    """Return a white RGB image with `rows` centred in equal cells that fit the largest. None leaves a cell empty."""
    cells = {(x, y): image for y, row in enumerate(rows) for x, image in enumerate(row) if image is not None}
    width = max(image.width for image in cells.values()) + GAP_PIXELS
    height = max(image.height for image in cells.values()) + GAP_PIXELS
    grid = Image.new("RGB", (width * max(map(len, rows)), height * len(rows)), "white")
    for (x, y), image in cells.items():
        corner = x * width + (width - image.width) // 2, y * height + (height - image.height) // 2
        grid.paste(image, corner, image if image.mode == "RGBA" else None)
    return grid


def require_grid_fits(row_count: int, column_count: int, cell_size: int, format: str) -> None:
    """Raise `UserError` if a grid of square cells exceeds `MAX_PIXELS`, or the size limit of `format`, such as jpg."""
    if (image_count := row_count * column_count) * cell_size**2 > MAX_PIXELS:
        raise UserError(
            f"a grid holds at most {MAX_PIXELS // cell_size**2:,} images of {cell_size} px, got {image_count:,}"
        )
    max_count = IMAGE_FORMATS[f".{format.lower()}"].max_side_length // (cell_size + GAP_PIXELS)
    if (count := max(row_count, column_count)) > max_count:
        raise UserError(
            f"a {format} grid holds at most {max_count} images of {cell_size} px per row or column, got {count}; "
            "use --format png"
        )
