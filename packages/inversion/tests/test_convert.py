import pytest
import torch

from freq_inversion import SEARCHES, Inverter
from nvidia_pickle import write_nvidia_pickle
from runs import create_image


@pytest.mark.parity
def test_stylegan1_matches_the_reference_implementation(run_command, load_parity_case):
    case = load_parity_case("stylegan1_g")
    torch.save(case.state_dict("karras2019stylegan.pt"), "file.pt")
    run_command("convert", "file.pt", "--out", "model")
    model = Inverter.from_pretrained("model", device="cpu")
    generator, noise = model.generator, [case.get_input(f"noise_{index}") for index in range(12)]
    case.assert_close("w", w := generator.mapping(case.get_input("z")))
    case.assert_close("img", generator(generator.broadcast(w), noise))
    case.assert_close("img_wplus", generator(case.get_input("wplus"), noise))
    assert generator.mapping.w_avg.any()
    model.save_pretrained("again")
    assert Inverter.from_pretrained("again").render(model.invert(create_image(50, 40), SEARCHES["smoke"])).size == (
        128,
        128,
    )


def test_module_key_prefix_is_ignored(run_command, load_parity_case):
    tensors = load_parity_case("stylegan1_g").state_dict("karras2019stylegan.pt")
    for name, prefix in [("bare", ""), ("wrapped", "module.")]:
        torch.save({prefix + key: x for key, x in tensors.items()}, "file.pt")
        run_command("convert", "file.pt", "--out", name)
    assert Inverter.from_pretrained("bare").fingerprint() == Inverter.from_pretrained("wrapped").fingerprint()


def test_stylegan2_pickle_is_converted(run_command, load_parity_case):
    write_nvidia_pickle("file.pkl", load_parity_case("stylegan2_ada_g").state_dict("network.pkl:G_ema"))
    run_command("convert", "file.pkl", "--out", "model")
    assert Inverter.from_pretrained("model").config.kind == "StyleGAN2"


def test_missing_key_is_reported(run_expecting_error, load_parity_case):
    tensors = load_parity_case("stylegan1_g").state_dict("karras2019stylegan.pt")
    del tensors["g_synthesis.blocks.8x8.conv1.bias"]
    torch.save(tensors, "file.pt")
    assert "8x8.conv1.bias" in run_expecting_error("convert", "file.pt", "--out", "model")
