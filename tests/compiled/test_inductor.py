"""Training and inference under Inductor, on the GPU if there is one. Tracing alone misses code generation faults."""

import pytest
import torch

from cwdiffusion import ContourDiffusion
from freq_inversion import SEARCHES, Inverter
from freq_styletransfer import load
from freq_translation import StarGAN
from freqencoder import GuidedGenerator
from runs import read_losses
from smoke_training import run_smoke_training, write_training_inputs

IMAGES = torch.rand(2, 3, 40, 56, generator=torch.Generator().manual_seed(0))
# How to load each trainer's run, and its inference command.
TASKS = {
    "bands": (load, lambda model: model.stylize(IMAGES, IMAGES[0], 0.8)),
    "adain": (load, lambda model: model.stylize(IMAGES, IMAGES[0], 0.8)),
    "stytr2": (load, lambda model: model.stylize(IMAGES, IMAGES[0])),
    "translation": (StarGAN.from_pretrained, lambda model: model.translate(IMAGES, "b")),
    "inversion": (Inverter.from_pretrained, lambda model: model.draw(model.invert(IMAGES[0], SEARCHES["smoke"]))),
    "freqencoder": (GuidedGenerator.from_pretrained, lambda model: model.generate(IMAGES)),
    "diffusion": (ContourDiffusion.from_pretrained, lambda model: model.sample(2)),
}


@pytest.fixture
def train(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.compiler.reset()
    write_training_inputs(tmp_path)

    def run_training(compile):
        run_smoke_training(task, "--precision", "fp32", "--compile", compile, "--out", compile)
        return tmp_path / compile

    return run_training


@pytest.mark.parametrize("task", TASKS)
def test_compiled_training_gives_the_eager_losses(train):
    for eager, compiled in zip(read_losses(train("false")), read_losses(train("true")), strict=True):
        assert compiled == pytest.approx(eager, rel=1e-3 if eager["step"] == 1 else 0.05, abs=1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_compiled_inference_gives_the_eager_image(train, task):
    load_model, run_inference = TASKS[task]
    model = load_model(train("false"), precision="fp32")
    eager = run_inference(model)
    assert eager.std() > 0
    model.optimize()
    for _ in range(4):  # On CUDA, the last calls are replays.
        assert (run_inference(model) - eager).norm() < 0.01 * (eager - eager.mean()).norm()
