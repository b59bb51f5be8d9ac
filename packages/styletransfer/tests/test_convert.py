"""Conversion of pytorch-AdaIN's checkpoints, against stored outputs of the published code."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import torch
import torch.nn.functional as F

from freq_styletransfer import AdaIN
from freq_styletransfer.encoders import create_adain
from freq_styletransfer.networks.adain import apply_adain, compute_moments
from freq_styletransfer.objective import compute_adain_losses

CHECKPOINT_NAMES = ("vgg_normalised.pth", "decoder.pth")


def write_checkpoints(case, directory, prefix="", zipped=True):
    for file in CHECKPOINT_NAMES:
        tensors = {prefix + key: x for key, x in case.state_dict(file).items()}
        torch.save(tensors, directory / file, _use_new_zipfile_serialization=zipped)


@pytest.mark.parity
@pytest.mark.parametrize(("name", "prefix", "zipped"), [("adain_64", "", False), ("adain_50x70", "module.", True)])
def test_converted_model_matches_published_outputs(load_parity_case, run_command, tmp_path, name, prefix, zipped):
    case = load_parity_case(name)
    write_checkpoints(case, tmp_path, prefix, zipped)
    run_command("convert", *(CHECKPOINT_NAMES if zipped else reversed(CHECKPOINT_NAMES)), "--out", "model")
    model = AdaIN.from_pretrained("model", device="cpu", precision="fp32")
    x = content = case.get_input("content")
    style = case.get_input("style")

    for index, stage in enumerate(model.encoder.stages, 1):
        case.assert_close(f"relu{index}_1", x := stage(x))
    target = apply_adain(x, compute_moments(model.encoder(style)))
    case.assert_close("adain", target)
    case.assert_close("decoded_content", model.decoder(x))
    for alpha, suffix in [(1.0, "alpha1"), (0.6, "alpha06")]:
        stylized = model.decoder(apply_adain(x, compute_moments(model.encoder(style)), alpha))
        case.assert_close(f"stylised_{suffix}", stylized)
        cropped = stylized[..., : content.shape[2], : content.shape[3]].clamp(0, 1)
        torch.testing.assert_close(model.stylize(content, style, alpha), cropped, atol=1e-4, rtol=0)
        for term, value in compute_adain_losses(model, None, content, style, alpha).items():
            case.assert_close(f"{term}_loss_{suffix}", value)

    # AdaIN stops at relu4_1. Continuing from there also checks the values of relu4_1 that the fixture omits.
    vgg = case.state_dict(CHECKPOINT_NAMES[0])
    for index in (32, 35, 38, 42):
        x = F.pad(F.max_pool2d(x, 2, ceil_mode=True) if index == 42 else x, (1, 1, 1, 1), "reflect")
        x = F.conv2d(x, vgg[f"{index}.weight"], vgg[f"{index}.bias"]).relu()
    case.assert_close("relu5_1", x)
    assert "decoder.pth" in model.card and "vgg_normalised.pth" in model.card


def test_missing_and_mismatched_checkpoints_are_rejected(load_parity_case, run_expecting_error, run_command, tmp_path):
    write_checkpoints(load_parity_case("adain_64"), tmp_path)
    assert "0 VGG" in run_expecting_error("convert", "decoder.pth", "--out", "model")
    assert "absent.pth" in run_expecting_error("convert", "absent.pth", "decoder.pth", "--out", "model")
    run_command("convert", *CHECKPOINT_NAMES, "--out", "model")
    run_command("convert", *reversed(CHECKPOINT_NAMES), "--out", "model")
    torch.save(torch.load("decoder.pth") | {"30.weight": torch.ones(1)}, "decoder.pth")
    assert "30.weight" in run_expecting_error("convert", *CHECKPOINT_NAMES, "--out", "other")


def test_encoder_url_is_downloaded_once(load_parity_case, tmp_path, monkeypatch):
    write_checkpoints(load_parity_case("adain_64"), tmp_path, zipped=False)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{CHECKPOINT_NAMES[0]}"
        create_adain(url, [], torch.device("cpu"))
    cached_weight = create_adain(url, [], torch.device("cpu")).encoder.stages[0][1].weight
    assert torch.equal(cached_weight, load_parity_case("adain_64").state_dict(CHECKPOINT_NAMES[0])["2.weight"])
