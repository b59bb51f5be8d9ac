"""The inference commands. Each imports its implementation when it runs, so that `--help` imports no torch."""

from typing import TYPE_CHECKING, Annotated, Any

from freq_inversion.config import SEARCHES, DirectionIndex, EditAmount, Search, StyleIndex
from freq_inversion.declaration import TASK, InverterFlags
from freqkit import cli
from freqkit.config import BatchSize, Range, SideLength
from freqkit.errors import UserError
from freqkit.filesystem import OutputGuard

if TYPE_CHECKING:
    from freq_inversion.invert import Inverter


def invert(
    config: Search,
    images: list[str],
    models: InverterFlags,
    out: str,
    runtime: cli.CompileFlags,
    batch_size: BatchSize | None = None,
) -> None:
    """Optimize the latents of images, or directories of them. Images with an existing result are skipped.

    Args:
        out: The directory for each image's NAME.png, NAME.safetensors and NAME.json.
        batch_size: Images per device in one batch. By default, derived from the image size.
    """
    if not config.tune_generator and (config.tune_steps, config.tune_lr) != (Search.tune_steps, Search.tune_lr):
        raise UserError("--tune_steps and --tune_lr have no effect without --tune_generator")
    from freq_inversion.files import invert_files
    from freq_inversion.invert import load_inverter
    from freqkit.runtime import resolve_process_device, wrap_out_of_memory_errors

    with wrap_out_of_memory_errors("give a smaller --batch_size"):
        invert_files(
            load_inverter(models.generator, models.encoder, resolve_process_device(runtime.device), runtime.precision),
            images,
            out,
            config,
            batch_size,
            runtime.compile,
            runtime.overwrite,
        )


def render(
    latents: list[str],
    out: str,
    runtime: cli.DeviceFlags,
    generator: str | None = None,
    format: cli.ImageFormatName = "png",
) -> None:
    """Render saved latents, or directories of them.

    Args:
        generator: The generator that the latents were optimized for. By default, the bundled model's.
        out: The directory for the images.
        format: The images' file format.
    """
    from freq_inversion.edits import render_files

    model, guard = _prepare_edit("render", {}, generator, runtime)
    render_files(guard, model, latents, out, format)


def morph(
    latents: list[str],
    out: str,
    runtime: cli.DeviceFlags,
    generator: str | None = None,
    frames: Annotated[int, Range(2, 10_000)] = 24,
    format: cli.AnimationFormatName = "webp",
) -> None:
    """Interpolate between consecutive saved latents.

    Args:
        generator: The generator that the latents were optimized for. By default, the bundled model's.
        out: The directory for FIRST_LAST_morph.webp.
        frames: The frame count from one latent to the next, both included.
        format: webp and gif give an animation; png and jpg give the frames side by side.
    """
    if len(latents) < 2:
        raise UserError(f"morph expects at least 2 latents, got {len(latents)}")
    from freq_inversion.edits import morph_files

    model, guard = _prepare_edit("morph", {"frames": frames}, generator, runtime)
    morph_files(guard, model, latents, out, frames, format)


def mix(
    latents: list[str],
    out: str,
    runtime: cli.DeviceFlags,
    generator: str | None = None,
    crossover: StyleIndex | None = None,
    format: cli.ImageFormatName = "png",
) -> None:
    """Combine the coarse styles of one saved latent with the fine styles of a second.

    Args:
        generator: The generator that the latents were optimized for. By default, the bundled model's.
        out: The directory for FIRST_SECOND_mix.png and its latent.
        crossover: The number of styles from the first latent. By default, half.
        format: The image's file format.
    """
    if len(latents) != 2:
        raise UserError(f"mix expects exactly 2 latents, got {len(latents)}")
    from freq_inversion.edits import mix_files

    model, guard = _prepare_edit("mix", {"crossover": crossover}, generator, runtime)
    mix_files(guard, model, latents[0], latents[1], out, crossover, format)


