"""How a metric is named and displayed."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Metric:
    """A metric's key, title and direction. A task declares its own per-sample values with the same class.

    Example:
        >>> Metric("lpips", "LPIPS").with_backbone("vgg").label
        'LPIPS (vgg)'
    """

    name: str
    title: str
    higher_is_better: bool = False
    backbone: str = ""
    """The network that computed the score; empty for the metric's standard network."""

    @property
    def label(self) -> str:
        return f"{self.title} ({self.backbone})" if self.backbone else self.title

    @property
    def arrow(self) -> str:
        return "↑" if self.higher_is_better else "↓"

    def with_backbone(self, backbone: str) -> "Metric":
        return replace(self, backbone=backbone)
