"""The check of a graph's first replay, and the lifetime of graphs."""

import gc
import weakref
from dataclasses import replace

import pytest
import torch

from freqkit.errors import UserError
from freqkit.models import base as models
from freqkit.runtime import capture
from freqkit.runtime.capture import CapturedFunction
from freqkit.runtime.devices import resolve_runtime, wrap_out_of_memory_errors
from simulated_graph import SimulatedGraph
from toy_gan import LATENT_SIZE, Generator, GeneratorConfig


@pytest.fixture(autouse=True)
def simulate_graphs(monkeypatch):
    monkeypatch.setattr(capture, "CudaGraph", SimulatedGraph)
    monkeypatch.setattr(models, "resolve_runtime", lambda *_: replace(resolve_runtime("cpu", "fp32"), capture=True))


def create_accumulator():
    total = torch.zeros(4)
    return total, lambda x: total.add_(x + torch.rand(4)) * 2


@pytest.mark.parametrize("warm_up_calls", [0, 2])
def test_validation_changes_no_output_state_or_random_stream(warm_up_calls):
    results = []
    for captured in (False, True):
        torch.manual_seed(0)
        total, function = create_accumulator()
        function = CapturedFunction(function, [total], warm_up_calls) if captured else function
        results.append([*(function(x=torch.full((4,), step)) for step in range(5)), total, torch.get_rng_state()])
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda output, total: output * 1.05, "output differs"),
        (lambda output, total: output * torch.nan, "output differs"),
        (lambda output, total: (total.zero_(), output)[1], "state change differs"),
    ],
)
def test_a_mismatching_replay_is_rejected_and_rolled_back(monkeypatch, fault, message):
    total, function = create_accumulator()
    replay = SimulatedGraph.replay
    monkeypatch.setattr(SimulatedGraph, "replay", lambda self, inputs: fault(replay(self, inputs), total))
    with pytest.raises(UserError, match=f"{message}.*--compile false"):
        CapturedFunction(function, [total], warm_up_calls=0)(x=torch.ones(4))
    assert not total.any()


def test_nondeterminism_of_eager_calls_is_tolerated():
    generator = torch.Generator().manual_seed(0)
    function = CapturedFunction(lambda x: x + 0.05 * torch.randn(1000, generator=generator), warm_up_calls=0)
    assert function(x=torch.ones(1000)).mean() == pytest.approx(1, abs=0.01)


def test_a_failed_capture_names_the_flag(monkeypatch):
    def raise_capture_error(*arguments):
        raise RuntimeError("operation not permitted when stream is capturing\nSearch for the error code")

    monkeypatch.setattr(SimulatedGraph, "__init__", raise_capture_error)
    with pytest.raises(UserError, match=r"stream is capturing\): run with --compile false"):
        CapturedFunction(lambda x: x, warm_up_calls=0)(x=torch.ones(1))


def clone_state(module):
    return {name: x.clone() for name, x in module.state_dict().items()}


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.double().float(),
        lambda model: model.layers[0].double().float(),
        lambda model: model.load_state_dict(clone_state(model), assign=True),
        lambda model: model.layers[2].load_state_dict(clone_state(model.layers[2]), assign=True),
        lambda model: model.layers.__setitem__(0, torch.nn.Linear(LATENT_SIZE, 128)),
        lambda model: model.train(),
    ],
)
def test_graphs_are_invalidated_when_a_weight_is_reallocated(change):
    model = Generator(GeneratorConfig()).eval()
    graph = model.derived("graph", object)
    original_storage = [x.untyped_storage() for x in model.state_dict().values()]  # Keeps the addresses in use.
    model.load_state_dict(clone_state(model))
    assert model.derived("graph", object) is graph
    change(model)
    assert model.derived("graph", object) is not graph
    del original_storage


def test_graphs_are_freed_without_the_collector_after_running_out_of_memory(monkeypatch):
    graphs = weakref.WeakSet()

    class Graph(SimulatedGraph):
        def __init__(self, function, inputs, device):  # Like a real graph, it does not keep the function.
            self.output = function(**inputs)
            graphs.add(self)

        def replay(self, inputs):
            return self.output

    def run_out_of_memory():
        model = Generator(GeneratorConfig()).eval()
        for _ in range(capture.WARM_UP_CALLS + 1):
            model.infer(model.forward, z=torch.ones(2, LATENT_SIZE))
        assert len(graphs) == 1
        raise torch.OutOfMemoryError

    monkeypatch.setattr(capture, "CudaGraph", Graph)
    gc.disable()
    try:
        with pytest.raises(UserError) as error, wrap_out_of_memory_errors("use less"):
            run_out_of_memory()
        assert error.tb is not None
        assert not graphs
    finally:
        gc.enable()
