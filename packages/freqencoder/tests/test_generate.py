import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from freqencoder import GuidedGenerator
from freqkit.images import to_tensor
from freqkit.stylegan2 import StyleGAN2
from runs import assert_same_images, create_image, read_files, write_mixed_modes


@pytest.fixture
def model(trained_run):
    return GuidedGenerator.from_pretrained(trained_run, device="cpu", precision="fp32")


def test_reference_sets_coarse_styles_and_seed_sets_fine_styles(model):
    recorded_ws, references = [], torch.rand(2, 3, 30, 40)
    model.generator.register_forward_pre_hook(lambda _, inputs: recorded_ws.append(inputs[0]))
    assert model.generate(references, 3).shape == (2, 3, 3, 16, 16)
    coarse, fine = torch.cat(recorded_ws).unflatten(0, (3, 2)).transpose(0, 1).split(3, 2)
    torch.testing.assert_close((coarse, fine), (coarse[:, :1].expand_as(coarse), fine[:1].expand_as(fine)))
    assert (coarse[0] != coarse[1]).any() and (fine[:, 0] != fine[:, 1]).any()
    assert model.generate(references[0], 3, truncation=0).std(0).max() < 1e-5
    assert not torch.equal(model.generate(references[0], seed=1), model.generate(references[0]))


def test_exported_model_matches_eager(model):
    inputs = torch.rand(2, 3, 16, 16), torch.randn(2, 8)
    torch.testing.assert_close(torch.export.export(model, inputs).module()(*inputs), model(*inputs), atol=1e-4, rtol=0)


def test_generator_loads_without_the_encoder(trained_run, model):
    generator = StyleGAN2.from_pretrained(trained_run, device="cpu", precision="fp32")
    assert generator.fingerprint() == model.generator.fingerprint() != StyleGAN2(generator.config).fingerprint()
    torch.testing.assert_close(generator.generate(3)[1:], generator.generate(2, first=1))


def test_output_files_and_grid_match_the_python_api(run_command, trained_run, model):
    for seed, name in enumerate(["a.png", "b.png"]):
        create_image(16, 24, seed).save(name)
    flags = ["a.png", "b.png", "--model", trained_run, "--count", 3, "--seed", 5]
    flags += ["--truncation", 0.7, "--precision", "fp32", "--device", "cpu"]
    run_command("generate", *flags, "--out", "files")
    run_command("generate", *flags, "--out", "grid", "--grid")
    grid, expected = Image.open("grid/grid_seed5.png"), model.generate(Image.open("b.png"), 3, seed=5, truncation=0.7)
    assert len(list(Path("files").iterdir())) == 6 and grid.size == (4 * 18, 3 * 18)
    for actual in (Image.open("files/b_seed5-2.png"), grid.crop((55, 37, 71, 53))):
        assert torch.equal(to_tensor(actual), to_tensor(expected[2]))


def test_greyscale_and_rgba_references_match_rgb(run_command, trained_run):
    for name in write_mixed_modes(Path()):
        for flags in ([], ["--grid"]):
            run_command("generate", name, "--model", trained_run, "--count", 1, "--out", f"{name}-out", *flags)
    assert_same_images(Path("mixed-out"), Path("plain-out"))


def test_sampling_needs_no_gpu_or_compiler_and_builds_nothing(trained_run, tmp_path):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["triton", "torch.utils.cpp_extension", "torch._inductor"]))
import torch
from freqkit.stylegan2 import StyleGAN2
images = StyleGAN2.from_pretrained({str(trained_run)!r}, device="cpu", precision="fp32").generate(2)
assert images.is_cpu and images.dtype == torch.float32 and images.std() > 0
"""
    environment = {"CUDA_VISIBLE_DEVICES": "", "PATH": "", "CC": "no-compiler", "CXX": "no-compiler"}
    environment |= dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME"], str(tmp_path))
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, env=os.environ | environment)
    assert not read_files(tmp_path)


def test_model_without_a_trained_encoder_is_rejected(run_command, run_expecting_error, model, data):
    model.generator.save_pretrained("bare")
    assert "--generator bare" in run_expecting_error("generate", data, "--model", "bare", "--out", "out")
    run_command("train", "--preset", "smoke", "--data", data, "--out", "early", "--steps", 2)
    assert "phase 2" in run_expecting_error("generate", data, "--model", "early", "--out", "out")


def test_generate_imports_no_training_dependencies(trained_run, data, tmp_path):
    script = f"""
import sys
from freqencoder.cli import main
assert "torch" not in sys.modules
flags = ["--model", {str(trained_run)!r}, "--out", {str(tmp_path)!r}, "--device", "cpu"]
main(["generate", {str(data / "val")!r}, *flags])
assert not {{"datasets", "accelerate", "timm", "kornia", "torchmetrics", "torch._dynamo"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
