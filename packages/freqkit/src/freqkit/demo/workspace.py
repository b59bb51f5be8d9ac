"""Runs a page's commands on its uploads. The page therefore shows exactly what those commands write."""

import itertools
import os
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from freqkit.demo.page import ImageInput, Mask, Tab
from freqkit.errors import UserError
from freqkit.filesystem import compute_digest
from freqkit.images import has_image_suffix, list_images, read_image, save_image

# A larger upload is downscaled, which keeps the controls responsive and bounds the memory.
MAX_SIDE_LENGTH = 1024
MAX_STEM_LENGTH = 40
MAX_WORKSPACE_COUNT = 32
MASK_PATH, OUTPUT_DIRECTORY = Path("mask.png"), Path("out")


@dataclass(frozen=True)
class Program:
    """The executable whose commands a page runs.

    Args:
        name: Its name.
        run_command: Runs a subcommand with its arguments, and raises `UserError` if it fails.
        arguments: Added to each command that runs.
        displayed_arguments: Added to each command that is shown: `arguments` as the user would type them.
    """

    name: str
    run_command: Callable[[Sequence[str]], None]
    arguments: Sequence[str] = ()
    displayed_arguments: Sequence[str] = ()


@dataclass(frozen=True)
class Result:
    """The images that `script` writes, in a directory that contains the files `inputs`."""

    images: list[Path]
    script: str
    inputs: list[Path]


class Workspaces:
    """Keeps a directory under `root` for each of the most recent sets of uploads. It is not thread-safe."""

    def __init__(self, root: Path, program: Program) -> None:
        self._root, self._program = root, program
        self._input_paths: dict[Path, dict[str, Path]] = {}

    def run_tab(self, tab: Tab, values: Mapping[str, Any]) -> Result:
        """Run the commands of `tab`. In `values`, an upload is its path, and a mask is a greyscale image."""
        uploads = {}
        for name, control in tab.controls.items():
            if isinstance(control, ImageInput) and values[name]:
                uploads[name] = values[name]
            elif isinstance(control, ImageInput) and not control.optional:
                raise UserError(f"{control.label}: upload an image, or choose an example")
        directory, paths = self._open_workspace(uploads)
        for name, control in tab.controls.items():
            if isinstance(control, Mask) and values[name]:
                save_image(
                    values[name].resize(read_image(directory / paths[control.image]).size), directory / MASK_PATH
                )
                paths[name] = MASK_PATH
        *commands, last_command = tab.create_commands(**{**values, **paths})
        commands.append([*last_command, "--out", OUTPUT_DIRECTORY])
        shutil.rmtree(directory / OUTPUT_DIRECTORY, ignore_errors=True)
        program = self._program
        try:
            for command in commands:
                arguments = [str(directory / x) if isinstance(x, Path) else x for x in command]
                program.run_command([*arguments, *program.arguments])
        except UserError as error:
            raise UserError(str(error).replace(f"{directory}{os.sep}", "")) from error
        lines = (shlex.join([program.name, *map(str, x), *program.displayed_arguments]) for x in commands)
        inputs = [directory / path for path in paths.values()]
        return Result(list_images(directory / OUTPUT_DIRECTORY), "\n".join(lines), inputs)

    def _open_workspace(self, uploads: Mapping[str, Path]) -> tuple[Path, dict[str, Path]]:
        """Return the directory for `uploads`, and the relative path of each. Gradio names a file by its content."""
        directory = self._root / compute_digest(repr(uploads).encode())
        if (paths := self._input_paths.pop(directory, None)) is None:
            paths = {}
            try:
                for name, upload in uploads.items():
                    paths[name] = _store_upload(upload, directory, [MASK_PATH, *paths.values()])
            except UserError:
                shutil.rmtree(directory, ignore_errors=True)
                raise
        self._input_paths[directory] = paths
        if len(self._input_paths) > MAX_WORKSPACE_COUNT:
            del self._input_paths[oldest_directory := next(iter(self._input_paths))]
            shutil.rmtree(oldest_directory, ignore_errors=True)
        return directory, dict(paths)


def read_upload(upload: Path) -> tuple[Image.Image, bool]:
    """Return the first frame of `upload` within `MAX_SIDE_LENGTH`, and whether that is all of the file."""
    animations: list[str] = []
    image = read_image(
        upload, min_side=MAX_SIDE_LENGTH + 1, name=upload.name, keep_alpha=True, on_animation=animations.append
    )
    is_complete = max(image.size) <= MAX_SIDE_LENGTH and not animations
    image.thumbnail((MAX_SIDE_LENGTH, MAX_SIDE_LENGTH))
    return image, is_complete


def _store_upload(upload: Path, directory: Path, other_paths: Sequence[Path]) -> Path:
    """Copy `upload` into `directory`, with a stem that none of `other_paths` has. Return its relative path."""
    image, is_complete = read_upload(upload)
    # A shell or the flag parser would interpret these leading characters.
    stem = (upload.stem.lstrip("-.~")[:MAX_STEM_LENGTH] or "image") + ("" if is_complete else "_reduced")
    candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    stem = next(x for x in candidates if x.casefold() not in {path.stem.casefold() for path in other_paths})
    directory.mkdir(parents=True, exist_ok=True)
    if is_complete and has_image_suffix(upload.name):
        shutil.copyfile(upload, directory / (path := Path(stem + upload.suffix)))
    else:
        save_image(image, directory / (path := Path(f"{stem}.png")))
    return path
