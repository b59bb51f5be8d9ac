"""One image of a source, before decoding."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from PIL import Image

from freqkit.errors import UserError
from freqkit.images import read_image

StoredImage = Path | bytes | Image.Image


@dataclass(frozen=True)
class Record:
    """The name, the undecoded image and the label of one sample. If reading failed, `stored_image` is the error."""

    name: str
    stored_image: StoredImage | UserError
    label: int

    @classmethod
    def fetch[T](cls, name: str, label: int, read: Callable[[T], StoredImage], key: T) -> Self:
        """Create a record from `read(key)`, deferring a `UserError` until `decode`."""
        try:
            return cls(name, read(key), label)
        except UserError as error:
            return cls(name, error, label)

    def decode(self, min_side: int | None = None, on_animation: Callable[[str], None] | None = None) -> Image.Image:
        """Return the RGB image, or raise `UserError`. The arguments are those of `read_image`."""
        if isinstance(self.stored_image, UserError):
            raise UserError(f"{self.name}: {self.stored_image}")
        if isinstance(self.stored_image, Image.Image):
            return self.stored_image
        return read_image(self.stored_image, min_side=min_side, name=self.name, on_animation=on_animation)

    def read_content(self) -> bytes:
        """Return the image's bytes, or the first MiB of its file."""
        match self.stored_image:
            case bytes(data):
                return data
            case Image.Image() as image:
                return image.tobytes()
            case Path() as path:
                with suppress(OSError), path.open("rb") as file:
                    return file.read(2**20)
        return b""

    def get_revision(self) -> bytes:
        """Return bytes that change whenever the image does: a file's size and timestamps, or else the content."""
        if not isinstance(self.stored_image, Path):
            return self.read_content()
        with suppress(OSError):
            status = self.stored_image.stat()  # Tools can restore the mtime, but not the ctime.
            return b"%d %d %d" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return b""
