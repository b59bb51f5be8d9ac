"""StyTr2's conversion, inference and training."""

from pathlib import Path

import pytest
import torch

from freq_styletransfer import PRESETS, StyTr2, load
from freq_styletransfer.encoders import create_encoder
from freq_styletransfer.networks.transformer import pool_adaptively
from freq_styletransfer.objective import compute_stytr2_losses
from freqcore import WDIGLoss
from runs import assert_compiles_fullgraph, assert_same_run, create_image, read_losses

CPU = torch.device("cpu")


@pytest.fixture
def model():
    torch.manual_seed(0)
    return StyTr2(PRESETS["stytr2-smoke"].transformer)


@pytest.mark.parity
@torch.no_grad()
def test_converted_model_matches_published_outputs(load_parity_case, run_command, run_expecting_error):
    case = load_parity_case("stytr2_64")
    files = list(case.spec["files"])
    for file in files:
        torch.save(case.state_dict(file), file)
    assert "0 embedding" in run_expecting_error("convert", *files[1:], "--out", "model")
    run_command("convert", *files[:3], "--out", "model")
    model, content, style = (
        load("model", device="cpu", precision="fp32"),
        case.get_input("content"),
        case.get_input("style"),
    )
    (encoded, position), code = model.transformer.encode_content(model.embed(content)), model.style_code(style)
    for name, tokens in [("cape", position), ("content_encoded", encoded), ("style_encoded", code)]:
        case.assert_close(name, tokens.permute(0, 3, 1, 2))
    case.assert_close("transformer", model.transformer.decode(encoded, position, code))
    for name, pair in [("Ics", (content, style)), ("Icc", (content, content)), ("Iss", (style, style))]:
        case.assert_close(name, model(*pair))
    torch.testing.assert_close(model.stylize(content, style), model(content, style).clamp(0, 1))
    terms = compute_stytr2_losses(model, create_encoder(files[3], [], CPU, stages=5)[0], None, content, style)
    for name, value in zip(["content", "style", "identity_pixel", "identity_feature"], terms.values(), strict=True):
        case.assert_close(f"{name}_loss", value)


@pytest.mark.parametrize(("content", "style"), [((83, 46), (20, 70)), ((1, 1), (40, 40)), ((64, 64), (3, 5))])
def test_content_and_style_sizes_are_independent(model, content, style):
    assert model.stylize(create_image(*content), create_image(*style)).size == content


def test_image_above_max_pixel_count_is_processed_downscaled(model, monkeypatch):
    input_shapes = []
    monkeypatch.setattr(StyTr2, "MAX_PIXEL_COUNT", 32 * 48)
    model.transformer.embedding.register_forward_pre_hook(lambda _, x: input_shapes.append(tuple(x[0].shape[2:])))
    assert model.stylize(create_image(96, 64), create_image(16, 16)).size == (96, 64) and input_shapes[-1] == (32, 48)


def test_model_exports_and_losses_compile_fullgraph(model):
    content, style = torch.rand(2, 2, 3, 32, 32)
    torch.testing.assert_close(
        torch.export.export(model, (content, style)).module()(content, style), model(content, style)
    )
    vgg, frequency = create_encoder("tiny", [content], CPU, stages=5)[0], WDIGLoss()
    assert_compiles_fullgraph(
        lambda pair: compute_stytr2_losses(model, vgg, frequency, *pair), (content, style), model, tolerance=1e-2
    )


def test_preset_schedule_matches_published_formula():
    for step in (0, 5000, 9999, 10_000, 159_999):
        expected = 5e-5 * (1 + 3e-4 * step) if step < 10_000 else 2e-4 / (1 + 1e-5 * (step - 10_000))
        assert PRESETS["stytr2"].optimizer.rate(step) == pytest.approx(expected)


def test_training_resumes_and_compare_writes_report(run_command, run_expecting_error, sources):
    flags = ["--preset", "stytr2-smoke", *sources, "--device", "cpu"]
    run_command("compare", *flags, "--out", "table", "--variants", "contourlet", "wdig", "--steps", 8)
    for steps in (3, 8):
        run_command("train", *flags, "--out", "resumed", "--steps", steps)
    assert_same_run(Path("table/wdig-seed0"), Path("resumed"))
    first, *_, last = read_losses(Path("table/contourlet-seed0"))
    assert last["identity"] < first["identity"] and first["frequency"] > 0 and Path("table/report.html").exists()
    assert "architecture stytr2" in run_expecting_error(
        "train", "--preset", "smoke", *sources, "--init", "resumed", "--out", "other"
    )


@pytest.mark.parametrize("size", [(2, 5), (18, 36), (37, 23)])
def test_adaptive_pooling_matches_torch(size):
    tokens = torch.randn(2, *size, 4, dtype=torch.float64)
    expected = torch.nn.functional.adaptive_avg_pool2d(tokens.movedim(3, 1), 18).movedim(1, 3)
    torch.testing.assert_close(pool_adaptively(tokens, 18), expected, rtol=0, atol=1e-6)
