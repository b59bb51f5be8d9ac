"""Inference on files: output names, batching, and writing the results."""

from typing import TYPE_CHECKING

from freqkit.lazy import export_lazily

if TYPE_CHECKING:
    from freqkit.inference.batch_inference import BatchInferenceRunner, InferenceInput
    from freqkit.inference.conversion import convert_files
    from freqkit.inference.equalizer import equalize_files
    from freqkit.inference.frame_sequences import require_frames_fit, save_frames
    from freqkit.inference.output_paths import (
        assign_input_names,
        assign_output_paths,
        resolve_output_directory,
        shorten_name,
    )
    from freqkit.inference.variant_names import get_variant_names
    from freqkit.inference.writing import FailureCollector, ImageWriter, finalize_image, write_image

export_lazily(__name__)
