"""The inference commands. Each imports its implementation when it runs, so that `--help` imports no torch."""

from typing import Annotated

from freq_styletransfer.config import (
    MIN_SIDE_LENGTH,
    STYLE_SIZE,
    StrokeSize,
    Structure,
    validate_blend,
)
from freq_styletransfer.declaration import TASK
from freqkit import cli
from freqkit.config import Fraction, Range, Weight
from freqkit.filesystem import InputsByRole, OutputGuard, expand_path


def stylize(
    content: list[str],
    style: tuple[str, ...],
    out: str,
    runtime: cli.CompileFlags,
    model: str | None = None,
    alpha: Fraction = 1.0,
    weights: tuple[Weight, ...] = (),
    masks: tuple[str, ...] = (),
    preserve_color: bool = False,
    style_scale: Annotated[float, Range(0, 4, exclude_minimum=True)] = 1.0,
    stroke_size: StrokeSize | None = None,
    structure: Structure = 0.0,
    grid: bool = False,
    size: Annotated[int, Range(MIN_SIDE_LENGTH, 65_536)] | None = None,
    style_size: Annotated[int, Range(MIN_SIDE_LENGTH, 65_536)] = STYLE_SIZE,
    format: cli.ImageFormatName | None = None,
) -> None:
    """Stylize images, videos and animations, or directories of them.

    Args:
        style: Style images, or directories of them. Each content is stylized with each.
        out: The directory for the results, each named CONTENT_STYLE.png; or, for one result, its file.
        model: A model directory, a run directory or a Hub id. By default, the bundled model.
        alpha: The style strength.
        weights: One for each style, to blend them into one result.
        masks: One image for each style, white where it applies. Unmasked pixels are unchanged.
        preserve_color: Transfer only luminance, and keep the content's colours.
        style_scale: The factor by which the style images, and so their strokes, are resized.
        stroke_size: The stroke size factor. For the band model, the default depends on the content's size.
        structure: For the band model, how much content structure is preserved, from -1 (least) to 1 (most).
        grid: Write one image, with a row per content and a column per style, in cells of --size (512 by default).
        size: Downscale a content to at most this short side. By default, keep its size.
        style_size: Downscale a style to at most this short side, before --style_scale.
        format: The results' file format. By default, that of --out, or else png; a video or animation keeps its own.
    """
    from freq_styletransfer import files
    from freq_styletransfer.models import load
    from freqkit.images import list_images_and_videos, read_image
    from freqkit.inference import assign_input_names, get_variant_names
    from freqkit.runtime import resolve_process_device, wrap_out_of_memory_errors

    output_file = files.get_output_file(out, format)
    styles, mask_files = assign_input_names(style, None if output_file else out), [expand_path(mask) for mask in masks]
    validate_blend(len(styles), weights, masks)
    style_names = get_variant_names(styles)
    is_blended = bool(weights or masks)
    style_groups = [tuple(styles)] if is_blended else [(file,) for file in styles]
    network = load(model, device=resolve_process_device(runtime.device), precision=runtime.precision)
    network.optimize(runtime.compile)
    options = {"alpha": alpha, "weights": weights, "preserve_color": preserve_color}
    options |= {"stroke_size": stroke_size, "structure": structure}
    settings = options | {
        "size": size,
        "style_size": style_size,
        "style_scale": style_scale,
        "precision": runtime.precision,
    }
    shared_inputs: InputsByRole = {"model": network.fingerprint(), "masks": tuple(mask_files)}
    guard = OutputGuard("freq-styletransfer stylize", settings, shared_inputs, runtime.overwrite)
    if grid:
        contents = list(assign_input_names(content, None if output_file else out, list_images_and_videos))
        path = output_file or expand_path(out) / f"grid.{format or 'png'}"
        guard.reserve_paths({path: {"content": tuple(contents), "style": tuple(styles)}})
    else:
        output_paths = files.plan_output_paths(
            content, ["+".join(style_names)] if is_blended else style_names, out, format
        )
        guard.reserve_paths(
            {
                path: {"content": file, "style": group}
                for file, paths in output_paths.items()
                for path, group in zip(paths, style_groups, strict=True)
            }
        )
    mask_images = [read_image(file, keep_alpha=True) for file in mask_files]
    with wrap_out_of_memory_errors("give a smaller --style_size"):
        style_codes = [network.encode_style(read_image(file), style_size, style_scale) for file in styles]
    code_groups = [style_codes] if is_blended else [[code] for code in style_codes]
    runner = files.create_runner(network, code_groups, size, masks=mask_images, **options)
    if grid:
        files.write_grid(guard, runner, contents, [] if is_blended else list(styles), path, size)
    else:
        transforms = [
            files.create_frame_transform(network, group, size, runtime.compile, masks=mask_images, **options)
            for group in code_groups
        ]
        files.write_files(guard, runner, transforms, output_paths)


main = TASK.create_main(stylize=cli.Command(stylize, positional="content"))
