"""The resized images of a small source, stored and cropped on the device."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from freqkit.data.crops import MAX_CACHED_BYTES, DecodedBatch, Pixels, compute_crop_corners
from freqkit.data.labels import IntegerArray
from freqkit.data.sampling import SamplingSchedule
from freqkit.errors import UserError


@dataclass(frozen=True)
class DeviceImageCache:
    """Images of any shape, concatenated in `pixels`, (pixel count, 3). The arrays have one row per image."""

    pixels: Tensor
    offsets: IntegerArray
    shapes: IntegerArray
    labels: IntegerArray
    is_decodable: NDArray[np.bool_]

    @classmethod
    def from_chunks(cls, chunks: Iterable[DecodedBatch], labels: IntegerArray, device: torch.device) -> Self | None:
        """Copy the images to `device`. Return None if they exceed the memory budget."""
        images: list[Pixels] = []
        is_decodable, free_bytes = np.full(len(labels), True), _get_memory_budget(device)
        for chunk in chunks:
            images += chunk.pixels
            is_decodable[np.array([index for index, _ in chunk.decode_errors], np.int64)] = False
            if (free_bytes := free_bytes - sum(image.nbytes for image in chunk.pixels)) < 0:
                return None
        shapes = np.zeros((len(labels), 2), np.int64)
        shapes[is_decodable] = [image.shape[:2] for image in images]
        areas = shapes.prod(1)
        pixels = torch.from_numpy(np.concatenate([image.reshape(-1, 3) for image in images])).to(device)
        return cls(pixels, areas.cumsum() - areas, shapes, labels, is_decodable)

    def get_crops(self, schedule: SamplingSchedule, step: int, size: int) -> tuple[Tensor, Tensor]:
        """Return the (B, size, size, 3) crops and the labels of `step`, equal to those that the workers produce."""
        indices = np.array(schedule.get_indices(step, len(self.is_decodable)))
        for row in np.flatnonzero(~self.is_decodable[indices]):
            candidates = schedule.iterate_replacements(step, schedule.batch_positions[row], len(self.is_decodable))
            if (replacement := next((index for index in candidates if self.is_decodable[index]), None)) is None:
                raise UserError("almost all images of one label are broken: no replacement image can be decoded")
            indices[row] = replacement
        top, left = compute_crop_corners(self.shapes[indices], size, schedule.get_crop_draws(step)).T
        widths = self.shapes[indices, 1]
        table = np.stack([self.offsets[indices] + top * widths + left, widths, self.labels[indices]])
        first_pixel, width, labels = copy_to_device(table, self.pixels.device)
        crop_offsets = torch.arange(size, device=self.pixels.device)
        return self.pixels[
            first_pixel[:, None, None] + width[:, None, None] * crop_offsets[:, None] + crop_offsets
        ], labels


def copy_to_device(array: NDArray[np.generic], device: torch.device) -> Tensor:
    """Copy `array` to `device` without synchronising a CUDA stream."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _get_memory_budget(device: torch.device) -> int:
    """Return twice the estimate for square images, limited to half of the free CUDA memory."""
    return (
        min(2 * MAX_CACHED_BYTES, torch.cuda.mem_get_info(device)[0] // 2)
        if device.type == "cuda"
        else 2 * MAX_CACHED_BYTES
    )
