"""Checks the structure of a Matroska or WebM file. FFmpeg skips damaged clusters without raising an error."""

from pathlib import Path
from typing import IO

_SIGNATURE = b"\x1a\x45\xdf\xa3"
_SEGMENT_ID, _CLUSTER_ID = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_MAX_ID_LENGTH, _MAX_SIZE_LENGTH = 4, 8


def find_invalid_offset(path: Path) -> int | None:
    """Return the offset of the first malformed or truncated element. None means valid, or another format."""
    end = path.stat().st_size
    with path.open("rb") as file:
        if file.read(len(_SIGNATURE)) != _SIGNATURE:
            return None
        file.seek(0)
        while (offset := file.tell()) < end:
            element_id, size_field = _read_field(file, _MAX_ID_LENGTH), _read_field(file, _MAX_SIZE_LENGTH)
            if not element_id or not size_field:
                return offset
            unknown_size = 2 ** (7 * len(size_field)) - 1
            size, is_parent = int.from_bytes(size_field) & unknown_size, element_id in (_SEGMENT_ID, _CLUSTER_ID)
            if is_parent and size == unknown_size:  # a live recording
                continue
            if file.tell() + size > end:
                return offset
            if element_id == _SEGMENT_ID:
                end = file.tell() + size
            elif not is_parent:
                file.seek(size, 1)
    return None


def _read_field(file: IO[bytes], max_length: int) -> bytes:
    """Return a variable-length integer, whose leading zero bits give its length, or nothing if it is invalid."""
    first_byte = file.read(1)
    length = 9 - int.from_bytes(first_byte).bit_length()
    field = first_byte + file.read(length - 1)
    return field if len(field) == length <= max_length else b""
