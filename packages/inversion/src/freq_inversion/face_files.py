"""The files of the `align` and `paste` commands."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from PIL.Image import Image

from freq_inversion.faces import FaceDetector
from freqkit.errors import prefix_errors
from freqkit.filesystem import OutputGuard, expand_path
from freqkit.images import attach_alpha, read_image, split_alpha
from freqkit.inference import assign_output_paths, convert_files


def align_files(guard: OutputGuard, photos: Sequence[str], landmarks: str, out: str, size: int, format: str) -> None:
    """Write the aligned face of each of the files or directories `photos` into `out`."""
    outputs = assign_output_paths(photos, out, [f".{format}"])
    guard.reserve_paths({path: {"photo": file} for file, (path,) in outputs.items()})
    detector = FaceDetector(landmarks)
    _convert_image_files(guard, outputs, lambda photo: detector.find_alignment(photo).crop_face(photo, size), out)


def paste_files(guard: OutputGuard, faces: Sequence[str], photo: str, landmarks: str, out: str, format: str) -> None:
    """Write into `out` one copy of `photo` for each of the files or directories `faces`, with that face pasted in."""
    outputs, photo_path = assign_output_paths(faces, out, [f".{format}"]), expand_path(photo)
    guard.reserve_paths({path: {"face": file, "photo": photo_path} for file, (path,) in outputs.items()})
    detector, (background, alpha) = FaceDetector(landmarks), split_alpha(read_image(photo_path, keep_alpha=True))
    with prefix_errors(photo):
        alignment = detector.find_alignment(background)
    _convert_image_files(guard, outputs, lambda face: attach_alpha(alignment.paste_face(background, face), alpha), out)


def _convert_image_files(
    guard: OutputGuard, outputs: Mapping[Path, Sequence[Path]], convert_image: Callable[[Image], Image], out: str
) -> None:
    def convert_file(file: Path) -> list[Image]:
        image = read_image(file)
        with prefix_errors(file):
            return [convert_image(image)]

    convert_files(guard, outputs, out, convert_file)
