import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from PIL import Image

from cwdiffusion import ContourDiffusion
from freqkit.images import to_tensor
from runs import read_files

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def test_image_depends_only_on_seed_and_index(create_perturbed_model):
    model = create_perturbed_model()
    images = model.sample(7, seed=3)
    assert images.shape == (7, 3, 16, 16) and images.min() >= 0 and images.max() <= 1
    torch.testing.assert_close(model.sample(7, seed=3, batch_size=2), images, atol=1e-5, rtol=0)
    torch.testing.assert_close(model.sample(2, seed=3, first=4), images[4:6], atol=1e-5, rtol=0)
    all_images = torch.cat([images, model.sample(7, seed=4)]).flatten(1)
    assert torch.pdist(all_images).min() > 0.1


def test_last_step_equals_the_sample(create_perturbed_model):
    model = create_perturbed_model()
    steps = model.sample_steps(2)
    assert steps.shape == (2, 3, 3, 16, 16) and torch.equal(steps[:, -1], model.sample(2))


def test_bf16_matches_float32_after_weight_updates(create_perturbed_model):
    model, bf16_model = create_perturbed_model(), create_perturbed_model()
    bf16_model.precision = "bf16"
    for _ in range(2):
        assert (bf16_model.sample(4) - model.sample(4)).square().mean() < 1e-4
        for variant in (model, bf16_model):
            variant.generator.head.bias.data += 0.2


def test_concurrent_sampling_matches_sequential(create_perturbed_model):
    model = create_perturbed_model()
    model.precision = "bf16"
    with ThreadPoolExecutor(4) as pool:
        concurrent_results = list(pool.map(lambda seed: model.sample(2, seed=seed), range(8)))
    assert all(torch.equal(images, model.sample(2, seed=seed)) for seed, images in enumerate(concurrent_results))


def test_exported_model_matches_eager(create_perturbed_model):
    model = create_perturbed_model()
    inputs = (torch.randn(2, 12, 8, 8), torch.randn(2, 2, 8), torch.randn(1, 2, 12, 8, 8))
    torch.testing.assert_close(torch.export.export(model, inputs).module()(*inputs), model(*inputs), atol=1e-4, rtol=0)


def test_all_steps_reuse_one_compiled_graph(create_perturbed_model, monkeypatch):
    graphs, compile = [], torch.compile
    monkeypatch.setattr("freqkit.runtime.devices._can_compile", lambda device: True)
    monkeypatch.setattr(
        torch, "compile", lambda f, **k: compile(f, fullgraph=True, backend=lambda g, _: graphs.append(g) or g, **k)
    )
    model = create_perturbed_model()
    torch.testing.assert_close(deepcopy(model).optimize().sample(5, batch_size=2), model.sample(5), atol=1e-4, rtol=0)
    assert len(graphs) == 2  # The noise, and the step.


@requires_cuda
def test_captured_cuda_sampler_matches_cpu(create_perturbed_model):
    model = create_perturbed_model()
    captured = deepcopy(model).cuda().optimize("auto", repeats=100)
    assert captured.runtime.capture
    torch.testing.assert_close(captured.sample(11, batch_size=2).cpu(), model.sample(11), atol=5e-3, rtol=0)


def test_output_files_match_the_python_api(run_command, model_directory):
    flags = ["--model", model_directory, "--count", 5, "--seed", 2, "--first", 10, "--batch_size", 2, "--device", "cpu"]
    run_command("sample", *flags, "--out", "out")
    files = sorted(Path("out").iterdir())
    assert [file.name for file in files] == [f"seed2-{index:06}.png" for index in range(10, 15)]
    expected = ContourDiffusion.from_pretrained(model_directory, device="cpu").sample(5, seed=2, first=10, batch_size=2)
    torch.testing.assert_close(
        torch.stack([to_tensor(Image.open(file)) for file in files]), expected, atol=0.51 / 255, rtol=0
    )
    before = read_files(Path("out"))
    run_command("sample", *flags, "--out", "out")
    assert read_files(Path("out")) == before


def test_output_files_are_sharded_over_ranks(run_command, model_directory, monkeypatch):
    flags = ["--model", model_directory, "--count", 7, "--batch_size", 2, "--device", "cpu"]
    run_command("sample", *flags, "--out", "one")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in (0, 1):
        monkeypatch.setenv("RANK", str(rank))
        run_command("sample", *flags, "--out", "two")
        assert len(read_files(Path("two"))) == (4, 7)[rank]
    assert all(data == Path("two", path.name).read_bytes() for path, data in read_files(Path("one")).items())


@pytest.mark.parametrize(
    ("flags", "cell_counts"), [(["--grid"], (3, 2)), (["--strip"], (3, 1)), (["--grid", "--strip"], (3, 5))]
)
def test_grid_and_strip_sizes(run_command, model_directory, flags, cell_counts):
    run_command("sample", "--model", model_directory, "--count", 5, "--out", "out", *flags)
    assert [side_length // 18 for side_length in Image.open(next(Path("out").iterdir())).size] == list(cell_counts)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--count", 0], "--count"),
        (["--count", 10**6, "--grid"], "a grid holds"),
        (["--out", "a.png"], "must be a directory"),
        (["--model", "none"], "no such"),
    ],
)
def test_invalid_arguments_are_rejected(run_expecting_error, model_directory, flags, message):
    assert message in run_expecting_error("sample", "--model", model_directory, "--out", "out", *flags)


def test_sample_imports_no_training_dependencies(model_directory, tmp_path):
    script = f"""
import sys
from cwdiffusion.cli import main
assert "torch" not in sys.modules
main(["sample", "--model", {str(model_directory)!r}, "--out", {str(tmp_path)!r}, "--count", "1", "--device", "cpu"])
assert not {{"datasets", "accelerate", "timm", "kornia", "torchmetrics", "torch._dynamo"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
