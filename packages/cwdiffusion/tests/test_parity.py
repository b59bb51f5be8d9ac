import re

import pytest
import torch

from cwdiffusion import Architecture, ContourDiffusion
from cwdiffusion.bands import to_bands
from cwdiffusion.config import DiscriminatorShape
from cwdiffusion.networks.discriminator import Discriminator
from cwdiffusion.process import DiffusionProcess
from freqkit.nn import compute_logits_and_r1

pytestmark = pytest.mark.parity


@pytest.fixture
def convert_case(run_command, load_parity_case):
    def convert(name, *flags):
        case = load_parity_case(name)
        torch.save(case.state_dict("netG.pth"), "netG.pth")
        if "layout" not in name:
            config = case.config
            size = config["image_size"] * (2 if config["num_channels"] == 12 else 1)
            order = "pytorch_wavelets" if config.get("use_pytorch_wavelet") else "dwt_2d"
            flags = ["--size", size, "--timesteps", config.get("num_timesteps", 4), "--band_order", order]
        run_command("convert", "netG.pth", "--out", "model", *flags)
        return case, ContourDiffusion.from_pretrained("model", device="cpu", precision="fp32")

    return convert


@pytest.mark.parametrize("name", ["wavediff_g_plain", "wavediff_g_wavelet", "wavediff_g_patch2", "ddgan_g"])
def test_generator_matches_the_reference_implementation(convert_case, name):
    case, model = convert_case(name)
    case.assert_close("y", model.generator(case.get_input("x"), case.get_input("t"), case.get_input("z")))


@pytest.mark.parametrize("name", ["wavediff_sample_t4", "wavediff_sample_t2"])
def test_sampling_matches_the_reference_in_both_band_orders(convert_case, name):
    case, model = convert_case(name)
    case.assert_close("image", model(case.get_input("x_init"), case.get_input("z"), case.get_input("noise")[:-1]))


@pytest.mark.parametrize(
    ("name", "flags"), [("cifar10", []), ("stl10", []), ("celeba256", ["--data", "celeba-hq-256"])]
)
def test_published_checkpoints_are_identified_by_shape(convert_case, name, flags):
    case, model = convert_case(f"wavediff_layout_{name}", *flags)
    actual, expected = model.config, case.config
    assert (actual.size, actual.timesteps) == (2 * expected["image_size"], expected["num_timesteps"])
    assert (actual.band_order == "pytorch_wavelets") == expected["use_pytorch_wavelet"]
    assert "AGPL" in model.card


def test_module_key_prefix_is_optional(convert_case, run_command):
    case, model = convert_case("wavediff_g_plain")
    torch.save({key.removeprefix("module."): x for key, x in case.state_dict("netG.pth").items()}, "bare.pth")
    run_command(
        "convert", "bare.pth", "--out", "bare", "--size", model.config.size, "--timesteps", 4, "--band_order", "dwt_2d"
    )
    assert ContourDiffusion.from_pretrained("bare").fingerprint() == model.fingerprint()


def test_missing_settings_error_names_the_flags(load_parity_case, run_expecting_error):
    torch.save(load_parity_case("wavediff_layout_celeba256").state_dict("netG.pth"), "netG.pth")
    assert "--data celeba-hq-256 or --data lsun-church" in run_expecting_error("convert", "netG.pth", "--out", "model")
    torch.save(load_parity_case("wavediff_g_plain").state_dict("netG.pth"), "netG.pth")
    assert "--band_order" in run_expecting_error(
        "convert", "netG.pth", "--out", "model", "--size", 32, "--timesteps", 4
    )


def test_unsupported_files_are_rejected(load_parity_case, run_expecting_error):
    flags = ["--out", "model", "--size", 32, "--timesteps", 4, "--band_order", "dwt_2d"]
    tensors = load_parity_case("wavediff_g_plain").state_dict("netG.pth")
    for content, message in [
        ({"weight": torch.zeros(3)}, "not a generator"),
        ({"netG_dict": tensors}, "training state"),
        (tensors | {"module.all_modules.3.extra": torch.zeros(1)}, "unexpected"),
    ]:
        torch.save(content, "file.pth")
        assert message in run_expecting_error("convert", "file.pth", *flags)


@pytest.mark.parametrize("name", ["small", "small4", "large"])
def test_discriminator_matches_the_reference_implementation(load_parity_case, name):
    case = load_parity_case(f"wavediff_d_{name}")
    config = case.config
    shape = DiscriminatorShape(
        width=config["ngf"],
        blocks=config["num_layers"],
        large=config["kind"] == "large",
        time_width=config["t_emb_dim"],
    )
    network = Discriminator(shape, Architecture(size=2 * config["image_size"], transform="haar"))
    names = {"t_embed.main": "time", "start_conv": "stem", "final_conv": "final", "end_linear": "head"}
    names |= {"conv1.0": "first", "conv2.0": "second", "dense_t1": "time", "skip.0": "shortcut"}

    def convert_key(key):
        key = re.sub(r"^conv(\d)", lambda match: f"blocks.{int(match[1]) - 1}", key.removeprefix("module."))
        return re.sub("|".join(map(re.escape, names)), lambda match: names[match[0]], key)

    network.load_state_dict({convert_key(key): x for key, x in case.state_dict("content.pth:netD_dict").items()})
    x_t, t, x_next = case.get_input("x_t").requires_grad_(), case.get_input("t"), case.get_input("x_tp1")
    logits = network(x_t, t, x_next)
    case.assert_close("logits", logits[:, None])
    norms = torch.autograd.grad(logits.sum(), x_t)[0].flatten(1).norm(dim=1)
    case.assert_close("grad_norm", norms, 1e-3)
    torch.testing.assert_close(
        compute_logits_and_r1(lambda x: network(x, t, x_next), x_t)[1], norms.square().mean() / 2
    )


@pytest.mark.parametrize("steps", [2, 4])
def test_diffusion_process_matches_the_reference_implementation(load_parity_case, steps):
    case, process = load_parity_case("wavediff_coefficients"), DiffusionProcess(steps)
    x_0, t = case.get_input("x0"), case.get_input(f"T{steps}_t").long()
    x_t, x_next = process.sample_forward_pair(x_0, t, case.get_input("noise_t"), case.get_input("noise_tp1"))
    case.assert_close(f"T{steps}_x_t", x_t)
    case.assert_close(f"T{steps}_x_tp1", x_next)
    case.assert_close(
        f"T{steps}_posterior_sample", process.sample_posterior(x_0, x_next, t, case.get_input("noise_posterior"))
    )
    x_0_weight, x_next_weight, sigma = process.coefficients[4:]
    case.assert_close(f"T{steps}_posterior_coef_x0", x_0_weight)
    case.assert_close(f"T{steps}_posterior_coef_xt", x_next_weight)
    case.assert_close(f"T{steps}_posterior_variance", sigma.square())


@pytest.mark.parametrize("order", ["dwt_2d", "pytorch_wavelets"])
def test_band_orders_match_the_reference_implementation(load_parity_case, order):
    case = load_parity_case("wavediff_coefficients")
    bands = to_bands((case.get_input("image") + 1) / 2, Architecture(transform="haar", band_order=order))
    case.assert_close(f"bands_{order.replace('dwt_2d', 'dwt2d')}", bands)
