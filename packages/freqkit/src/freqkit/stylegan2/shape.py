"""The generator's shape. This module imports no torch."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class GeneratorShape:
    """The architecture of a style-based generator.

    Args:
        widths: The channel count at 4 px, and at each higher power of two.
        z_width: The length of z.
        w_width: The length of w.
        mapping_layers: The number of layers of the mapping network.
        mapping_rate: The factor on the mapping network's learning rate.
        clamp: The limit on the magnitude of activations, or None.
    """

    widths: tuple[int, ...]
    z_width: int = 512
    w_width: int = 512
    mapping_layers: int = 8
    mapping_rate: float = 0.01
    clamp: float | None = None

    @property
    def size(self) -> int:
        """The side length of the images."""
        return 2 << len(self.widths)

    @property
    def style_count(self) -> int:
        """The number of rows of a latent in W+."""
        return 2 * len(self.widths)
