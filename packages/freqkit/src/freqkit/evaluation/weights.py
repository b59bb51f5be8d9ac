"""Pretrained weights from a download or a local file, read without executing any code in them."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor

from freqkit.errors import UserError, get_first_line
from freqkit.filesystem import expand_path
from freqkit.models import load_restricted


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    sha256: str
    is_downloaded: bool

    @classmethod
    def find(cls, local_path: Path | None, download: Callable[[], Path], name: str, advice: str) -> Self:
        """Return `local_path`, or else the result of `download`. `advice` names the flags that avoid the download."""
        try:
            path = expand_path(local_path) if local_path else Path(download())
            with path.open("rb") as file:
                return cls(path, hashlib.file_digest(file, "sha256").hexdigest(), is_downloaded=local_path is None)
        except Exception as error:  # every HTTP client has its own family of errors
            failure = f"cannot read {local_path}" if local_path else f"cannot download the weights of {name}"
            raise UserError(f"{failure} ({get_first_line(error)}): {advice}") from error

    def get_label_suffix(self, *published_sha256_prefixes: str) -> str:
        """Return the suffix that a score's label needs for these weights: empty for the published ones."""
        return (
            ""
            if self.is_downloaded or self.sha256.startswith(published_sha256_prefixes)
            else f" weights {self.sha256[:8]}"
        )

    @contextmanager
    def open_tensors(self, name: str) -> Iterator[dict[str, Tensor]]:
        """Yield the tensors to a block that builds network `name`, and restore the global RNG state afterwards."""
        try:
            with torch.random.fork_rng(devices=[]):
                yield _read_tensors(self.path)
        except Exception as error:  # a damaged file can fail in the zip reader, the unpickler or the network
            raise UserError(f"{self.path} does not hold the weights of {name} as plain tensors") from error


def _read_tensors(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return load_file(path)
    return dict(load_restricted(path))
