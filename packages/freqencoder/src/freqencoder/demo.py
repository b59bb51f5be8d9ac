"""The page of `freqencoder demo`."""

from pathlib import Path

from freqencoder.generate import GuidedGenerator
from freqkit import demo
from freqkit.models import read_architecture
from freqkit.stylegan2 import StyleGAN2


def create_page(model_directory: Path) -> demo.Page:
    """Return a page that samples images and, if the model has an encoder, generates them from a reference."""
    controls: dict[str, demo.Control] = {"truncation": demo.Slider("Truncation", 0, 1, 1), "seed": demo.SEED}
    reference, style_count = demo.ImageInput("Reference", demo.FLOWERS), demo.Slider("Styles", 1, 8, 3, step=1)
    tabs = [
        demo.Tab("Generate", {"reference": reference, "count": style_count, **controls}, _create_generate_commands),
        demo.Tab(
            "Sample",
            {"count": demo.Slider("Count", 1, 64, 16, step=1), **controls},
            lambda **flags: [demo.create_arguments("sample", grid=True, **flags)],
        ),
        demo.Tab(
            "Interpolate",
            controls,
            lambda **flags: [demo.create_arguments("sample", count=4, frames=12, **flags)],
        ),
    ]
    is_guided = read_architecture(model_directory) == GuidedGenerator.architecture
    model = (GuidedGenerator if is_guided else StyleGAN2).from_pretrained(model_directory, device="cpu")
    if not isinstance(model, GuidedGenerator) or not model.encoder.is_trained:
        return demo.Page("StyleGAN2", "Generate images by seed, and interpolate between them.", tabs[1:])
    description = "Generate images that keep the layout of a reference, and vary in style."
    return demo.Page("Content-preserving generation", description, tabs)


def _create_generate_commands(reference: Path, **flags: object) -> list[demo.Arguments]:
    return [demo.create_arguments("generate", reference, grid=True, **flags)]
