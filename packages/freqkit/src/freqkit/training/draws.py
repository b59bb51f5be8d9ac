"""Random inputs that depend on the seed, the step, their name and the sample's index in the global batch alone."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from freqkit.runtime import derive_seed

# Maps a sample count and a generator to a tensor with one row for each sample, on the generator's device.
Draw = Callable[[int, torch.Generator], Tensor]


def normal(*shape: int) -> Draw:
    """Return a draw of standard normal values, `(B, *shape)`.

    Example:
        >>> normal(3)(2, torch.Generator()).shape
        torch.Size([2, 3])
    """
    return lambda count, generator: torch.randn(count, *shape, generator=generator, device=generator.device)


def channels_last_normal(channels: int, height: int, width: int) -> Draw:
    """Return a draw of standard normal values, `(B, channels, height, width)` in channels-last layout."""
    return lambda count, generator: normal(height, width, channels)(count, generator).permute(0, 3, 1, 2)


def uniform(*shape: int) -> Draw:
    """Return a draw of values that are uniform in [0, 1), `(B, *shape)`."""
    return lambda count, generator: torch.rand(count, *shape, generator=generator, device=generator.device)


def integers(stop: int) -> Draw:
    """Return a draw of integers that are uniform in [0, `stop`), `(B,)`."""
    return lambda count, generator: torch.randint(stop, (count,), generator=generator, device=generator.device)


def generate_draws(draws: Mapping[str, Draw], count: int, device: torch.device, *keys: int | str) -> dict[str, Tensor]:
    """Return `count` samples of each of `draws`, seeded by `keys` and the draw's name.

    Every rank generates the whole batch and slices its shard, which is cheaper than synchronizing a generator.
    """
    return {
        name: draw(count, torch.Generator(device).manual_seed(derive_seed(*keys, name))) for name, draw in draws.items()
    }


def seed_global_generator(device: torch.device, *keys: int | str) -> None:
    """Seed the default generators of the CPU and of `device`, which layers such as dropout use, from `keys`."""
    seed = derive_seed(*keys)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def preserve_generators(device: torch.device) -> Iterator[None]:
    """Restore the generators that `seed_global_generator` seeds."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        yield
