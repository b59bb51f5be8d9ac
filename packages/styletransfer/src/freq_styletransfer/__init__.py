"""Style transfer that preserves the structure of the content image."""

from typing import TYPE_CHECKING

from freq_styletransfer.config import PRESETS, Config
from freqkit.lazy import export_lazily

if TYPE_CHECKING:
    from freq_styletransfer.bands.model import BandStyle
    from freq_styletransfer.models import AdaIN, StyTr2, load
    from freq_styletransfer.train import train

export_lazily(__name__)
