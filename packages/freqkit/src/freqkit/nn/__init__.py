"""Layers and losses that several tasks share."""

from typing import TYPE_CHECKING

from freqkit.lazy import export_lazily

if TYPE_CHECKING:
    from freqkit.nn.adversarial import (
        compute_fake_loss,
        compute_logits_and_r1,
        compute_real_loss,
        conv_with_minibatch_std,
    )
    from freqkit.nn.convolution import (
        Conv2d,
        average_shifted_kernels,
        conv2d,
        convert_to_channels_last,
        upsample_conv,
    )
    from freqkit.nn.drifting import compute_drifting_loss, compute_views
    from freqkit.nn.feature_networks import WhitenedFeatures
    from freqkit.nn.fir import fir_blur, fir_downsample, fir_upsample
    from freqkit.nn.frequency import apply_frequency_variant, create_frequency_loss
    from freqkit.nn.initialization import initialize_offset_encoder
    from freqkit.nn.normalization import SQRT_HALF, GroupNorm, group_norm
    from freqkit.nn.precision import get_compute_dtype
    from freqkit.nn.resampling import compute_padded_mean, downsample, upsample
    from freqkit.nn.weight_cache import WeightCache, transform_weight, use_weight_cache
    from freqkit.nn.winograd import FrozenConv2d, WinogradConvolution, is_winograd_faster

export_lazily(__name__)
