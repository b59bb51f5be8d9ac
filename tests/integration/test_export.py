"""`export`, against each model's own inference call. It needs ONNX Runtime, which has no wheel for Python 3.15."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import freq_styletransfer
from cwdiffusion import ContourDiffusion
from cwdiffusion.networks.layers import stochastic_pool
from freq_inversion import Inverter
from freq_translation import StarGAN
from freqcore import gaussian_split
from freqencoder import GuidedGenerator
from freqkit.errors import UserError
from freqkit.filesystem import read_mark
from freqkit.images import to_tensor
from freqkit.models import ExportGraph, GraphInput, export_to_onnx
from freqkit.runtime import create_sample_keys, sample_gaussian
from inference_calls import get_model_directory
from runs import create_image
from task_table import TASKS
from toy_gan import Generator, GeneratorConfig

ROOT = Path(__file__).parents[2]
KEYS = create_sample_keys(0, range(3), torch.device("cpu"))


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Return a function that exports an architecture's tiny model, and returns a function that runs the file."""
    monkeypatch.chdir(tmp_path)

    def export_model(task_name, architecture, *flags):
        TASKS[task_name].main(["export", "--model", get_model_directory(architecture), "--out", "model.onnx", *flags])
        session = onnxruntime.InferenceSession("model.onnx")
        return lambda **inputs: list(
            map(torch.from_numpy, session.run(None, {k: x.numpy() for k, x in inputs.items()}))
        )

    return export_model


def create_batch(width, height):
    return torch.stack([to_tensor(create_image(width, height, seed)) for seed in range(3)])


def load_model(model_class):
    return model_class.from_pretrained(get_model_directory(model_class.architecture), device="cpu", precision="fp32")


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)


def test_bundled_style_model_runs_the_example_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("docs").symlink_to(ROOT / "docs")
    TASKS["styletransfer"].main(["export", "--out", "style.onnx"])
    variables = {}
    exec(re.search(r"```python\n(.*?)```", Path("docs/export.md").read_text(), re.DOTALL)[1], variables)
    content, style = map(torch.from_numpy, variables["inputs"].values())
    expected = freq_styletransfer.load(device="cpu", precision="fp32").stylize(content, style)
    assert_close(torch.from_numpy(variables["stylized"]), expected)
    assert np.asarray(Image.open("stylized.png")).std() > 10


def test_translation(export):
    run_file, model, images = export("translation", "StarGAN2"), load_model(StarGAN), create_batch(64, 32)
    z = sample_gaussian(KEYS[:1], model.config.latent).repeat(3, 1)
    (actual,) = run_file(images=images, domains=torch.ones(3, dtype=torch.int64), z=z)
    assert_close(actual, model.translate(images, model.config.domains[1], size=32))


def test_guided_generation(export):
    run_file, model = export("freqencoder", "GuidedGenerator"), load_model(GuidedGenerator)
    references, z = create_batch(model.size, model.size), sample_gaussian(KEYS, model.config.generator.z_width)
    (actual,) = run_file(references=references, z=z, truncation=torch.tensor([0.7]))
    assert_close(actual, model.guided(references, KEYS, 0.7))


def test_diffusion_with_the_layers_of_the_small_preset(export):
    switches = {"packed_directions": False, "noise_schedule": "linear", "position_bias": True}
    torch.manual_seed(0)
    model = ContourDiffusion(replace(load_model(ContourDiffusion).config, labels=("a", "b"), **switches))
    for parameter in model.parameters():  # New output layers are zero.
        parameter.detach().add_(torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0)), alpha=0.03)
    model.save_pretrained("model")
    run_file, model.precision = export("cwdiffusion", "ContourDiffusion", "--model", "model"), "fp32"
    x, z, noise = model._sample_noise(KEYS)
    inputs = {"noise": torch.cat([x[None], noise]).transpose(0, 1), "z": z.transpose(0, 1)}
    (actual,) = run_file(**inputs, labels=torch.tensor([0, 1, 0]))
    assert_close(actual, model.sample(3, seed=0))


def test_inversion_and_the_rules_for_output_files(export, run_expecting_error):
    run_file, model = export("inversion", "Inverter"), load_model(Inverter)
    images = create_batch(model.size, model.size)
    latents, rendered = run_file(images=images)
    assert_close(latents, model(images).detach())
    assert_close(rendered, model.generator.synthesize(latents))

    content = Path("model.onnx").read_bytes()
    assert str(ROOT).encode() not in content and sys.prefix.encode() not in content
    assert read_mark("model.onnx").command == "freq-inversion export" and not read_mark("model.onnx").is_modified
    assert "freqkit_mark" in onnxruntime.InferenceSession(content).get_modelmeta().custom_metadata_map["mark"]
    assert "from other inputs (render)" in run_expecting_error(export, "inversion", "Inverter", "--render")
    assert "must end in .onnx" in run_expecting_error(export, "inversion", "Inverter", "--out", "model.pt")
    assert Path("model.onnx").read_bytes() == content


def test_a_small_epsilon_is_kept():
    """Stochastic pooling of a channel without positive values is 0 / 0 without it."""
    inputs = {"x": GraphInput(("batch", 2, 4, 4))}
    graph = ExportGraph(Generator(GeneratorConfig()), lambda x: {"y": stochastic_pool(-x, training=False)}, inputs)
    assert export_to_onnx(graph)[1] < 1e-5


def test_blur_is_exported_with_free_sides():
    """Its reflection takes a remainder by the side length, and translation's band bypass uses it."""
    inputs = {"x": GraphInput(("batch", 3, "height", "width"))}
    graph = ExportGraph(Generator(GeneratorConfig()), lambda x: {"y": gaussian_split(x)[1]}, inputs, side_multiple=4)
    assert export_to_onnx(graph)[1] < 1e-5


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + float(torch.compiler.is_exporting()) / 100, r"differs from the model by 1\.0e-02"),
        (lambda x: x / len(x), "cannot export ToyGenerator"),
    ],
    ids=["another result", "fixed batch size"],
)
def test_a_wrong_graph_is_refused(function, message):
    graph = ExportGraph(Generator(GeneratorConfig()), lambda x: {"y": function(x)}, {"x": GraphInput(("batch", 2))})
    with pytest.raises(UserError, match=message):
        export_to_onnx(graph)


@pytest.mark.parametrize("task_name", ["translation", "freqencoder", "inversion", "cwdiffusion"])
def test_bundled_flower_model_agrees_with_eager_execution(task_name, tmp_path, capsys):
    TASKS[task_name].main(["export", "--out", tmp_path / "model.onnx"])
    assert float(re.search(r"by at most (\S+)", capsys.readouterr().err)[1]) < 1e-3
