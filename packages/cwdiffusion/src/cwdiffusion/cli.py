"""The inference commands. Each imports its implementation when it runs, so that `--help` imports no torch."""

from typing import Annotated, Any, Literal

from cwdiffusion.config import BandLevel, Guidance
from cwdiffusion.declaration import TASK
from freqkit import cli
from freqkit.config import BatchSize, Count, Fraction, Range, Seed
from freqkit.filesystem import InputsByRole, OutputGuard, expand_path


def sample(
    out: str,
    runtime: cli.CompileFlags,
    model: str | None = None,
    label: str | None = None,
    guidance: Guidance = 1.0,
    count: Annotated[int, Range(1, 1_000_000)] = 16,
    seed: Seed = 0,
    first: Count = 0,
    grid: bool = False,
    strip: bool = False,
    batch_size: BatchSize | None = None,
    format: cli.ImageFormatName = "png",
) -> None:
    """Generate images. For several GPUs, use `accelerate launch -m cwdiffusion sample`.

    Args:
        out: The directory for the images, each named [LABEL-]seedSEED-INDEX.png.
        model: A model directory, a run directory or a Hub id. By default, the bundled model.
        label: The class to draw. By default, a conditional model cycles through its labels.
        guidance: The factor on the label's effect. Above 1, images are more typical of their class and less varied.
        count: The number of images.
        seed: An image depends only on the seed and its index.
        first: The first image's index.
        grid: Write all samples as one grid image.
        strip: Show each image's denoising: the noise, and then each step's prediction.
        batch_size: Images per device in one batch. By default, derived from the image size.
        format: The files' format.
    """
    from cwdiffusion.files import write_samples
    from cwdiffusion.sample import load
    from freqkit.inference import resolve_output_directory
    from freqkit.runtime import resolve_process_device, wrap_out_of_memory_errors

    output_directory, indices = resolve_output_directory(out), range(first, first + count)
    network = load(model, device=resolve_process_device(runtime.device), precision=runtime.precision)
    network.validate_label(label, guidance)
    settings = {"seed": seed, "strip": strip, "label": label, "guidance": guidance, "precision": runtime.precision}
    with wrap_out_of_memory_errors("give a smaller --batch_size"):
        write_samples(
            OutputGuard("cwdiffusion sample", settings, {"model": network.fingerprint()}, runtime.overwrite),
            network,
            indices,
            output_directory,
            seed=seed,
            label=label,
            guidance=guidance,
            batch_size=batch_size,
            as_grid=grid,
            strip=strip,
            format=format,
            compile=runtime.compile,
        )


def edit(
    images: list[str],
    out: str,
    runtime: cli.RuntimeFlags,
    model: str | None = None,
    strength: Fraction | None = None,
    mask: str | None = None,
    preserve_band: Literal["low"] | None = None,
    band_level: BandLevel | None = None,
    label: str | None = None,
    guidance: Guidance = 1.0,
    seed: Seed = 0,
    format: cli.ImageFormatName = "png",
) -> None:
    """Redraw images, or directories of them, at the model's resolution. Each result has the size of its input.

    Args:
        out: The directory for the results, each named IMAGE_[LABEL-]seedSEED.png.
        model: A model directory, a run directory or a Hub id. By default, the bundled model.
        strength: From 0, which changes nothing, to 1, which starts from noise. By default 0.5, or 1 with --mask.
        mask: An image of the inputs' size, white where to redraw. Pixels where it is black are unchanged.
        preserve_band: low keeps the Haar low band of --band_level, and redraws the details.
        band_level: That band has 1 / 2**LEVEL of the model's resolution. By default 2.
        label: The class to draw. By default none, or with --mask the one that best matches the surroundings.
        guidance: The factor on the label's effect.
        seed: A result depends only on the seed and its input.
        format: The files' format.
    """
    from cwdiffusion.files import write_edits
    from cwdiffusion.sample import load
    from freqkit.runtime import resolve_process_device

    network = load(model, device=resolve_process_device(runtime.device), precision=runtime.precision)
    network.validate_editing(preserve_band, band_level, label, guidance)
    options: dict[str, Any] = {"strength": strength, "preserve_band": preserve_band, "band_level": band_level}
    options |= {"label": label, "guidance": guidance, "seed": seed}
    mask_file = None if mask is None else expand_path(mask)
    inputs: InputsByRole = {"model": network.fingerprint(), "masks": (mask_file,) if mask_file else ()}
    guard = OutputGuard("cwdiffusion edit", options | {"precision": runtime.precision}, inputs, runtime.overwrite)
    write_edits(guard, network, images, out, mask_file, format, **options)


main = TASK.create_main(sample=cli.Command(sample), edit=cli.Command(edit, positional="images"))
