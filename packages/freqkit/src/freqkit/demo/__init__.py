"""The browser playground that every task shares. Only `serve_page` imports Gradio."""

from typing import TYPE_CHECKING

from freqkit.lazy import export_lazily

if TYPE_CHECKING:
    from freqkit.demo.page import (
        FLOWERS,
        PAINTINGS,
        PHOTOS,
        SEED,
        Arguments,
        Checkbox,
        Choice,
        Control,
        ImageInput,
        Mask,
        Page,
        Slider,
        Tab,
        create_arguments,
    )
    from freqkit.demo.server import serve_page
    from freqkit.demo.workspace import Program

export_lazily(__name__)
