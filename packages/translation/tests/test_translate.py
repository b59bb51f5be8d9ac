"""`StarGAN.translate` and the `translate` command."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from freqkit.images import to_tensor
from runs import assert_same_images, create_image, write_mixed_modes


@pytest.fixture
def run_translate(run_command, run_directory):
    for seed, (name, size) in enumerate({"a.png": (45, 33), "b.png": (32, 32)}.items()):
        create_image(*size, seed).save(name)
    return lambda *flags: run_command(
        "translate",
        *flags,
        "--model",
        run_directory,
        "--to",
        "red",
        "--out",
        "out",
        "--device",
        "cpu",
        "--precision",
        "fp32",
    )


@pytest.mark.parametrize("size", [(1, 1), (45, 33), (3, 700), (200, 130)])
def test_output_has_input_size(model, size):
    assert model.translate(create_image(*size).convert("L"), "red").size == size
    assert model.translate(torch.rand(2, 3, *size), "red", reference=torch.rand(2, 3, 9, 20)).shape == (2, 3, *size)


def test_pil_images_and_tensors_agree(model):
    image = create_image(48, 32)
    torch.testing.assert_close(
        to_tensor(model.translate(image, "red")), model.translate(to_tensor(image), "red"), atol=0.51 / 255, rtol=0
    )


def test_domain_seed_and_reference_each_change_output(model):
    x = torch.rand(3, 32, 32)
    results = [
        model.translate(x, "red"),
        model.translate(x, "blue"),
        model.translate(x, "red", seed=1),
        model.translate(x, "red", reference=x),
    ]
    assert torch.pdist(torch.stack(results).flatten(1)).min() > 0.1 and torch.equal(
        results[0], model.translate(x, "red")
    )


def test_exported_model_matches_eager(model):
    inputs = torch.rand(2, 3, 32, 48), torch.randn(2, 4)
    torch.testing.assert_close(torch.export.export(model, inputs).module()(*inputs), model(*inputs), atol=1e-4, rtol=0)


def test_command_writes_one_file_per_input_and_style(run_translate, model):
    run_translate("a.png", "b.png", "--count", 2, "--seed", 3)
    run_translate("a.png", "--reference", "b.png")
    assert sorted(path.stem for path in Path("out").iterdir()) == [
        "a_red_b",
        *(f"{x}_red_seed3-{i}" for x in "ab" for i in (0, 1)),
    ]
    for name, options in [("b", {"reference": Image.open("b.png")}), ("seed3-0", {"seed": 3})]:
        expected = model.translate(Image.open("a.png"), "red", **options)
        torch.testing.assert_close(
            to_tensor(Image.open(f"out/a_red_{name}.png")), to_tensor(expected), atol=1.01 / 255, rtol=0
        )


def test_single_input_writes_single_output(run_translate):
    run_translate("a.png")
    assert [(path.name, Image.open(path).size) for path in Path("out").iterdir()] == [("a_red_seed0-0.png", (45, 33))]


def test_grayscale_and_rgba_inputs_match_rgb_equivalents(run_command, run_directory):
    for name in write_mixed_modes(Path()):
        for flags in ([], ["--grid"]):
            run_command(
                "translate",
                f"{name}/0.png",
                f"{name}/1.png",
                "--reference",
                name,
                "--model",
                run_directory,
                "--to",
                "red",
                "--out",
                f"{name}-out",
                *flags,
            )
    assert_same_images(Path("mixed-out"), Path("plain-out"))


def test_grid_size_and_animation_frame_count(run_translate):
    run_translate("a.png", "b.png", "--reference", "a.png", "b.png", "--grid")
    run_translate("a.png", "--count", 3, "--frames", 4)
    assert Image.open("out/grid_red_a.png").size == (3 * 34, 3 * 34)
    assert Image.open("out/a_red_seed0-0_animation.webp").n_frames == 2 * 8


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--to", "pink"], "blue, green, red"),
        (["--frames", 3], "two styles"),
        (["--masks", "."], "no masks"),
        (["--size", 2], "--size"),
    ],
)
def test_invalid_flags_are_rejected(run_expecting_error, run_directory, data_directory, flags, expected_message):
    assert expected_message in run_expecting_error(
        "translate", data_directory / "val/red/0.png", "--model", run_directory, "--to", "red", "--out", "out", *flags
    )


def test_command_skips_unneeded_imports(run_directory, data_directory, tmp_path):
    script = """
import sys
from freq_translation.cli import main
assert "torch" not in sys.modules
main(sys.argv[1:])
assert not {"datasets", "accelerate", "timm", "kornia", "torchmetrics", "torch._dynamo"} & sys.modules.keys()
"""
    arguments = ["translate", data_directory / "val/red", "--model", run_directory, "--to", "blue", "--out", tmp_path]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)


def test_translate_applies_exif_orientation(model):
    image = create_image(48, 32)
    image.getexif()[0x0112] = 6
    assert model.translate(image, "red").size == (32, 48)


def test_colliding_reference_names_are_rejected(run_expecting_error, run_directory):
    for name in ("styles/a/b.png", "styles/a-b.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        create_image(40, 40, 0).save(name)
    flags = ["--reference", "styles", "--model", run_directory, "--to", "red", "--out", "out"]
    assert "a-b_red_a-b.png" in run_expecting_error("translate", "styles/a-b.png", *flags)
