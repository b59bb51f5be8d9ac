"""Temporal stability for the frames of a video: cut detection, denoising of the input, and per-shot statistics."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from freq_styletransfer.controls import Controls, ShotStatistics
from freqkit.images import attach_alpha, split_alpha, to_images, to_rgb

# The newest frame's weight in the statistics, and in the pixels where nothing moves.
STATISTICS_RATE = 0.1
STATIC_PIXEL_RATE = 1 / 20
# In levels of 255: where the denoiser starts to follow the frame, and where it follows it fully. The first is for the
# mean absolute difference in 4x4 cells, which shows motion; the second for the mean in 8x8 cells, which shows a fade.
MOTION_THRESHOLDS = 5.0, 9.0
FADE_THRESHOLDS = 2.0, 5.0
# No denoised pixel differs from its frame by more levels than this.
MAX_DEVIATION = 12.0

THUMBNAIL_SIZE = 24
MAX_THUMBNAIL_SHIFT = 8
# A cut leaves an error, after the best shift, above both this many levels and this fraction of the frames' contrast.
MIN_CUT_ERROR = 10.0
MIN_RELATIVE_CUT_ERROR = 0.55


def render_frames(
    render: Callable[[Tensor, Controls], Tensor], parameter: Tensor, frames: Iterable[Image.Image], controls: Controls
) -> Iterator[Image.Image]:
    """Yield the result of each frame, as in `Stylizer.stylize_frames`. `parameter` has the model's device and dtype."""
    previous_size, previous_thumbnail = None, None
    for frame in frames:
        image, alpha = split_alpha(to_rgb(frame, keep_alpha=True))
        content = torch.from_numpy(np.array(image))[None].to(parameter.device).permute(0, 3, 1, 2).float().div_(255)
        thumbnail = create_thumbnail(image)
        if previous_thumbnail is None or image.size != previous_size or is_cut(previous_thumbnail, thumbnail):
            controls, denoised = replace(controls, shot=ShotStatistics(STATISTICS_RATE)), content
            coverage = controls.compute_coverage(image.height, image.width)
        else:
            denoised = denoise_frame(denoised, content)
        previous_size, previous_thumbnail = image.size, thumbnail
        output = render(denoised.to(parameter), controls)
        if controls.alpha < 1 or coverage is not None:
            # Where the content stays visible, restore the original frame, with its noise.
            output = output + (content - denoised) * (1 - controls.alpha * (1 if coverage is None else coverage))
        yield attach_alpha(to_images(output)[0], alpha)


def denoise_frame(previous: Tensor, frame: Tensor) -> Tensor:
    """Return the next state of a recursive filter that follows `frame` slowly, except where it moves.

    Both are (1, 3, H, W) in [0, 1]. A network amplifies sensor noise, which would otherwise show as flicker.
    """
    difference = previous - frame
    motion = _pool_cells(difference.abs(), 4).mean(1, keepdim=True)
    fade = _pool_cells(difference, 8).abs().mean(1, keepdim=True)
    fade = F.interpolate(fade, motion.shape[2:])
    rate = torch.maximum(_compute_ramp(motion, *MOTION_THRESHOLDS), _compute_ramp(fade, *FADE_THRESHOLDS))
    # The dilation includes the cells that a moving edge only touches.
    retention = (1 - F.max_pool2d(rate, 3, 1, 1)) * (1 - STATIC_PIXEL_RATE)
    retention = F.interpolate(retention, frame.shape[2:], mode="bilinear")
    return difference.clamp_(-MAX_DEVIATION / 255, MAX_DEVIATION / 255).mul_(retention).add_(frame).clamp_(0, 1)


def create_thumbnail(image: Image.Image) -> Tensor:
    """Return the RGB `image` as (3, THUMBNAIL_SIZE, THUMBNAIL_SIZE), in levels of 255."""
    thumbnail = image.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BILINEAR, reducing_gap=3)
    return torch.from_numpy(np.array(thumbnail)).permute(2, 0, 1).float()


def is_cut(previous: Tensor, current: Tensor) -> bool:
    """Return whether no shift aligns two thumbnails. A pan of up to a third of the frame is therefore not a cut."""
    padded = F.pad(previous, (MAX_THUMBNAIL_SHIFT,) * 4, value=torch.nan)
    shifted = padded.unfold(1, THUMBNAIL_SIZE, 1).unfold(2, THUMBNAIL_SIZE, 1)
    error = (shifted - current[:, None, None]).abs_().nanmean((0, 3, 4)).min()
    pair = torch.stack([previous, current])
    contrast = (pair - pair.mean((2, 3), keepdim=True)).abs().mean()
    return float(error) > max(MIN_CUT_ERROR, MIN_RELATIVE_CUT_ERROR * float(contrast))


def _pool_cells(x: Tensor, cell_size: int) -> Tensor:
    """Average cells of about `cell_size`. Smaller cells at the edges would mistake noise for motion."""
    return F.adaptive_avg_pool2d(x, (max(x.shape[2] // cell_size, 1), max(x.shape[3] // cell_size, 1)))


def _compute_ramp(x: Tensor, start_level: float, end_level: float) -> Tensor:
    return ((255 * x - start_level) / (end_level - start_level)).clamp_(0, 1)
