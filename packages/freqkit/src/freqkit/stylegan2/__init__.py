"""StyleGAN2's generator and its importers."""

from typing import TYPE_CHECKING

from freqkit.lazy import export_lazily

if TYPE_CHECKING:
    from freqkit.stylegan2.generator import StyleGAN2, StyleGenerator, mix_styles, to_unit_range
    from freqkit.stylegan2.importers import import_stylegan2
    from freqkit.stylegan2.layers import (
        ACTIVATION_GAIN,
        EqualizedLinear,
        apply_activation,
        create_kernel,
        equalize_weight,
    )
    from freqkit.stylegan2.shape import GeneratorShape

export_lazily(__name__)
