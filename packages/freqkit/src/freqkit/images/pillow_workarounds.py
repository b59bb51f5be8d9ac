"""The parts of AVIF, PNG and JPEG files that Pillow does not expose, or handles only through process-wide flags."""

import io
import random
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from PIL import Image, PngImagePlugin
from PIL.JpegImagePlugin import JpegImageFile

from freqkit.images.color_spaces import CodePoints

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_JPEG_END_MARKER = b"\xff\xd9"


def read_code_points(image: Image.Image) -> CodePoints | None:
    """Return the CICP that describe the pixels, if any. An AVIF or a PNG must not have been loaded yet."""
    if nclx := image.info.get("nclx_profile"):  # pillow-heif sets it if there is no ICC profile
        return nclx["color_primaries"], nclx["transfer_characteristics"]
    stream = getattr(image, "fp", None)
    if stream is None or image.format not in ("AVIF", "PNG"):
        return None
    with suppress(KeyError, IndexError, ValueError, struct.error):  # damaged metadata does not affect the pixels
        position = stream.tell()
        try:
            if image.format == "PNG":
                return _read_png_code_points(stream)
            return None if image.info.get("icc_profile") else _read_avif_code_points(stream)
        finally:
            stream.seek(position)
    return None


def open_png_with_large_metadata(stream: IO[bytes]) -> Image.Image:
    """Open a PNG whose compressed text (Photoshop's history) or profile inflates past Pillow's `MAX_TEXT_CHUNK`."""
    chunks, profile = [PNG_SIGNATURE], None
    for kind, length in _iterate_png_chunks(stream):
        data = stream.read(length + 4)  # with its CRC
        if kind == b"iCCP":
            profile = zlib.decompressobj().decompress(data.partition(b"\0")[2][1:], PngImagePlugin.MAX_TEXT_MEMORY)
        elif kind not in (b"zTXt", b"iTXt"):
            chunks += [struct.pack(">I4s", length, kind), data]
    image = PngImagePlugin.PngImageFile(io.BytesIO(b"".join(chunks)))
    image.info["icc_profile"] = profile
    return image


def restore_jpeg_end_marker(data: bytes) -> bytes | None:
    """Return `data` with its end marker, or None if more than the marker is missing.

    libjpeg ignores bytes between a complete scan and the marker, and decodes them as pixels after an incomplete one.
    """
    data, generator = data.removesuffix(b"\xff"), random.Random(0)
    # A scan that is truncated at a restart marker resumes only after the matching one of the eight.
    filler = b"".join(generator.randbytes(64).replace(b"\xff", b"") + bytes([255, 0xD0 + n % 8]) for n in range(9))
    checksums = {
        zlib.crc32(JpegImageFile(io.BytesIO(data + end + _JPEG_END_MARKER)).tobytes()) for end in (b"", filler)
    }
    return data + _JPEG_END_MARKER if len(checksums) == 1 else None


def _iterate_png_chunks(stream: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """Yield each chunk's type and length, with `stream` at its data."""
    position = stream.seek(len(PNG_SIGNATURE))
    while len(header := stream.read(8)) == 8:
        length, kind = struct.unpack(">I4s", header)
        yield kind, length
        if kind == b"IEND":
            return
        position = stream.seek(position + 12 + length)


def _read_png_code_points(stream: IO[bytes]) -> CodePoints | None:
    kind = next((kind for kind, _ in _iterate_png_chunks(stream) if kind in (b"cICP", b"IDAT")), None)
    return struct.unpack("BB", stream.read(2)) if kind == b"cICP" else None


def _iterate_boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and payload of each ISO base media box in `data`."""
    while len(data) >= 8:
        (size, kind), header_size = struct.unpack_from(">I4s", data), 8
        if size == 1:
            (size,), header_size = struct.unpack_from(">Q", data, 8), 16
        size = max(size or len(data), header_size)
        yield kind, data[header_size:size]
        data = data[size:]


def _read_avif_code_points(stream: IO[bytes]) -> CodePoints | None:
    """Read the `colr` property of the primary item. A gain map or a thumbnail has one of its own."""
    stream.seek(0)
    meta = dict(_iterate_boxes(dict(_iterate_boxes(memoryview(stream.read())))[b"meta"][4:]))
    item_properties = dict(_iterate_boxes(meta[b"iprp"]))
    properties = list(_iterate_boxes(item_properties[b"ipco"]))
    for index in _read_property_indices(item_properties[b"ipma"], int.from_bytes(meta[b"pitm"][4:])):
        kind, payload = properties[index]
        if kind == b"colr" and bytes(payload[:4]) == b"nclx":
            return struct.unpack_from(">HH", payload, 4)
    return None


def _read_property_indices(associations: memoryview, item_id: int) -> list[int]:
    """Return the zero-based indices of an item's properties, from the payload of an `ipma` box."""
    stream = io.BytesIO(associations)
    version, flags, entry_count = struct.unpack(">B2xBI", stream.read(8))
    index_format, index_mask = ("H", 0x7FFF) if flags & 1 else ("B", 0x7F)  # The top bit marks an essential property.
    for _ in range(entry_count):
        entry_id, count = struct.unpack(">IB" if version else ">HB", stream.read(5 if version else 3))
        values = struct.unpack(f">{count}{index_format}", stream.read(count * struct.calcsize(index_format)))
        if entry_id == item_id:
            return [(value & index_mask) - 1 for value in values if value & index_mask]
    return []
