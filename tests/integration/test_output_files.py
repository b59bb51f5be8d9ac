"""What the commands write for unusual inputs: NaN, transparency, long names and paths that start with `~`."""

import math
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import freq_inversion.cli
from freq_inversion import Latent
from freqkit.evaluation.report import Variant, write_report
from freqkit.evaluation.result import Result
from runs import create_image, read_files
from task_table import INFERENCE_COMMANDS, TASKS, copy_model

MODEL_COMMANDS = [*INFERENCE_COMMANDS, *((name, "evaluate") for name in TASKS), ("inversion", "compare")]

pytestmark = pytest.mark.usefixtures("feature_cache")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# Finite weights of this size overflow in the network, which then gives NaN.
@pytest.mark.parametrize("scale", [math.nan, 1e36], ids=["weights", "outputs"])
@pytest.mark.parametrize(("task_name", "command"), MODEL_COMMANDS)
def test_nan_gives_an_error_and_no_file(smoke_runs, run_expecting_error, task_name, command, scale):
    model = copy_model(smoke_runs.get_run(task_name), Path("model"), scale)
    fields = {"model": model, "generator": model}
    if "{latent}" in TASKS[task_name].templates[command] and not math.isnan(scale):
        latent = Latent.load(smoke_runs.get_latents() / "0.safetensors")
        replace(latent, ws=latent.ws * math.nan).save("nan.safetensors")
        fields = {"latent": "nan.safetensors", "second_latent": "nan.safetensors"}
    arguments = smoke_runs.get_arguments(task_name, command, **fields)
    assert "NaN" in run_expecting_error(TASKS[task_name].main, [*arguments, "--out", "out"])
    assert not read_files(Path("out"))


@pytest.mark.parametrize("task_name", ["inversion", "cwdiffusion"])
def test_convert_refuses_nan(smoke_runs, run_expecting_error, task_name):
    (checkpoint,) = smoke_runs.get_published_checkpoints(task_name)
    torch.save({key: tensor * math.nan for key, tensor in torch.load(checkpoint).items()}, "nan.pt")
    arguments = [task_name, "convert", "--out", "out"]
    assert "NaN" in run_expecting_error(smoke_runs.run_command, *arguments, checkpoints=["nan.pt"])
    assert not read_files(Path("out"))


@pytest.mark.parametrize(
    ("task_name", "command", "flags"),
    [
        ("styletransfer", "stylize", ""),
        ("translation", "translate", ""),
        ("translation", "translate", "--format webp"),
        ("translation", "translate", "--count 2 --frames 2 --size 48"),
        ("translation", "translate", "--count 2 --frames 2 --size 48 --format gif"),
    ],
)
def test_the_alpha_channel_is_preserved(smoke_runs, task_name, command, flags):
    alpha = np.tile(np.linspace(0, 255, 45).astype(np.uint8), (33, 1))
    alpha = np.where(alpha > 127, 255, 0).astype(np.uint8) if "gif" in flags else alpha
    Image.fromarray(np.dstack([create_image(45, 33), alpha])).save("image.png")
    smoke_runs.run_command(task_name, command, "--out", "out", *flags.split(), image="image.png")
    (output_path,) = Path("out").iterdir()
    for frame in ImageSequence.Iterator(Image.open(output_path)):
        np.testing.assert_array_equal(frame.convert("RGBA").getchannel("A"), alpha)


@pytest.mark.parametrize("flags", ["--format jpg", "--grid"])
@pytest.mark.parametrize(("task_name", "command"), [("styletransfer", "stylize"), ("translation", "translate")])
def test_transparency_is_white_in_outputs_without_alpha(smoke_runs, task_name, command, flags):
    Image.new("RGBA", (32, 32), (200, 0, 0, 0)).save("image.png")
    smoke_runs.run_command(task_name, command, "--out", "out", *flags.split(), image="image.png")
    (output_path,) = Path("out").iterdir()
    assert np.asarray(Image.open(output_path))[-32:].min() == 255


@pytest.mark.parametrize("stem", ["x" * 243, os.fsdecode(b"caf\xe9")], ids=["long", "not UTF-8"])
@pytest.mark.parametrize(("task_name", "command"), [case for case in INFERENCE_COMMANDS if case[1] != "sample"])
def test_any_valid_input_name_gives_an_output(smoke_runs, task_name, command, stem):
    create_image(40, 40).save(f"{stem}.png")
    fields = dict.fromkeys(["image", "style"], f"{stem}.png")
    if task_name == "inversion":
        latent = shutil.copy(smoke_runs.get_latents() / "0.safetensors", f"{stem}.safetensors")
        fields |= dict.fromkeys(["latent", "second_latent"], latent)
    for _ in range(2):
        smoke_runs.run_command(task_name, command, "--out", "out", **fields)
    assert len({path.stem for path in Path("out").iterdir()}) == 1


def test_python_functions_expand_the_home_directory(smoke_runs, tmp_path, monkeypatch):
    smoke_runs.run_command("inversion", "evaluate", "--out", "home/result.json")
    (checkpoint,) = smoke_runs.get_published_checkpoints("inversion")
    shutil.copy(checkpoint, "home/g.pt")
    latent = Latent.load(smoke_runs.get_latents() / "0.safetensors")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    freq_inversion.cli.main(["convert", "~/g.pt", "--out", "~/model"])
    latent.save("~/latent.safetensors")
    Result.load("~/result.json").save("~/copy.json")
    write_report("~/report", "Title", [Variant("first", [Result.load("~/copy.json")])])
    assert [path.name for path in tmp_path.iterdir() if "~" in path.name] == []
    assert {"model", "latent.safetensors", "copy.json", "report"} <= {path.name for path in Path("home").iterdir()}
