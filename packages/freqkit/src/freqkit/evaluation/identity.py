"""The protocol entries that identify a result's model and images."""

import hashlib
import zlib
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from freqkit.models import Model

NO_INPUTS = "the samples have no inputs"
"""The protocol's `split` for an unconditional generator."""


def describe_model(model: "Model") -> dict[str, str]:
    """Return the protocol entries for `model`: its weights' fingerprint, and its device and precision."""
    return {"model": f"{model.architecture}, fingerprint {model.fingerprint()}", "runtime": str(model.runtime)}


def describe_resize(size: int) -> str:
    """Return the protocol entry for images that were resized and centre-cropped to `size`."""
    return f"centre square at {size} px, bicubic"


def compute_checksums(images: Tensor) -> Tensor:
    """Return the CRC-32 of each image of a `(B, 3, H, W)` batch in [0, 1], rounded to 8 bits."""
    quantized_images = (image.detach().float().clamp(0, 1).mul(255).round().to("cpu", torch.uint8) for image in images)
    return torch.tensor([zlib.crc32(image.contiguous().numpy().data) for image in quantized_images])


def combine_checksums(checksums: Tensor) -> str:
    """Return 16 hex digits that depend on all `checksums` and their order."""
    return hashlib.sha256(checksums.numpy().tobytes()).hexdigest()[:16]
