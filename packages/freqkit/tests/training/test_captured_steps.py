"""Training with simulated graphs."""

from dataclasses import replace

import pytest
import torch

import toy_gan
from freqkit.errors import UserError
from freqkit.runtime import capture
from freqkit.runtime.devices import resolve_runtime
from freqkit.training.batching import divide_batch
from freqkit.training.trainer import Trainer
from simulated_graph import SimulatedGraph

BATCH = {"data": torch.linspace(0, 1, 4 * 3 * 8 * 8).view(4, 3, 8, 8)}


@pytest.fixture
def create_trainer(monkeypatch):
    monkeypatch.setattr(capture, "CudaGraph", SimulatedGraph)
    monkeypatch.setattr(toy_gan, "open_source", lambda name: None)
    monkeypatch.setattr(toy_gan, "Feed", lambda *arguments, **keywords: None)

    def create(captured):
        torch.manual_seed(0)
        runtime = replace(resolve_runtime("cpu", "fp32"), capture=captured)
        task = toy_gan.create_task(toy_gan.Config(), runtime.device)
        return Trainer(task, divide_batch(4, 2, 0, 1), runtime, seed=0)

    return create


def test_graph_validation_preserves_weights_buffers_and_optimizer_state(create_trainer):
    trainers = [create_trainer(captured) for captured in (True, False)]
    losses = [[trainer.step(step, BATCH) for step in range(4)] for trainer in trainers]
    torch.testing.assert_close(*losses, rtol=0, atol=0)
    torch.testing.assert_close(*(trainer.get_state() for trainer in trainers), rtol=0, atol=0)
    assert not torch.backends.cudnn.benchmark


def test_wrong_gradients_stop_the_run_before_any_update(create_trainer, monkeypatch):
    trainer, replay = create_trainer(captured=True), SimulatedGraph.replay
    monkeypatch.setattr(
        SimulatedGraph, "replay", lambda self, inputs: (replay(self, inputs) + replay(self, inputs)) / 2
    )
    expected = {name: x.clone() for name, x in trainer.get_state().items()}
    with pytest.raises(UserError, match="--compile false"):
        trainer.step(0, BATCH)
    torch.testing.assert_close(trainer.get_state(), expected, rtol=0, atol=0)
