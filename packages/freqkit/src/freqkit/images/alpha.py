"""Separation of an image's alpha channel, which no network processes, from its colours."""

from PIL.Image import Image


def split_alpha(image: Image) -> tuple[Image, Image | None]:
    """Return `image` as RGB, and its alpha channel if it is RGBA. An RGB image is not copied."""
    alpha = image.getchannel("A") if image.mode == "RGBA" else None
    return image if image.mode == "RGB" else image.convert("RGB"), alpha


def attach_alpha(image: Image, alpha: Image | None) -> Image:
    """Set the alpha channel of `image` in place, unless `alpha` is None, and return `image`."""
    if alpha is not None:
        image.putalpha(alpha)
    return image
