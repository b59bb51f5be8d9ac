"""The page of `freq-inversion demo`."""

from pathlib import Path

from freq_inversion.invert import Inverter
from freqkit import demo

MAX_DIRECTION_COUNT = 16


def create_page(model_directory: Path) -> demo.Page:
    """Return a page that inverts images, and then edits one latent or morphs between two."""
    w_width = Inverter.from_pretrained(model_directory, device="cpu").config.generator.w_width
    tune = demo.Checkbox("Tune the generator to the image", True)
    edit_controls: dict[str, demo.Control] = {
        "image": demo.ImageInput("Image", demo.FLOWERS),
        "direction": demo.Slider("Direction", 0, min(w_width, MAX_DIRECTION_COUNT) - 1, 0, step=1),
        "amount": demo.Slider("Amount", -4, 4, 0, step=0.25),
        "tune": tune,
    }
    morph_controls: dict[str, demo.Control] = {
        "first": demo.ImageInput("First image", demo.FLOWERS),
        "second": demo.ImageInput("Second image", (*demo.FLOWERS[1:], demo.FLOWERS[0])),
        "frames": demo.Slider("Frames", 2, 48, 24, step=1),
        "format": demo.Choice("An animation (webp), or a row of frames (png)", ("webp", "png")),
        "tune": tune,
    }
    return demo.Page(
        "Inversion",
        "Find the latent of an image, and then edit it. A new image takes some seconds.",
        [
            demo.Tab("Edit", edit_controls, lambda image, **flags: _create_commands("edit", [image], **flags)),
            demo.Tab(
                "Morph",
                morph_controls,
                lambda first, second, **flags: _create_commands("morph", [first, second], **flags),
            ),
        ],
        model_flag="--generator",
    )


def _create_commands(command: str, images: list[Path], tune: bool, **flags: object) -> list[demo.Arguments]:
    """`invert` skips an image whose latent exists. Without the perceptual loss, it downloads no network."""
    directory = Path("tuned" if tune else "latents")
    return [
        demo.create_arguments("invert", *images, perceptual_weight=0, tune_generator=tune, out=directory),
        demo.create_arguments(command, *(directory / f"{image.stem}.safetensors" for image in images), **flags),
    ]
