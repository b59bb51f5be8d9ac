"""The page of `freq-translation demo`."""

from functools import partial
from pathlib import Path

from freq_translation.translate import StarGAN
from freqkit import demo


def create_page(model_directory: Path) -> demo.Page:
    """Return a page that translates an image, in a random style or in that of a reference."""
    config = StarGAN.from_pretrained(model_directory, device="cpu").config
    controls: dict[str, demo.Control] = {
        "image": demo.ImageInput("Image", demo.FLOWERS),
        "to": demo.Choice("Target domain", config.domains, config.domains[len(config.domains) * 2 // 3]),
        "seed": demo.SEED,
        "reference": demo.ImageInput("Style reference, instead of the seed", demo.FLOWERS, optional=True),
    }
    tab = demo.Tab("Translate", controls, partial(_create_commands, without_masks=bool(config.high_pass)))
    return demo.Page("Translation", "Move an image into another domain, and keep its structure.", [tab])


def _create_commands(image: Path, reference: Path | None, seed: int, **flags: object) -> list[demo.Arguments]:
    return [demo.create_arguments("translate", image, reference=reference, seed=None if reference else seed, **flags)]
