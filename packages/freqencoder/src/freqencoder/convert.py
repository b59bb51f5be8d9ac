"""Import of generators from stylegan2-ada-pytorch and from rosinality's stylegan2-pytorch."""

from freqkit.models import read_third_party_checkpoint
from freqkit.stylegan2 import StyleGAN2, import_stylegan2


def convert(file: str) -> StyleGAN2:
    """Load the generator in the third-party checkpoint `file`, for `train --generator` or `train --init`."""
    return import_stylegan2(read_third_party_checkpoint(file), file)
