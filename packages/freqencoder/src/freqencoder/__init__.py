"""Images that preserve the content of a reference image and vary its style."""

from typing import TYPE_CHECKING

from freqencoder.config import PRESETS, Config
from freqkit.lazy import export_lazily

if TYPE_CHECKING:
    from freqencoder.generate import GuidedGenerator
    from freqencoder.train import train

export_lazily(__name__)
