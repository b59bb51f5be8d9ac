"""The `invert` command's files: a reconstruction, its scores and a latent for each input image."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL.Image import Image
from torch import Tensor

from freq_inversion.config import Search
from freq_inversion.invert import Inverter
from freq_inversion.latents import Latent
from freqkit.config import Compile
from freqkit.errors import UserError
from freqkit.evaluation import compute_mae, compute_mse, compute_psnr
from freqkit.filesystem import OutputGuard, compute_digest, read_mark, redact_settings
from freqkit.images import read_square, to_image, to_tensor
from freqkit.inference import FailureCollector, assign_output_paths, resolve_output_directory, write_image
from freqkit.progress import create_progress_bar
from freqkit.runtime import get_rank_shard, is_main_process

logger = logging.getLogger(__name__)


def invert_files(
    model: Inverter,
    images: Sequence[str],
    out: str,
    search: Search,
    batch_size: int | None,
    compile: Compile,
    overwrite: bool = False,
) -> None:
    """Invert the files or directories `images`, and write NAME.png, NAME.json and NAME.safetensors into `out`.

    The images are sharded over the ranks, and those with complete results are skipped. An image that fails is logged,
    the others are processed, and `UserError` is raised at the end.
    """
    outputs = assign_output_paths(images, out, [".png", ".json", ".safetensors"])
    if any(file.resolve().parent == paths[0].resolve().parent for file, paths in outputs.items()):
        raise UserError(
            f"--out {out} contains input images, so their reconstructions would be inverted by the next run"
        )
    search = replace(search, steps=search.step_count)
    steps_per_image = search.step_count + (search.tune_steps if search.tune_generator else 0)
    provenance = {"model": model.fingerprint(), "search": redact_settings(search)}
    guard = OutputGuard("freq-inversion invert", search, {"model": provenance["model"]}, overwrite)
    pending_paths = {
        file: _list_pending_paths(file, paths, provenance, model.size, overwrite) for file, paths in outputs.items()
    }
    guard.reserve_paths({path: {"image": file} for file, paths in pending_paths.items() for path in paths})
    # Shard `outputs` and not `pending_paths`, which depends on the progress of the other ranks.
    files = [file for file in get_rank_shard(list(outputs)) if pending_paths[file]]
    batch_size = batch_size or model.runtime.get_batch_size(model.size**2)
    failures, batch = FailureCollector(len(outputs)), dict[Path, Image]()
    render_latent = model.drawer()
    if files:  # `optimize` clears the model's cache, which the playground reuses.
        model.optimize(compile, repeats=search.step_count * -(-len(files) // batch_size))
    with create_progress_bar(len(files) * steps_per_image, "step", visible=is_main_process()) as progress_bar:
        for file in files:
            with failures.collect_errors(file):
                target, latent_path = read_square(file, model.size), outputs[file][-1]
                if latent_path in pending_paths[file]:
                    batch[file] = target
                else:
                    _write_results(guard, Latent.load(latent_path), render_latent, target, pending_paths[file])
            progress_bar.update(0 if file in batch else steps_per_image)
            if batch and (len(batch) == batch_size or file == files[-1]):
                optimizer, initial_progress = model.descent(batch.values(), search), progress_bar.n
                for step_count in optimizer.run():
                    progress_bar.update(initial_progress + step_count * len(batch) - progress_bar.n)
                progress_bar.update(initial_progress + search.step_count * len(batch) - progress_bar.n)
                for (batch_file, target), latent in zip(batch.items(), model.latents(optimizer), strict=True):
                    notes = latent.notes | _create_notes(provenance, target)
                    with failures.collect_errors(batch_file):
                        # Unlike `finish_search`, this writes each result before it tunes for the next image.
                        if search.tune_generator:
                            latent = model.tune_generator(latent, target, search, progress_bar.update)
                        _write_results(
                            guard, replace(latent, notes=notes), render_latent, target, pending_paths[batch_file]
                        )
                batch = {}
    failures.raise_if_failed()
    logger.info("the results are in %s", resolve_output_directory(out))


def _create_notes(provenance: Mapping[str, Any], target: Image) -> dict[str, Any]:
    return {**provenance, "picture": compute_digest(target.tobytes())}


def _list_pending_paths(
    file: Path, paths: Sequence[Path], provenance: Mapping[str, Any], size: int, overwrite: bool
) -> Sequence[Path]:
    """Return those of `paths` that remain to be written. A latent whose notes match is reused.

    A search is expensive, so even a latent that differs only in its settings is replaced only with `overwrite`.
    """
    *derived_paths, latent_path = paths
    if not latent_path.is_file():
        return paths
    try:
        saved_notes = redact_settings(Latent.load(latent_path).notes)
        notes = _create_notes(provenance, read_square(file, size))
    except UserError:  # The guard rejects an unrelated file, and the main loop reports an unreadable image.
        return paths
    if isinstance(saved_search := saved_notes.get("search"), dict):
        # A setting that was added after the latent was written had its default then.
        saved_notes["search"] = redact_settings(Search()) | saved_search
    if changed_names := [name for name, value in notes.items() if saved_notes.get(name) != value]:
        if overwrite:
            return paths
        changes = " and ".join(changed_names).replace("picture", "image")  # The stored key is `picture`.
        raise UserError(f"{latent_path} was created with another {changes}; choose another --out, or pass --overwrite")
    mark = read_mark(latent_path)  # None in all three files of release 0.1.
    return [path for path in derived_paths if not path.exists() or read_mark(path) != mark]


def _write_results(
    guard: OutputGuard, latent: Latent, render_latent: Callable[[Latent], Tensor], target: Image, paths: Sequence[Path]
) -> None:
    """Write `latent`, its reconstruction and its scores, each only if `paths` has a path with its suffix."""
    reconstruction, paths_by_suffix = render_latent(latent), {path.suffix: path for path in paths}
    image = to_image(reconstruction)  # Raises on NaN before any file is written.
    target_tensor = to_tensor(target).to(reconstruction)
    metrics = {"mse": compute_mse, "mae": compute_mae, "psnr": compute_psnr}
    scores = {name: compute(reconstruction[None], target_tensor[None]).item() for name, compute in metrics.items()}
    if latent_path := paths_by_suffix.get(".safetensors"):
        with guard.open_output(latent_path) as temporary_path:
            latent.save(temporary_path)
    if image_path := paths_by_suffix.get(".png"):
        write_image(guard, image, image_path)
    if scores_path := paths_by_suffix.get(".json"):
        guard.write_text(scores_path, json.dumps(scores | redact_settings(latent.notes)) + "\n")
