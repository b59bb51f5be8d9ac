import os
import pickle
from argparse import Namespace
from pathlib import Path

import pytest
import torch

from freqencoder.networks.discriminator import Discriminator
from freqkit.nn import compute_logits_and_r1
from freqkit.stylegan2 import GeneratorShape, StyleGAN2, mix_styles
from nvidia_pickle import write_nvidia_pickle


@pytest.fixture
def convert_checkpoint(run_command):
    def convert(file):
        run_command("convert", file, "--out", f"{file}-model")
        return StyleGAN2.from_pretrained(f"{file}-model", device="cpu")

    return convert


@pytest.fixture
def state_dict(load_parity_case):
    return load_parity_case("stylegan2_ada_g").state_dict("network.pkl:G_ema")


@pytest.mark.parity
@pytest.mark.parametrize("protocol", [3, 4])
def test_nvidia_generator_matches_the_reference_implementation(
    load_parity_case, convert_checkpoint, state_dict, protocol
):
    case = load_parity_case("stylegan2_ada_g")
    for clamp in (1, 256):
        write_nvidia_pickle(f"{clamp}.pkl", state_dict, {"synthesis.b4.conv1.": {"conv_clamp": clamp}}, protocol)
    generator, z = convert_checkpoint("256.pkl"), case.get_input("z")
    w = generator.mapping(z)
    truncated = mix_styles(generator.mapping(z, 0.7)[:, None], w[:, None], 5, generator.config.style_count)
    case.assert_close("w", w)
    case.assert_close("img", generator(generator.broadcast(w)))
    case.assert_close("ws_truncated", truncated)
    case.assert_close("img_truncated", generator(truncated))
    case.assert_close("img_psi", generator(generator.broadcast(generator.mapping(z, 0.5))))
    case.assert_close("img_wplus", generator(case.get_input("wplus")))
    case.assert_close(
        "img_no_noise", generator(generator.broadcast(w), [torch.zeros_like(noise) for noise in generator.noise])
    )
    case.assert_close("img_clamp1", convert_checkpoint("1.pkl")(generator.broadcast(w)))


@pytest.mark.parity
def test_rosinality_generator_matches_the_reference_implementation(load_parity_case, convert_checkpoint):
    case = load_parity_case("stylegan2_rosinality_g")
    state_dict, z = case.state_dict("checkpoint.pt:g_ema"), case.get_input("z")
    torch.save({"g_ema": state_dict, "latent_avg": case.get_input("latent_avg")}, "converted.pt")
    generator = convert_checkpoint("converted.pt")
    case.assert_close("w", generator.mapping(z))
    case.assert_close("img", generator(generator.broadcast(generator.mapping(z))))
    case.assert_close("img_psi", generator(generator.broadcast(generator.mapping(z, 0.7))))
    case.assert_close("img_wplus", generator(case.get_input("wplus")))

    parameters_only = {
        f"module.{key}": x for key, x in state_dict.items() if "noises" not in key and "kernel" not in key
    }
    torch.save(
        {"g_ema": parameters_only, "args": Namespace(size=32)}, "training.pt", _use_new_zipfile_serialization=False
    )
    without_buffers = convert_checkpoint("training.pt")
    case.assert_close("img_wplus", without_buffers(case.get_input("wplus"), generator.noise))
    w = generator.mapping(torch.randn(2000, 512))
    assert (without_buffers.mapping.w_avg - w.mean(0)).norm() < 0.1 * w.std(0).norm()


@pytest.mark.parity
@pytest.mark.parametrize("clamp", [256, 1])
def test_discriminator_matches_the_nvidia_implementation(load_parity_case, clamp):
    case = load_parity_case("stylegan2_ada_d")
    names = {"b32.fromrgb": "from_rgb", "b32": "blocks.0", "b16": "blocks.1", "b8": "blocks.2"}
    names |= {
        "b4.conv": "final",
        "b4.fc": "dense",
        "b4.out": "head",
        "conv0": "first",
        "conv1": "second",
        "skip.weight": "shortcut",
    }
    state_dict = {key: x for key, x in case.state_dict("network.pkl:D").items() if "filter" not in key}
    for published_name, name in names.items():
        state_dict = {key.replace(published_name, name): x for key, x in state_dict.items()}
    discriminator = Discriminator(GeneratorShape(widths=(64, 64, 32, 16), clamp=clamp), deviation_group=4)
    discriminator.load_state_dict(state_dict)
    logits, r1 = compute_logits_and_r1(discriminator, case.get_input("img"))
    case.assert_close("logits" if clamp == 256 else "logits_clamp1", logits[:, None])
    if clamp == 256:
        case.assert_close("r1_loss", case.config["r1_gamma"] * r1, 1e-3)


def test_generator_shape_is_inferred_from_the_tensors(convert_checkpoint, state_dict):
    write_nvidia_pickle(
        "two.pkl",
        {k: x for k, x in state_dict.items() if "fc" not in k or k[10] in "01"},
        {"mapping.fc0.": {"bias_gain": 0.1}},
    )
    assert convert_checkpoint("two.pkl").config == GeneratorShape(
        widths=(64, 64, 32, 16), z_width=40, w_width=40, mapping_layers=2, mapping_rate=0.1
    )


@pytest.mark.parametrize(
    ("extra_tensors", "attributes", "message"),
    [
        ({"mapping.embed.weight": torch.zeros(40, 10)}, {}, "class labels"),
        ({"synthesis.input.weight": torch.zeros(4, 4)}, {}, "StyleGAN3"),
        ({"synthesis.b4.torgb.bias": torch.zeros(1)}, {}, "1 channel"),
        ({"synthesis.b8.skip.weight": torch.zeros(1)}, {}, "unexpected"),
        ({}, {"synthesis.b8.": {"architecture": "resnet"}}, "'resnet'"),
    ],
)
def test_unsupported_generator_error_names_the_cause(
    run_expecting_error, state_dict, extra_tensors, attributes, message
):
    write_nvidia_pickle("other.pkl", state_dict | extra_tensors, attributes)
    assert message in run_expecting_error("convert", "other.pkl", "--out", "model")


def test_unsupported_files_are_rejected(run_expecting_error):
    Path("tf.pkl").write_bytes(b"cdnnlib.tflib.network\nNetwork\n.")
    assert "TensorFlow" in run_expecting_error("convert", "tf.pkl", "--out", "model")
    torch.save({"weight": torch.zeros(2)}, "other.pt")
    assert "no StyleGAN2" in run_expecting_error("convert", "other.pt", "--out", "model")


class PickledCall:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("nested", [False, True])
def test_pickled_code_is_not_executed(run_expecting_error, state_dict, nested):
    call = PickledCall(os.mkdir, "ran")
    write_nvidia_pickle(
        "bad.pkl", state_dict, extra=PickledCall(torch.storage._load_from_bytes, pickle.dumps(call)) if nested else call
    )
    assert "mkdir" in run_expecting_error("convert", "bad.pkl", "--out", "model")
    assert not Path("ran").exists() and not Path("model").exists()
