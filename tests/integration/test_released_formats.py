"""What release 0.1 wrote still opens, gives the same output, and resumes. See tests/fixtures/README.md."""

import json
import lzma
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from freq_inversion import Latent
from released import ARCHITECTURES, FINAL_STEP, RUNS, SAVED_STEP, build_resume_arguments, compute_output, load_model
from runs import list_checkpoints, read_losses

# An eighth of an 8-bit level. CPUs differ in their order of summation.
OUTPUT_TOLERANCE = 5e-4


@pytest.fixture(autouse=True)
def working_copy(fixtures_directory, tmp_path, monkeypatch, feature_cache):
    """A decompressed copy, with new modification times, as the working directory. Stored paths are relative to it."""
    directory = shutil.copytree(fixtures_directory / "released", tmp_path / "released", copy_function=shutil.copyfile)
    for path in list(directory.rglob("*.xz")):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()
    monkeypatch.chdir(directory)


def assert_expected_output(actual, key):
    expected = load_file("expected_outputs.safetensors")[key]
    torch.testing.assert_close(actual, expected, rtol=0, atol=OUTPUT_TOLERANCE)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_model_directory_gives_the_same_output(architecture):
    path = f"models/{architecture}"
    assert_expected_output(compute_output(architecture, path), path)


def test_latent_gives_the_same_image():
    image = load_model("Inverter", "models/StyleGAN2").draw(Latent.load("latents/0.safetensors"))
    assert_expected_output(image, "latents/0")


@pytest.mark.parametrize("name", RUNS)
def test_run_directory_gives_the_same_output_and_resumes(name):
    package, _, architecture = RUNS[name]
    run_directory = Path("runs", name)
    assert_expected_output(compute_output(architecture, run_directory), run_directory.as_posix())
    saved_rows = (run_directory / "metrics.jsonl").read_text()

    import_module(f"{package}.cli").main(build_resume_arguments(name))

    # Each row holds its elapsed seconds, so a run that restarted would not reproduce the saved rows.
    assert (run_directory / "metrics.jsonl").read_text().startswith(saved_rows)
    assert list_checkpoints(run_directory)[-1].name == f"step-{FINAL_STEP:09}.safetensors"
    # The first row depends on the restored weights, data order and random streams; the second on the optimizer state.
    expected_rows = json.loads(Path("expected_losses.json").read_text())[name]
    for actual, expected in zip(read_losses(run_directory)[SAVED_STEP:], expected_rows, strict=True):
        assert {key: actual[key] for key in expected} == pytest.approx(expected, rel=2e-3, abs=1e-5)
