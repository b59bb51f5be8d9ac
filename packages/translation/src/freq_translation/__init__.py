"""Image-to-image translation that preserves the structure of the image."""

from typing import TYPE_CHECKING

from freq_translation.config import PRESETS, Config
from freqkit.lazy import export_lazily

if TYPE_CHECKING:
    from freq_translation.train import train
    from freq_translation.translate import StarGAN

export_lazily(__name__)
