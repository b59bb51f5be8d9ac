"""One stream of batches from all of a task's feeds."""

import os
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing

import torch
from torch import Tensor

from freqkit.data import Feed, batches
from freqkit.training.batching import BatchShard

MAX_DEFAULT_WORKER_COUNT = 8


def iterate_feed_batches(
    feeds: Mapping[str, Feed],
    shard: BatchShard,
    seed: int,
    start_step: int,
    device: torch.device,
    worker_count: int | None,
) -> Generator[dict[str, Tensor], None, None]:
    """Yield this rank's images and labels for each step from `start_step` on. None selects a default `worker_count`."""
    if worker_count is None:
        worker_count = _get_default_worker_count(device, len(feeds))
    with ExitStack() as stack:
        loader_kwargs = {
            "seed": seed,
            "batch_size": shard.global_batch_size,
            "start": start_step,
            "workers": worker_count,
        }
        streams = {
            name: stack.enter_context(
                closing(batches(feed, name=name, places=shard.indices, device=device, **loader_kwargs))
            )
            for name, feed in feeds.items()
        }
        while True:
            batch = {}
            for name, stream in streams.items():
                batch[name], batch[f"{name}_labels"] = next(stream)
            yield batch


def load_fixed_images(feed: Feed, count: int, name: str = "fixed") -> tuple[Tensor, Tensor]:
    """Return `count` crops of `feed` and their labels, on the CPU. They are equal on every rank and for every seed."""
    loader_kwargs = {"seed": 0, "batch_size": count, "start": 0, "workers": 0}
    with closing(batches(feed, name=name, places=range(count), device=torch.device("cpu"), **loader_kwargs)) as stream:
        return next(stream)


def _get_default_worker_count(device: torch.device, feed_count: int) -> int:
    """On a CPU the networks use every core, and take far longer than decoding."""
    if device.type == "cpu":
        return 0
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    loader_count = max(feed_count, 1) * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, min(MAX_DEFAULT_WORKER_COUNT, core_count // loader_count))
