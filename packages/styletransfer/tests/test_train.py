"""AdaIN's training losses and the `train` command."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

import freq_styletransfer
from freq_styletransfer import PRESETS, AdaIN
from freq_styletransfer.config import Architecture
from freq_styletransfer.objective import compute_adain_losses
from freqcore import WDIGLoss
from runs import assert_same_run, create_image, read_losses, write_images


def test_training_reduces_loss_and_saves_a_usable_model(run_command):
    content, style = (write_images(Path(name), count=1, seed=seed) for seed, name in enumerate("cs"))
    flags = ["--steps", 60, "--log_every", 5, "--optimizer.soap", "--warm_start"]
    run_command("train", "--preset", "smoke", "--content", content, "--style", style, "--out", "run", *flags)
    first, *_, last = read_losses(Path("run"))
    assert last["total_loss"] < 0.7 * first["total_loss"]
    assert last["total_loss"] == pytest.approx(last["content"] + 10 * last["style"] + last["frequency"], rel=1e-4)
    create_image(20, 20).save("a.png")
    run_command("stylize", "a.png", "--style", "a.png", "--model", "run", "--out", "out")
    assert Path("out/a_a.png").exists()


def test_each_frequency_loss_gives_different_weights(run_command, sources):
    names, weights = ["none", "wdig", "fdit", "contourlet", "gaussian", "wavelet", "fourier"], set()
    for name in names:
        flags = ["--steps", 2, "--size", 27, "--frequency_loss", name, "--preview_every", 0]
        run_command("train", "--preset", "smoke", *sources, "--out", name, *flags)
        weights.add(Path(name, "model/model.safetensors").read_bytes())
        assert ("frequency" in read_losses(Path(name))[0]) == (name != "none")
    assert len(weights) == len(names)


def test_frequency_loss_receives_reconstruction_and_output():
    model, (content, style) = AdaIN(Architecture(width=4)), torch.rand(2, 2, 3, 24, 24)
    expected = WDIGLoss()(model(content, style, alpha=0), content, output=model(content, style))
    torch.testing.assert_close(compute_adain_losses(model, WDIGLoss(), content, style)["frequency"], expected)


def test_losses_compile_fullgraph():
    model, (content, style) = AdaIN(Architecture(width=4)), torch.rand(2, 2, 3, 24, 24)
    compiled = torch.compile(compute_adain_losses, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        compiled(model, WDIGLoss(), content, style), compute_adain_losses(model, WDIGLoss(), content, style)
    )


def test_run_resumed_from_saved_config_matches_python_api(run_command, sources):
    run_command("train", "--preset", "smoke", *sources, "--out", "moved", "--steps", 2)
    Path("moved").rename("resumed")
    run_command("train", "--config", "resumed/config.yaml", "--steps", 4)
    config = replace(PRESETS["smoke"], content=str(sources[1]), style=str(sources[3]), out="uninterrupted", steps=4)
    assert freq_styletransfer.train(config).finished
    assert_same_run(Path("resumed"), Path("uninterrupted"))


def test_corrupt_jpeg_is_reported_once_and_training_continues(run_command, capsys):
    content, style = (write_images(Path(name), count=4, seed=seed) for seed, name in enumerate("cs"))
    create_image(90, 60).save(corrupt_path := Path(style, "broken.jpg"))
    corrupt_path.write_bytes(corrupt_path.read_bytes()[:-300])
    flags = ["--steps", 6, "--preview_every", 2, "--warm_start"]
    run_command("train", "--preset", "smoke", "--content", content, "--style", style, "--out", "run", *flags)
    assert len(read_losses(Path("run"))) == 6 and capsys.readouterr().err.count("broken.jpg") == 1


def test_invalid_input_prints_one_error_line(run_expecting_error, sources):
    Path("empty").mkdir()
    train_arguments = ["train", "--preset", "smoke", "--out", "run"]
    assert "unknown preset 'huge'" in run_expecting_error("train", "--preset", "huge")
    assert "--content is required" in run_expecting_error(*train_arguments)
    assert "empty" in run_expecting_error(*train_arguments, *sources, "--style", "empty")
    assert "./absent" in run_expecting_error(*train_arguments, *sources, "--content", "./absent")
    assert "--encoder" in run_expecting_error(*train_arguments, *sources, "--encoder", "absent.pth")
    assert "not a VGG" in run_expecting_error(*train_arguments, *sources, "--encoder", "timm:resnet18")
