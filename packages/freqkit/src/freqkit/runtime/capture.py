"""Replays a function as a CUDA graph, one launch instead of hundreds, after checking the graph against the function."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import NamedTuple
from weakref import WeakMethod

import torch
from torch import Tensor

from freqkit.errors import UserError, get_first_line
from freqkit.runtime.cuda_graphs import CudaGraph

WARM_UP_CALLS = 2
MAX_GRAPH_COUNT = 8
# A replay may differ from the eager call by this relative L2 error, plus a multiple of the difference between two eager
# calls: kernels that accumulate with atomics are not repeatable.
TOLERANCE, NOISE_FACTOR = 1e-2, 4
FALLBACK_ADVICE = "run with --compile false, or call optimize(False)"

# Graphs share their working memory, so only one may run at a time.
_lock = threading.Lock()


class CapturedFunction:
    """Replays `function`, which maps named tensors to one tensor, as a graph if they are on a CUDA device.

    Every call has the function's side effects exactly once. The function must not read a tensor's value on the host,
    and its Python code no longer runs once a shape has been captured.

    Args:
        function: A bound method is held weakly, so that its object can own this one and still be freed at once.
        state: Every tensor that `function` changes in place.
        warm_up_calls: Calls of one shape that run uncaptured, in case the shape does not recur.
    """

    def __init__(
        self, function: Callable[..., Tensor], state: Sequence[Tensor] = (), warm_up_calls: int = WARM_UP_CALLS
    ) -> None:
        self._get_function = WeakMethod(function) if isinstance(function, MethodType) else lambda: function
        self._state, self._warm_up_calls = [x.detach() for x in state], warm_up_calls
        self._call_counts: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, CudaGraph] = {}

    def __call__(self, **inputs: Tensor) -> Tensor:
        function, device = self._get_function(), next(iter(inputs.values())).device
        assert function is not None
        if not CudaGraph.supports(device):
            return function(**inputs)
        layouts = ((name, x.shape, x.stride(), x.dtype) for name, x in inputs.items())
        key = (device, torch.is_inference_mode_enabled(), *layouts)
        with _lock:
            if key in self._graphs:
                return self._graphs[key].replay(inputs)
            if len(self._graphs) < MAX_GRAPH_COUNT:
                self._call_counts[key] += 1
                if self._call_counts[key] > self._warm_up_calls:
                    self._graphs[key], output = _capture_and_check(function, inputs, self._state, device)
                    return output
            return CudaGraph.run_uncaptured(function, inputs, device)


class _CallEffect(NamedTuple):
    """A call's output and its change to the state, as vectors on the CPU."""

    output: Tensor
    state_change: Tensor


class _Snapshot:
    """The values of `state` and of the device's random generator. They are stored on the CPU to save device memory."""

    def __init__(self, state: Sequence[Tensor], device: torch.device) -> None:
        self._state = state
        self._values = [x.to("cpu", copy=True) for x in state]
        is_cuda = device.type == "cuda"
        self._generator = torch.cuda.default_generators[device.index] if is_cuda else torch.default_generator
        self._generator_state = self._generator.get_state()

    def restore(self) -> None:
        self._generator.set_state(self._generator_state)
        for x, value in zip(self._state, self._values, strict=True):
            x.copy_(value)

    def get_effect(self, output: Tensor) -> _CallEffect:
        changes = [
            _flatten_to_cpu(x) - _flatten_to_cpu(value) for x, value in zip(self._state, self._values, strict=True)
        ]
        return _CallEffect(_flatten_to_cpu(output), torch.cat([torch.zeros(0), *changes]))


def _capture_and_check(
    function: Callable[..., Tensor], inputs: dict[str, Tensor], state: Sequence[Tensor], device: torch.device
) -> tuple[CudaGraph, Tensor]:
    """Return the graph and its first output. Only that replay's side effects remain, or none after an error."""
    snapshot, eager_effects = _Snapshot(state, device), []
    try:
        for _ in range(2):
            eager_effects.append(snapshot.get_effect(CudaGraph.run_uncaptured(function, inputs, device)))
            snapshot.restore()
        try:
            graph = CudaGraph(function, inputs, device)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise UserError(f"CUDA graph capture failed ({get_first_line(error)}): {FALLBACK_ADVICE}") from error
        snapshot.restore()
        output = graph.replay(inputs)
        effects = zip(_CallEffect._fields, snapshot.get_effect(output), *eager_effects, strict=True)
        for name, actual, repeated, expected in effects:
            difference, noise = _compute_relative_error(actual, expected), _compute_relative_error(repeated, expected)
            if difference > TOLERANCE + NOISE_FACTOR * noise:
                name = name.replace("_", " ")
                raise UserError(
                    f"a CUDA graph's {name} differs from the eager one by {difference:.1e}: {FALLBACK_ADVICE}"
                )
    except BaseException:
        snapshot.restore()
        raise
    return graph, output


def _flatten_to_cpu(x: Tensor) -> Tensor:
    """Non-finite values become large finite ones, so they count as a difference only where one side has them."""
    return x.detach().to("cpu", torch.float32).flatten().nan_to_num(1e12, 1e12, -1e12)


def _compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm().clamp_min(1e-12))
