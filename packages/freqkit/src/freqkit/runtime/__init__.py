"""Device, precision, compilation, CUDA graphs, seeds and the distributed context."""

from typing import TYPE_CHECKING

from freqkit.lazy import export_lazily

if TYPE_CHECKING:
    from freqkit.runtime.backend_flags import disable_tf32, enable_cudnn_benchmark
    from freqkit.runtime.capture import WARM_UP_CALLS, CapturedFunction
    from freqkit.runtime.compilation import compile_function
    from freqkit.runtime.devices import (
        MIN_CAPTURE_REPEATS,
        Runtime,
        resolve_process_device,
        resolve_runtime,
        wrap_out_of_memory_errors,
    )
    from freqkit.runtime.distributed import (
        DistributedContext,
        get_distributed_context,
        get_rank_shard,
        initialize_distributed,
        is_main_process,
        record_failure,
    )
    from freqkit.runtime.isolation import SkipWeightInitialization, trim_heap_for_new_shapes, use_plain_no_grad
    from freqkit.runtime.launcher import get_launcher_overrides
    from freqkit.runtime.noise import create_sample_keys, sample_gaussian
    from freqkit.runtime.seeds import derive_seed, resolve_seed
    from freqkit.runtime.tensor_checks import require_finite, require_unit_range
    from freqkit.runtime.torch_private import (
        ConversionAwareModule,
        add_tensors,
        copy_tensors,
        get_storage_signature,
        is_functorch_active,
        lerp_tensors,
    )

export_lazily(__name__)
