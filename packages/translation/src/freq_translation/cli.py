"""The inference commands. Each imports its implementation when it runs, so that `--help` imports no torch."""

from typing import Annotated

from freq_translation.declaration import TASK
from freqkit import cli
from freqkit.config import Range, Seed, SideLength
from freqkit.errors import UserError
from freqkit.filesystem import OutputGuard


def translate(
    images: list[str],
    to: str,
    out: str,
    runtime: cli.RuntimeFlags,
    model: str | None = None,
    reference: tuple[str, ...] = (),
    count: Annotated[int, Range(1, 10_000)] = 1,
    seed: Seed = 0,
    grid: bool = False,
    frames: Annotated[int, Range(0, 10_000)] = 0,
    size: SideLength | None = None,
    fine_bands: bool = True,
    masks: str | None = None,
    without_masks: bool = False,
    format: cli.AnimationFormatName | None = None,
) -> None:
    """Translate images, or directories of them, into another domain.

    Args:
        model: A model directory, a run directory or a Hub id. By default, the bundled model.
        to: The target domain.
        out: The directory for the results, each named IMAGE_DOMAIN_STYLE.png.
        reference: Style references from that domain, or directories of them. By default, styles are random.
        count: The number of random styles. Style i is the same for every image.
        seed: Seeds the random styles.
        grid: Write one image, with a row per source and a column per style.
        frames: Write an animation for each image, with this many frames from one style to the next.
        size: The short side of the network's input. By default, the training size.
        fine_bands: Carry over each image's detail that is too fine for the network at that size.
        masks: For the published CelebA-HQ model: a directory with each image's IMAGE_0.png and IMAGE_1.png.
        without_masks: Run that model without masks.
        format: The results' file format. By default png, and webp for animations.
    """
    if (reference and count > 1) or (grid and frames):
        raise UserError("--reference cannot be combined with --count, nor --grid with --frames")
    if reference and seed:
        raise UserError(f"--seed {seed} selects random styles, and has no effect with --reference")
    if masks is not None and without_masks:
        raise UserError("--masks cannot be combined with --without_masks")
    from freq_translation.files import TranslationWriter, create_styles
    from freq_translation.translate import StarGAN
    from freqkit.inference import assign_input_names
    from freqkit.runtime import resolve_process_device

    network = StarGAN.from_pretrained(model, device=resolve_process_device(runtime.device), precision=runtime.precision)
    references = assign_input_names(reference, out)
    network.require_masks(masks is not None, without_masks)
    network.require_size(size)
    styles = create_styles(network, to, references, count, seed)
    settings = {"to": to, "seed": seed, "count": count, "frames": frames, "size": size, "fine_bands": fine_bands}
    settings["precision"] = runtime.precision
    guard = OutputGuard("freq-translation translate", settings, {"model": network.fingerprint()}, runtime.overwrite)
    writer = TranslationWriter(guard, network, images, out, to, styles, list(references), size, masks)
    if frames:
        writer.write_animations(frames, format or "webp")
    elif grid:
        writer.write_grid(format or "png")
    else:
        writer.write_files(format or "png", fine_bands)


main = TASK.create_main(translate=cli.Command(translate, positional="images"))
