"""`Stylizer.stylize` and the `stylize` command, on seeded models."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from pathlib import Path

import pytest
import torch
from PIL import Image

from freq_styletransfer import AdaIN, load
from freq_styletransfer.networks import tiles
from freqkit.errors import UserError
from freqkit.images import to_tensor
from runs import assert_same_images, create_image, read_files, write_images, write_mixed_modes
from style_models import create_seeded_adain, create_seeded_band_model


@pytest.fixture(scope="module", params=[create_seeded_adain, create_seeded_band_model], ids=["adain", "bands"])
def model(request):
    return request.param()


@pytest.mark.parametrize("size", [(83, 46), (16, 16), (1, 1), (3, 70)])
def test_output_has_content_size_and_type(model, size):
    image = model.stylize(create_image(*size).convert("LA"), create_image(5, 33).convert("P"))
    assert (image.size, image.mode) == (size, "RGBA")
    tensor = model.stylize(torch.rand(2, 3, *size, dtype=torch.float64, requires_grad=True), create_image(20, 20))
    assert (tensor.shape, tensor.dtype, tensor.requires_grad) == ((2, 3, *size), torch.float64, False)
    assert 0 <= tensor.min() <= tensor.max() <= 1


@pytest.mark.parametrize("depth", [3, 4])
def test_tiled_encoder_and_decoder_match_untiled(monkeypatch, depth):
    model = create_seeded_adain(depth).double()
    content = torch.rand(1, 3, 131, 170, dtype=torch.float64)
    features = model.encoder(content)
    monkeypatch.setattr(tiles, "TILE_SIZE", 5)
    torch.testing.assert_close(tiles.apply_in_tiles(model.encoder, content, 8, 1), features)
    torch.testing.assert_close(tiles.apply_in_tiles(model.decoder, features, 1, 8), model.decoder(features))


def test_tiled_stylize_matches_forward(model, monkeypatch):
    monkeypatch.setattr(tiles, "TILE_SIZE", 6)
    content, style = (to_tensor(create_image(140, 100, seed))[None] for seed in (0, 1))
    expected = model(content, style).clamp(0, 1)
    torch.testing.assert_close(model.stylize(content, style), expected, atol=1e-3, rtol=0)


def test_batches_threads_and_encoded_styles_agree(model):
    batch, style = torch.rand(4, 3, 24, 24), torch.rand(3, 20, 28)
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(partial(model.stylize, style=model.encode_style(style)), batch))
    torch.testing.assert_close(torch.stack(outputs), model.stylize(batch, style), atol=1e-4, rtol=0)


def test_model_exports_and_compiles_fullgraph(model, monkeypatch, tmp_path):
    content, style = torch.rand(1, 3, 20, 24), torch.rand(1, 3, 16, 16)
    torch.testing.assert_close(
        torch.export.export(model, (content, style)).module()(content, style), model(content, style)
    )
    monkeypatch.setattr(torch, "compile", partial(torch.compile, fullgraph=True, backend="aot_eager"))
    model.save_pretrained(tmp_path)
    optimized = load(tmp_path, precision="fp32").optimize()
    for alpha in (1.0, 0.8, 0.6, 0.4, 0.2):  # On CUDA, enough calls to capture and replay.
        expected = model.stylize(content, style, alpha)
        torch.testing.assert_close(optimized.stylize(content, style, alpha), expected, atol=5e-3, rtol=0)
    # A copy must run its own weights, not the graph that was compiled for the original.
    copies = deepcopy(optimized), deepcopy(model)
    for copy in copies:
        for parameter in copy.parameters():
            parameter.detach().zero_()
    actual, expected = (copy.stylize(content, style) for copy in copies)
    torch.testing.assert_close(actual, expected, atol=5e-3, rtol=0)
    assert (actual - optimized.stylize(content, style)).abs().max() > 0.02


def test_invalid_tensor_errors_name_the_argument(model):
    with pytest.raises(UserError, match=r"content must be floats.*uint8"):
        model.stylize(torch.zeros(3, 16, 16, dtype=torch.uint8), torch.rand(3, 16, 16))
    with pytest.raises(UserError, match="batch size of style must be 1 or 3, got 2"):
        model.stylize(torch.rand(3, 3, 16, 16), torch.rand(2, 3, 16, 16))


def test_command_accepts_files_and_directories(run_command, model, tmp_path):
    model.save_pretrained("model")
    write_images(tmp_path / "in", count=2, side_length=21)
    create_image(30, 17).save("café 1.JPG")
    create_image(24, 24, 5).save("ink.png")
    flags = ["--model", "model", "--alpha", 0.5, "--precision", "fp32"]
    run_command("stylize", "in", "café 1.JPG", "--style", "ink.png", "--out", "out", *flags)
    sizes = {path.name: Image.open(path).size for path in read_files(tmp_path / "out")}
    assert sizes == {"0_ink.png": (21, 21), "1_ink.png": (22, 21), "café 1_ink.png": (30, 17)}
    expected = model.stylize(Image.open("in/1.png"), Image.open("ink.png"), 0.5)
    torch.testing.assert_close(to_tensor(Image.open("out/1_ink.png")), to_tensor(expected), atol=0.01, rtol=0)


@pytest.mark.parametrize(("size", "downscaled_size"), [((414, 274), (207, 137)), ((50, 459), (25, 230))])
def test_command_resizes_only_with_size_flag(run_command, size, downscaled_size):
    create_image(*size).save("a.png")
    create_image(24, 24, 1).save("ink.png")
    run_command("stylize", "a.png", "--style", "ink.png", "--out", "full.png")
    run_command("stylize", "a.png", "--style", "ink.png", "--out", "small.png", "--size", min(downscaled_size))
    assert (Image.open("full.png").size, Image.open("small.png").size) == (size, downscaled_size)


def test_grayscale_and_rgba_inputs_match_rgb_equivalents(run_command):
    for name in write_mixed_modes(Path()):
        run_command("stylize", f"{name}/0.png", f"{name}/1.png", "--style", name, "--out", f"{name}-out", "--grid")
        run_command("stylize", f"{name}/0.png", f"{name}/1.png", "--style", name, "--out", f"{name}-out")
    assert_same_images(Path("mixed-out"), Path("plain-out"))


def test_stylize_saves_no_activations(model):
    saved_tensors, (content, style) = [], torch.rand(2, 3, 24, 24)
    with torch.autograd.graph.saved_tensors_hooks(saved_tensors.append, lambda x: x):
        model.stylize(content, style)
        assert not saved_tensors
        model(content[None], style[None])
        assert saved_tensors


@pytest.mark.parametrize(("method", "flag"), [("paint", "--size"), ("style_code", "--style_size")])
def test_out_of_memory_error_names_the_size_flag(run_command, adain_directory, capsys, monkeypatch, method, flag):
    create_image(16, 16).save("a.png")
    monkeypatch.setattr(AdaIN, method, lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(SystemExit, match="1"):
        run_command("stylize", "a.png", "--style", "a.png", "--out", "out", "--model", adain_directory)
    assert re.search(f"out of memory.*{flag}", capsys.readouterr().err)


def test_grid_out_of_memory_error_names_the_size_flag(run_expecting_error, adain_directory, monkeypatch):
    create_image(16, 16).save("a.png")
    monkeypatch.setattr(AdaIN, "paint", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    flags = ["--grid", "--model", adain_directory]
    assert re.search(
        "out of memory.*--size", run_expecting_error("stylize", "a.png", "--style", "a.png", "--out", "out", *flags)
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.jpg"], "absent.jpg"),
        (["notes.jpg"], "notes.jpg"),
        (["empty"], "empty contains no images"),
        (["a.png", "--style", "absent.jpg"], "absent.jpg"),
        (["a.png", "--alpha", 2], "--alpha"),
        (["a.png", "--model", "absent"], "no such model directory: absent"),
        (["a.png", "--out", "a.png"], "would be overwritten"),
    ],
)
def test_invalid_input_prints_one_error_line(run_expecting_error, arguments, cause):
    create_image(16, 16).save("a.png")
    Path("notes.jpg").write_text("not an image")
    Path("empty").mkdir()
    assert cause in run_expecting_error("stylize", "--style", "a.png", "--out", "out", *arguments)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        *(
            ([command_name, "--help"], ["torch", "numpy"])
            for command_name in ("stylize", "train", "evaluate", "compare", "convert")
        ),
        (
            ["stylize", "a.png", "--style", "a.png", "--out", "out"],
            ["datasets", "accelerate", "timm", "kornia", "torchmetrics", "torchvision", "torch._dynamo"],
        ),
    ],
)
def test_command_skips_unneeded_imports(tmp_path, arguments, forbidden_modules):
    create_image(16, 16).save(tmp_path / "a.png")
    command = [sys.executable, "-X", "importtime", "-m", "freq_styletransfer", *arguments]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "jsonargparse" in imported and not imported & set(forbidden_modules)
