"""Images in a zip archive, read without extracting it."""

import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from freqkit.data.file_listing import FileListing
from freqkit.data.file_trees.tree_splits import select_split_images
from freqkit.data.options import Request
from freqkit.data.row_storage import PerProcess, SplitContents, Store
from freqkit.data.splits import choose_split, find_split_word
from freqkit.errors import UserError, get_first_line
from freqkit.filesystem import get_sort_key, is_hidden
from freqkit.images import has_image_suffix

MAX_MEMBER_BYTES = 2**30
_UTF8_FLAG = 0x800


@dataclass(frozen=True)
class ZipStore(Store):
    archive: PerProcess[zipfile.ZipFile]
    members: list[zipfile.ZipInfo]
    has_checksums = True

    def __len__(self) -> int:
        return len(self.members)

    def read(self, row: int) -> bytes:
        return _read_member(self.archive.get(), self.members[row])

    def get_name(self, row: int) -> str:
        return _get_member_name(self.members[row])

    def iterate_signature(self) -> Iterator[bytes]:
        return (b"%d" % member.CRC for member in self.members)


def open_zip(listing: FileListing, request: Request) -> SplitContents | None:
    """Open the only archive, or the requested one of train.zip, val.zip and so on. Return None if there is none."""
    paths = [path for path in listing.marker_paths if path.suffix.lower() == ".zip"]
    if len(listing.images) == 1:  # a preview beside the data, or the only image beside unrelated archives
        paths = list(filter(_contains_images, paths))
    if not paths or len(listing.images) > 1:
        return None
    if len(paths) == 1:
        return open_zip_file(paths[0], request)
    paths_by_split = {split: path for path in paths if (split := find_split_word(path.name))}
    if len(paths_by_split) < len(paths):
        raise UserError(f"the directory contains {len(paths)} zips; pass one of them, such as {paths[0].name}")
    split = choose_split(paths_by_split, request)
    assert split is not None
    return replace(open_zip_file(paths_by_split[split], replace(request, split=None, root_name=split)), split=split)


def open_zip_file(path: Path, request: Request) -> SplitContents:
    """Open the requested split of the archive at `path`."""
    archive = PerProcess(partial(zipfile.ZipFile, path))
    members = {_get_member_name(member): member for member in archive.get().infolist()}
    images = list(filter(_is_visible_image, members))
    if not images:
        raise UserError("no images found")
    if all(members[name].flag_bits & 1 for name in images):
        raise UserError("the archive is encrypted with a password: extract it first")

    def read(name: str) -> bytes:
        if name not in members:
            raise FileNotFoundError(name)
        return _read_member(archive.get(), members[name])

    split, images, labels = select_split_images(sorted(images, key=get_sort_key), request, read)
    return SplitContents("zip", split, ZipStore(archive, [members[name] for name in images]), labels)


def _contains_images(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(_is_visible_image(_get_member_name(member)) for member in archive.infolist())
    return False


def _is_visible_image(name: str) -> bool:
    return has_image_suffix(name) and not any(map(is_hidden, name.split("/")))


def _get_member_name(member: zipfile.ZipInfo) -> str:
    """Return the normalised name: some archivers write UTF-8 without its flag, backslashes, or a leading ./"""
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./")


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.file_size > MAX_MEMBER_BYTES:
        raise UserError(f"the extracted size exceeds {MAX_MEMBER_BYTES >> 30} GiB")
    try:
        with archive.open(member) as file:
            return file.read(member.file_size)
    except Exception as error:  # each compression method has errors of its own
        raise UserError(f"cannot be extracted ({get_first_line(error)})") from error
