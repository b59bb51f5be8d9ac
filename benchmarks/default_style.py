"""The bundled style model on a 4K frame."""

from collections.abc import Iterator
from functools import partial

import torch
from torch.nn.functional import interpolate

from benchmarks.adain import load_example_pair
from benchmarks.harness import Case, PublishedTiming, Workload, create_lazy_workload, is_gpu
from benchmarks.models import assert_images_close, create_baseline_peers
from freq_styletransfer import load

FRAME_SIZE = 2160, 3840
TARGET_MILLISECONDS = 10  # 100 frames a second.


def create_cases(device: torch.device) -> Iterator[Case]:
    def create_workload(precision: str, compile: bool) -> Workload:
        model, (content, style) = load(device=device, precision=precision), load_example_pair(512, device)
        frame = interpolate(content, FRAME_SIZE, mode="bilinear").contiguous(memory_format=torch.channels_last)
        style_code = model.encode_style(style)
        return partial(model.optimize(compile).stylize, frame, style_code)

    if is_gpu(device):
        peers = create_baseline_peers(create_lazy_workload(partial(create_workload, "fp32", False)))
        for name, compile, target in (("", False, None), (", `.optimize()`", True, 1)):
            workload, limit = (
                create_lazy_workload(partial(create_workload, "auto", compile)),
                PublishedTiming(0, TARGET_MILLISECONDS, tuned=True),
            )
            yield Case(
                f"Bundled model, stylise{name}",
                "4K frame",
                workload,
                peers,
                target,
                assert_images_close,
                published=limit,
            )
