"""The page of `freq-styletransfer demo`."""

from pathlib import Path

from freq_styletransfer.models import load
from freqkit import demo


def create_page(model_directory: Path) -> demo.Page:
    """Return a page that stylises an image with one style, or with a blend of two."""
    controls: dict[str, demo.Control] = {
        "content": demo.ImageInput("Content", demo.PHOTOS),
        "style": demo.ImageInput("Style", demo.PAINTINGS),
        "alpha": demo.Slider("Strength", 0, 1, 1),
        "structure": demo.Slider("Structure", -1, 1, 0),
        "preserve_color": demo.Checkbox("Keep the content's colours"),
        "size": demo.Choice("Short side, at most", ("256", "512", "1024"), "512"),
        "second_style": demo.ImageInput("Second style", demo.PAINTINGS, optional=True),
        "blend": demo.Slider("Weight of the second style", 0, 1, 0.5),
    }
    if not load(model_directory, device="cpu").supports_structure:
        del controls["structure"]
    description = "Paint a photo in the style of any image, or of a blend of two."
    return demo.Page("Style transfer", description, [demo.Tab("Stylize", controls, _create_commands)])


def _create_commands(
    content: Path, style: Path, second_style: Path | None, blend: float, **flags: object
) -> list[demo.Arguments]:
    styles, weights = ([style, second_style], [1 - blend, blend]) if second_style else ([style], None)
    return [demo.create_arguments("stylize", content, style=styles, weights=weights, **flags)]