def explore(
    latents: list[str],
    out: str,
    runtime: cli.DeviceFlags,
    generator: str | None = None,
    count: Annotated[int, Range(1, 512)] = 8,
    amount: EditAmount = 3.0,
    styles: tuple[StyleIndex, ...] = (),
    format: cli.ImageFormatName = "png",
) -> None:
    """Show what each principal direction of W does to saved latents, in a grid with one row for each direction.

    Args:
        generator: The generator that the latents were optimized for. By default, the bundled model's.
        out: The directory for NAME_directions.png. Its top row is direction 0.
        count: The number of directions.
        amount: Each row runs from minus this to plus this many standard deviations of w.
        styles: START STOP: move only the styles from index START to before STOP. By default, all.
        format: The grids' file format.
    """
    style_range = _parse_style_range(styles)
    from freq_inversion.edits import explore_files

    model, guard = _prepare_edit("explore", {"count": count, "amount": amount, "styles": styles}, generator, runtime)
    explore_files(guard, model, latents, out, count, amount, style_range, format)


def edit(
    latents: list[str],
    out: str,
    runtime: cli.DeviceFlags,
    generator: str | None = None,
    direction: DirectionIndex = 0,
    amount: EditAmount = 2.0,
    styles: tuple[StyleIndex, ...] = (),
    format: cli.ImageFormatName = "png",
) -> None:
    """Move saved latents, or directories of them, along one principal direction of W.

    Args:
        generator: The generator that the latents were optimized for. By default, the bundled model's.
        out: The directory for NAME_direction0+2.png and its latent, which can be edited further.
        direction: The direction's index: its row in the grid of `explore`, from 0.
        amount: The signed distance, in standard deviations of w.
        styles: START STOP: move only the styles from index START to before STOP. By default, all.
        format: The images' file format.
    """
    style_range = _parse_style_range(styles)
    from freq_inversion.edits import edit_files

    settings = {"direction": direction, "amount": amount, "styles": styles}
    model, guard = _prepare_edit("edit", settings, generator, runtime)
    edit_files(guard, model, latents, out, direction, amount, style_range, format)


def align(
    photos: list[str],
    landmarks: str,
    out: str,
    output: cli.OutputFlags,
    size: SideLength = 1024,
    format: cli.ImageFormatName = "png",
) -> None:
    """Crop the largest face from photos, or directories of them, with FFHQ's alignment. Needs the extra `faces`.

    Args:
        landmarks: dlib's shape_predictor_68_face_landmarks.dat or shape_predictor_5_face_landmarks.dat.
        out: The directory for the aligned images.
        size: Their side length.
        format: Their file format.
    """
    from freq_inversion.face_files import align_files

    guard = OutputGuard(f"{TASK.name} align", {"landmarks": landmarks, "size": size}, {}, output.overwrite)
    align_files(guard, photos, landmarks, out, size, format)


def paste(
    faces: list[str],
    photo: str,
    landmarks: str,
    out: str,
    output: cli.OutputFlags,
    format: cli.ImageFormatName = "png",
) -> None:
    """Blend aligned faces, or directories of them, back into a photo. Needs the extra `faces`.

    Args:
        photo: The photo that `align` cropped the face from.
        landmarks: The same file as for `align`.
        out: The directory for the results: one copy of the photo for each face, under the face's name.
        format: Their file format.
    """
    from freq_inversion.face_files import paste_files

    guard = OutputGuard(f"{TASK.name} paste", {"landmarks": landmarks}, {}, output.overwrite)
    paste_files(guard, faces, photo, landmarks, out, format)


def _parse_style_range(styles: tuple[int, ...]) -> tuple[int, int] | None:
    if len(styles) not in (0, 2):
        raise UserError(f"--styles expects 2 indices, START and STOP, got {len(styles)}")
    return (styles[0], styles[1]) if styles else None


def _prepare_edit(
    command_name: str, settings: dict[str, Any], generator: str | None, runtime: cli.DeviceFlags
) -> tuple["Inverter", OutputGuard]:
    """Load `generator`, and create the output guard of a command that edits its latents."""
    from freq_inversion.invert import Inverter

    model = Inverter.from_pretrained(generator, device=runtime.device)
    inputs = {"generator": model.generator.fingerprint()}
    return model, OutputGuard(f"{TASK.name} {command_name}", settings, inputs, runtime.overwrite)


main = TASK.create_main(
    invert=cli.Command(invert, positional="images", presets=SEARCHES),
    render=cli.Command(render, positional="latents"),
    morph=cli.Command(morph, positional="latents"),
    mix=cli.Command(mix, positional="latents"),
    explore=cli.Command(explore, positional="latents"),
    edit=cli.Command(edit, positional="latents"),
    align=cli.Command(align, positional="photos"),
    paste=cli.Command(paste, positional="faces"),
)
