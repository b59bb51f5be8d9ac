"""The page of `cwdiffusion demo`."""

from pathlib import Path
from typing import Any

from cwdiffusion.sample import load
from freqkit import demo


def create_page(model_directory: Path) -> demo.Page:
    """Return a page that samples images, redraws one, and redraws a painted part of one."""
    labels = load(model_directory, device="cpu").config.labels
    conditions: dict[str, demo.Control] = {"seed": demo.SEED}
    if labels:
        guidance = demo.Slider("Guidance, with a class", 0, 4, 1, step=0.1)
        conditions = {"label": demo.Choice("Class", (None, *labels)), "guidance": guidance, **conditions}
    image = demo.ImageInput("Image", demo.FLOWERS)
    sample_controls = {**conditions, "count": demo.Slider("Count", 1, 64, 16, step=1)}
    edit_controls: dict[str, demo.Control] = {
        "image": image,
        "strength": demo.Slider("Strength", 0, 1, 0.5),
        "preserve_low_band": demo.Checkbox("Keep the low band exactly"),
    }
    inpaint_controls: dict[str, demo.Control] = {"image": image, "mask": demo.Mask("Paint the part to redraw", "image")}
    return demo.Page(
        "Contour wavelet diffusion",
        "Generate images in a few denoising steps, or redraw your own.",
        [
            demo.Tab("Sample", sample_controls, lambda **flags: [demo.create_arguments("sample", grid=True, **flags)]),
            demo.Tab("Edit", edit_controls | conditions, _create_edit_commands),
            demo.Tab("Inpaint", inpaint_controls | conditions, _create_inpaint_commands),
        ],
    )


def _create_edit_commands(image: Path, preserve_low_band: bool = False, **flags: Any) -> list[demo.Arguments]:
    if flags.get("label") is None:  # Without a class, `edit` refuses guidance.
        flags["guidance"] = None
    return [demo.create_arguments("edit", image, preserve_band="low" if preserve_low_band else None, **flags)]


def _create_inpaint_commands(mask: Path | None, **flags: Any) -> list[demo.Arguments]:
    return _create_edit_commands(mask=mask, strength=None if mask else 0, **flags)
