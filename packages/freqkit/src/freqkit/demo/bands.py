"""The page of `freqkit demo`."""

from pathlib import Path

from freqkit.demo.page import PHOTOS, Arguments, Choice, ImageInput, Page, Slider, Tab, create_arguments

SCALE_LABELS = ("Low band", "Coarsest octave", "Coarse octave", "Fine octave", "Finest octave")
DIRECTION_LABELS = (
    "Low band",
    *(f"Near {orientation}, {index} of 4" for orientation in ("vertical", "horizontal") for index in range(1, 5)),
)


def create_page() -> Page:
    """Return a tab with a gain for each octave, and one with a gain for each direction."""
    image = {"image": ImageInput("Image", PHOTOS)}
    transform = {"transform": Choice("Transform", ("gaussian", "wavelet", "fourier"))}
    outputs = ("Result", "Its bands")
    return Page(
        "Frequency bands",
        "An image is the sum of its bands. Turn each one up or down.",
        [
            Tab("Scales", image | transform | _create_sliders(SCALE_LABELS), _create_commands, outputs),
            Tab("Directions", image | _create_sliders(DIRECTION_LABELS), _create_commands, outputs),
        ],
    )


def _create_sliders(labels: tuple[str, ...]) -> dict[str, Slider]:
    return {f"gain_{index}": Slider(label, 0, 4, 1, step=0.1) for index, label in enumerate(labels)}


def _create_commands(image: Path, transform: str = "directional", **gains: float) -> list[Arguments]:
    return [create_arguments("equalize", image, transform=transform, gains=[*gains.values()], show_bands=True)]
