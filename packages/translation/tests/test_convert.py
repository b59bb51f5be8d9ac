"""Conversion of StarGAN v2's checkpoints, against stored outputs of the published code."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image

from freq_translation import PRESETS, StarGAN
from freq_translation.convert import NETWORK_NAMES, iterate_encoder_parameters
from freq_translation.networks import MultiDomainEncoder
from freqkit.models import copy_state_strictly
from runs import create_image


@pytest.mark.parity
@pytest.mark.parametrize(("name", "with_filter"), [("afhq_64", False), ("celeba_128", True), ("celeba_256", False)])
@torch.no_grad()
def test_converted_networks_match_published_outputs(run_command, load_parity_case, name, with_filter):
    case = load_parity_case(f"stargan2_{name}")
    prefix = "module." * with_filter
    checkpoint = {
        part: {prefix + k: x for k, x in case.state_dict(part).items() if with_filter or k != "hpf.filter"}
        for part in NETWORK_NAMES
    }
    torch.save(checkpoint | {"fan": {"weight": torch.zeros(1)}}, "nets.ckpt")
    run_command("convert", "nets.ckpt", "--out", "model")
    model = StarGAN.from_pretrained("model", device="cpu")
    discriminator, head_prefix = MultiDomainEncoder(model.config, 1), f"main.{model.config.size.bit_length() + 1}"
    heads = {
        f"{head_prefix}.weight": discriminator.heads.weight[..., None, None],
        f"{head_prefix}.bias": discriminator.heads.bias,
    }
    copy_state_strictly(
        dict(iterate_encoder_parameters(discriminator, "main")) | heads, case.state_dict("discriminator"), "the case"
    )

    x, z, y = case.get_input("x"), case.get_input("z"), case.get_input("y").long()
    for output, network, network_input in [
        ("mapping", model.mapping, z),
        ("style_encoder", model.style_encoder, x),
        ("discriminator", discriminator, x),
    ]:
        domain_outputs = [
            network(network_input, torch.full_like(y, domain)) for domain in range(case.config["num_domains"])
        ]
        case.assert_close(output, torch.stack(domain_outputs, 1).squeeze(2))
    masks = [case.get_input(f"mask{index}") for index in (0, 1)] if case.config["w_hpf"] else []
    case.assert_close("generated", model.generator(x, model.mapping(z, y), masks))
    if masks:
        case.assert_close("generated_no_masks", model.generator(x, model.mapping(z, y)))
    assert (model.config.domains == ("female", "male")) == (name == "celeba_256")


def test_converted_config_has_checkpoint_size_and_high_pass(run_command, load_parity_case):
    checkpoint = {part: load_parity_case("stargan2_celeba_128").state_dict(part) for part in NETWORK_NAMES}
    laplacian = torch.tensor([[-1.0, -1, -1], [-1, 8, -1], [-1, -1, -1]])
    checkpoint["generator"]["hpf.filter"] = laplacian / 4
    torch.save(checkpoint, "nets.ckpt")
    run_command("convert", "nets.ckpt", "--out", "model")
    config = StarGAN.from_pretrained("model", device="cpu").config
    assert (config.size, config.high_pass) == (128, 4)


@pytest.mark.parametrize(
    ("key", "value", "expected_message"),
    [
        ("to_rgb.2.bias", None, "lacks"),
        ("to_rgb.2.bias", torch.zeros(4), "in shape"),
        ("hpf.other", torch.zeros(1), "unexpected"),
        ("decode.0.conv1x1.bias", torch.zeros(1), "unexpected"),
    ],
)
def test_state_dict_mismatch_names_the_key(run_expecting_error, load_parity_case, key, value, expected_message):
    checkpoint = {part: load_parity_case("stargan2_afhq_64").state_dict(part) for part in NETWORK_NAMES}
    checkpoint["generator"] = {k: x for k, x in (checkpoint["generator"] | {key: value}).items() if x is not None}
    torch.save(checkpoint, "nets.ckpt")
    message = run_expecting_error("convert", "nets.ckpt", "--out", "model")
    assert expected_message in message and key in message and not Path("model").exists()


def test_unrelated_checkpoint_is_rejected(run_expecting_error):
    torch.save({"generator": {"weight": torch.zeros(1)}}, "other.ckpt")
    assert "no StarGAN v2" in run_expecting_error("convert", "other.ckpt", "--out", "model")


def test_mask_model_requires_masks_or_explicit_opt_out(run_command, run_expecting_error, data_directory):
    StarGAN(replace(PRESETS["smoke"].architecture(("blue", "red")), high_pass=1.0)).save_pretrained("model")
    create_image(40, 50).save("face.png")
    Path("masks").mkdir()
    for index in (0, 1):
        create_image(64, 64, index).convert("L").save(f"masks/face_{index}.png")
    flags = ["translate", "face.png", "--model", "model", "--to", "red"]
    assert "--without_masks" in run_expecting_error(*flags, "--out", "out")
    assert "--without_masks" in run_expecting_error(
        "evaluate", "--model", "model", "--data", data_directory, "--metrics", "ssim"
    )
    assert "masks" in run_expecting_error(
        "train", "--preset", "smoke", "--data", data_directory, "--init", "model", "--out", "run"
    )
    assert "face_0.png" in run_expecting_error(*flags, "--out", "out", "--masks", ".")
    run_command(*flags, "--out", "with", "--masks", "masks")
    run_command(*flags, "--out", "without", "--without_masks")
    assert Image.open("with/face_red_seed0-0.png").tobytes() != Image.open("without/face_red_seed0-0.png").tobytes()
