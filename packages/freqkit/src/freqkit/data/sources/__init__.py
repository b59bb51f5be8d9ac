"""One module for each data layout. `registry.LAYOUTS` lists the local ones."""

from typing import TYPE_CHECKING

from freqkit.lazy import export_lazily

if TYPE_CHECKING:
    from freqkit.data.sources.registry import open_source

export_lazily(__name__)
