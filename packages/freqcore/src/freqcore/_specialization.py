"""The properties of a launch for which Triton compiles separate code."""

ALIGNMENT = 16  # Triton compiles a separate specialisation for integer arguments that are multiples of this.


def classify_size(height: int, width: int) -> tuple[bool, bool, bool]:
    """Return the part of a `variant` that depends on the spatial size: the alignments, and whether it is small."""
    return height % ALIGNMENT == 0, width % ALIGNMENT == 0, height > ALIGNMENT and width > ALIGNMENT
