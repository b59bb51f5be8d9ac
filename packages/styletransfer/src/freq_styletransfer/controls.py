"""The stylisation controls that all architectures share, and their compositing step."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from freq_styletransfer.masks import stack_masks
from freqcore import convert_to_grey


@dataclass
class ShotStatistics:
    """The content's statistics in one shot of a video, as moving averages. A model updates them with each frame.

    Attributes:
        rate: The newest frame's weight.
        values: By the index of the style. It is empty before the shot's first frame.
    """

    rate: float
    values: dict[int, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Controls:
    """The validated arguments of `Stylizer.stylize`, without the styles of weight 0.

    Attributes:
        codes: Each style's encoding.
        masks: Empty, or (H, W) in [0, 1] at any size for each style.
        shot: For the frames of a video.
    """

    codes: Sequence[Tensor]
    weights: Sequence[float]
    masks: Sequence[Tensor]
    alpha: float
    preserve_color: bool
    stroke_size: float | None
    structure: float
    shot: ShotStatistics | None = None

    def compute_coverage(self, height: int, width: int) -> Tensor | None:
        """Return the union of the masks as (1, height, width), or None without masks."""
        return stack_masks(self.masks, height, width).sum(0).clamp_(max=1) if self.masks else None

    def composite(self, content: Tensor, output: Tensor, coverage: Tensor | None) -> Tensor:
        """Restore the content's colours in `output` if requested, and its pixels outside `coverage`."""
        if self.preserve_color:
            luma_change = convert_to_grey(output - content)
            output = (content + luma_change).clamp_(0, 1)
        return output if coverage is None else content.lerp(output.to(content), coverage.to(content))
