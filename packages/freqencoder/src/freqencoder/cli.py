"""The inference commands. Each imports its implementation when it runs, so that `--help` imports no torch."""

from typing import Annotated

from freqencoder.config import ATTRIBUTE_PRESETS, AttributeConfig
from freqencoder.declaration import TASK
from freqkit import cli
from freqkit.config import Count, Range, Seed, Truncation
from freqkit.errors import UserError
from freqkit.filesystem import OutputGuard


def sample(
    out: str,
    runtime: cli.RuntimeFlags,
    model: str | None = None,
    count: Annotated[int, Range(1, 1_000_000)] = 16,
    seed: Seed = 0,
    first: Count = 0,
    truncation: Truncation = 1.0,
    grid: bool = False,
    frames: Annotated[int, Range(2, 10_000)] | None = None,
    mix: tuple[Count, ...] = (),
    crossover: Annotated[int, Range(1, 256)] | None = None,
    format: cli.AnimationFormatName | None = None,
) -> None:
    """Generate images without a reference, interpolate between them, or mix their styles.

    Args:
        model: A model directory, a run directory or a Hub id with a StyleGAN2. By default, the bundled model.
        out: The directory for the images, each named seedSEED-INDEX.png.
        count: The number of images.
        seed: An image depends only on the seed and its index.
        first: The first image's index.
        truncation: Below 1, the images are more typical and less varied.
        grid: Write all images as one grid.
        frames: Write one animation through the images, with this many frames from one to the next, both included.
        mix: Indices of images. Each of the --count images is written with the fine styles of each of these.
        crossover: With --mix, the number of coarse styles that an image keeps. By default, half of its styles.
        format: The file format. By default png, and webp with --frames, where png and jpg give one row of frames.
    """
    if frames and (grid or mix):
        raise UserError("--frames cannot be combined with --grid or --mix")
    if frames and count < 2:
        raise UserError(f"--frames expects a --count of at least 2, got {count}")
    if crossover and not mix:
        raise UserError(f"--crossover {crossover} has no effect without --mix")
    from freqencoder.sample import SampleWriter
    from freqkit.inference import resolve_output_directory
    from freqkit.models import find_model
    from freqkit.runtime import resolve_process_device
    from freqkit.stylegan2 import StyleGAN2

    output_directory, indices = resolve_output_directory(out), range(first, first + count)
    directory = find_model(model, __name__)
    generator = StyleGAN2.from_pretrained(
        directory, device=resolve_process_device(runtime.device), precision=runtime.precision
    )
    style_count = generator.config.style_count
    if (crossover := crossover or style_count // 2) >= style_count:
        raise UserError(f"--crossover must be less than the generator's {style_count} styles, got {crossover}")
    settings = {"seed": seed, "truncation": truncation, "precision": runtime.precision}
    settings |= {"frames": frames} if frames else {"crossover": crossover} if mix else {}
    guard = OutputGuard("freqencoder sample", settings, {"model": generator.fingerprint()}, runtime.overwrite)
    writer = SampleWriter(guard, generator, output_directory, seed, truncation, format or ("webp" if frames else "png"))
    if frames:
        writer.write_interpolation(indices, frames)
    else:
        (writer.write_grid if grid else writer.write_files)(indices, tuple(dict.fromkeys(mix)), crossover)


def generate(
    references: list[str],
    out: str,
    runtime: cli.RuntimeFlags,
    model: str | None = None,
    count: Annotated[int, Range(1, 100_000)] = 4,
    truncation: Truncation = 1.0,
    seed: Seed = 0,
    grid: bool = False,
    format: cli.ImageFormatName = "png",
) -> None:
    """Generate images that preserve the content of reference images, or directories of them, and vary in style.

    Args:
        model: A model directory, a run directory or a Hub id. By default, the bundled model.
        out: The directory for the results, each named REFERENCE_seedSEED-STYLE.png.
        count: Styles for each reference. Style i is the same for all.
        truncation: Below 1, the styles are more typical and less varied.
        seed: Seeds the styles.
        grid: Write one image, with a row per reference and a column per style.
        format: The results' file format.
    """
    from freqencoder.files import write_files, write_grid
    from freqencoder.generate import GuidedGenerator
    from freqkit.models import find_model, read_architecture
    from freqkit.runtime import resolve_process_device

    if read_architecture(directory := find_model(model, __name__)) == "StyleGAN2":
        raise UserError(
            f"{model} is a generator without an encoder; `freqencoder train --generator {model}` trains one"
        )
    network = GuidedGenerator.from_pretrained(
        directory, device=resolve_process_device(runtime.device), precision=runtime.precision
    )
    network.require_trained()
    settings = {"seed": seed, "count": count, "truncation": truncation, "precision": runtime.precision}
    guard = OutputGuard("freqencoder generate", settings, {"model": network.fingerprint()}, runtime.overwrite)
    (write_grid if grid else write_files)(guard, network, references, out, count, seed, truncation, format)


def train_attributes(config: AttributeConfig) -> None:
    """Train the classifier for `evaluate --attributes`."""
    from freqencoder.attributes import train_attributes

    train_attributes(config)


main = TASK.create_main(
    sample=cli.Command(sample),
    generate=cli.Command(generate, positional="references"),
    train_attributes=cli.Command(
        train_attributes, presets=ATTRIBUTE_PRESETS, example="--data celeba --out runs/attributes"
    ),
)
