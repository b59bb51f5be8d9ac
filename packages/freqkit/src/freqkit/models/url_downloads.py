"""Cached downloads of weights from a URL."""

import logging
import socket
from pathlib import Path

import torch

from freqkit.filesystem import redact_location
from freqkit.runtime import derive_seed

logger = logging.getLogger(__name__)

DOWNLOAD_TIMEOUT_SECONDS = 30.0


def download_from_url(url: str, sha256_prefix: str | None = None) -> Path:
    """Download `url` into torch.hub's cache, which other tools share, and return its path.

    A run's config.yaml records URLs without their query strings. If such a URL fails and the cache holds exactly one
    download of it with a query string, that file is returned, so that the run resumes.
    """
    public_url, directory = redact_location(url), Path(torch.hub.get_dir(), "checkpoints")
    name, prefix = public_url.rsplit("/", 1)[-1], f"{derive_seed(public_url):x}"
    if not sha256_prefix:  # Without a checksum, only the URL distinguishes files with the same name.
        name = f"{prefix}-{name}" if url == public_url else f"{prefix}+{derive_seed(url):x}-{name}"
    path = directory / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        previous_timeout = socket.getdefaulttimeout()
        socket.setdefaulttimeout(DOWNLOAD_TIMEOUT_SECONDS)  # torch.hub has no timeout parameter
        try:
            torch.hub.download_url_to_file(url, str(path), hash_prefix=sha256_prefix)
        except OSError:
            if url != public_url or len(cached_paths := list(directory.glob(f"{prefix}+*"))) != 1:
                raise
            logger.warning("cannot download %s; using its earlier download, %s", url, cached_paths[0])
            return cached_paths[0]
        finally:
            socket.setdefaulttimeout(previous_timeout)
    return path
