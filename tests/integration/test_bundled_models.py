"""The models that the packages include."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import cwdiffusion
from freq_inversion import SEARCHES, Inverter
from freq_translation import StarGAN
from freqencoder import GuidedGenerator
from freqencoder.networks.encoder import correlate_bands
from freqkit.demo import FLOWERS
from freqkit.evaluation import compute_psnr
from freqkit.images import read_square, to_tensors
from freqkit.models import find_model
from task_table import TASKS

FLOWER_NAMES = ("daisy", "dandelion", "roses", "sunflowers", "tulips")


@pytest.fixture(scope="module")
def flowers():
    """Five photos that no model was trained on. The first is a white daisy."""
    return to_tensors([read_square(path, 64) for path in FLOWERS])


def compute_color_fractions(images):
    """Return the fractions of the pixels that are yellow, and that are red or pink."""
    red, green, blue = images.unbind(1)
    return ((green - blue > 0.3) & (red > green)).float().mean(), (red - green > 0.3).float().mean()


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_model_is_small_and_its_card_has_the_command_and_the_credits(task):
    directory = find_model(None, task.package)
    assert sum(path.stat().st_size for path in directory.iterdir()) < 15e6
    card = (directory / "README.md").read_text(encoding="utf-8")
    assert re.search(r"^license: cc-by", card, re.MULTILINE) and f"-m {task.package} train" in card
    assert "creativecommons.org/licenses/by/2.0" in (directory / "CREDITS.md").read_text(encoding="utf-8")


def test_diffusion_draws_the_colours_of_the_requested_class():
    model = cwdiffusion.load(device="cpu")
    assert model.config.labels == FLOWER_NAMES
    sunflowers, roses = (model.sample(8, label=label) for label in ("sunflowers", "roses"))
    (sunflower_yellow, sunflower_red), (rose_yellow, rose_red) = map(compute_color_fractions, (sunflowers, roses))
    assert sunflower_yellow > 2 * rose_yellow and rose_red > 2 * sunflower_red
    assert sunflowers.std(0).mean() > 0.1


def test_translation_makes_flowers_yellow_and_keeps_their_edges(flowers):
    model, sources = StarGAN.from_pretrained(device="cpu"), flowers[[0, 2, 3, 4]]
    assert model.config.domains == FLOWER_NAMES
    outputs = model.translate(sources, "sunflowers")
    assert compute_color_fractions(outputs)[0] > 2 * compute_color_fractions(sources)[0]
    assert torch.cosine_similarity(*(x.mean(1).diff().flatten(1) for x in (sources, outputs))).min() > 0.5


def test_guided_images_have_the_layout_of_their_reference(flowers):
    model = GuidedGenerator.from_pretrained(device="cpu")
    outputs, encoder = model.generate(flowers)[:, 0], model.encoder
    own, other = (correlate_bands(outputs, x, encoder.resolution, encoder.shape) for x in (flowers, flowers.roll(1, 0)))
    assert own.mean() > 0.7 > 0.4 > other.mean()


def test_inversions_encoder_beats_the_mean_latent_of_freqencoders_generator(flowers):
    model, search = Inverter.from_pretrained(device="cpu"), replace(SEARCHES["fast"], steps=0)
    assert model.generator.fingerprint() == GuidedGenerator.from_pretrained(device="cpu").generator.fingerprint()
    encoder_psnr, mean_psnr = (
        compute_psnr(torch.stack([x.draw(latent) for latent in x.invert_batch(flowers, search)]), flowers).mean()
        for x in (model, Inverter.around(model.generator))
    )
    assert encoder_psnr > mean_psnr + 2


@pytest.mark.parametrize(
    ("task_name", "flags"),
    [
        ("cwdiffusion", "--preset smoke --init bundled --size 64 --steps 1"),
        ("translation", "--preset smoke --init bundled --steps 1"),
        ("freqencoder", "--preset smoke --init bundled --steps 1"),
        ("freqencoder", "--preset smoke --generator bundled --steps 1"),
        ("inversion", "--preset smoke --init bundled --steps 1"),
    ],
)
def test_training_starts_from_the_bundled_model(task_name, flags, smoke_runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = TASKS[task_name]
    task.main(["train", *flags.split(), "--data", smoke_runs.get_data(), "--workers", 0, "--out", "run"])
    assert "timm:resnet18" in Path("run/model/config.json").read_text(), "only the bundled model has this record"
