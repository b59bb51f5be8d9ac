from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from freqencoder import PRESETS
from freqencoder.config import EncoderShape
from freqencoder.networks import augment
from freqencoder.networks.encoder import select_frequencies
from freqencoder.objective import PATH_LENGTH_EMA_RATE, Gan
from freqkit.stylegan2 import StyleGAN2
from freqkit.training import generate_draws
from runs import assert_compiles_fullgraph

CPU, SMOKE = torch.device("cpu"), PRESETS["smoke"]


@pytest.fixture(autouse=True)
def seed_global_generator():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("band", "mask", "bin_count"),
    [("low", "square", 441), ("low", "round", 317), ("high", "square", 1024 - 441), ("none", "round", 1024)],
)
def test_frequency_selection_matches_numpy_fft(band, mask, bin_count):
    images = torch.rand(1, 3, 64, 64)
    grey = np.tensordot([0.299, 0.587, 0.114], images[0].numpy(), 1).reshape(32, 2, 32, 2).mean((1, 3))
    k, m = np.abs(np.mgrid[-16:16, -16:16])
    low = (np.maximum(k, m) if mask == "square" else np.hypot(k, m)) <= 10
    pass_band = {"low": low, "high": ~low, "none": low | True}[band]
    expected = np.fft.ifft2(np.fft.ifftshift(np.fft.fftshift(np.fft.fft2(grey)) * pass_band)).real
    assert pass_band.sum() == bin_count
    np.testing.assert_allclose(
        select_frequencies(images, 32, EncoderShape(band=band, mask=mask))[0, 0], expected, atol=1e-5
    )


def apply_augmentation(images, strength, enabled_gates=None):
    layer = augment.AdaptiveAugmentation(0.6, 0.1)
    parameters = augment.sample_augment_parameters(len(images), torch.Generator().manual_seed(0))
    layer.strength.fill_(strength)
    if enabled_gates is not None:
        parameters[:, [index for index in range(augment.GATE_COUNT) if index not in enabled_gates]] = 1
    return layer(images, parameters)


def test_augmentation_at_zero_strength_is_the_identity():
    images = torch.randn(4, 3, 8, 8)
    torch.testing.assert_close(apply_augmentation(images, 0), images)


def test_flips_and_90_degree_rotations_give_all_eight_symmetries():
    image = torch.randn(3, 8, 8)
    symmetries = torch.stack([x.rot90(k, (1, 2)) for x in (image, image.flip(2)) for k in range(4)])
    distances = torch.cdist(
        apply_augmentation(image.expand(64, -1, -1, -1), 1, enabled_gates=[6, 7]).flatten(1), symmetries.flatten(1), p=1
    )
    assert distances.min(1).values.max() < 1e-2 and len(distances.argmin(1).unique()) == 8


def test_hue_rotation_preserves_luma_and_saturation():
    images = torch.randn(8, 3, 4, 4)
    rotated = apply_augmentation(images, 1, enabled_gates=[11])
    torch.testing.assert_close((rotated.mean(1), rotated.std(1)), (images.mean(1), images.std(1)))
    assert (rotated - images).abs().mean() > 0.3


def test_bilinear_sampling_matches_grid_sample():
    images, (x, y) = torch.randn(2, 3, 8, 8), 30 * torch.rand(2, 2, 8, 8) - 10
    expected = F.grid_sample(images, torch.stack([x, y], 3) / 3.5 - 1, padding_mode="reflection", align_corners=True)
    torch.testing.assert_close(augment._sample_bilinear(images, x, y), expected, atol=1e-4, rtol=0)


def test_augmentation_strength_tracks_overfitting():
    layer, strengths = augment.AdaptiveAugmentation(target=0.6, rate=0.4), []
    for logits in [[1, 1]] * 3 + [[1, -1]] * 3:
        layer.update_strength(torch.tensor(logits))
        strengths.append(layer.strength.item())
    assert strengths == pytest.approx([0.4, 0.8, 1, 0.6, 0.2, 0])


@pytest.fixture
def gan_and_batch():
    gan = Gan(StyleGAN2(SMOKE.gan.generator_shape(8)), replace(SMOKE.gan, augment_images=10**9), 4)
    gan.D.augment.strength.fill_(0.5)
    return gan, generate_draws(gan.draws | gan.path_draws, 6, CPU, 0) | {"data": torch.rand(6, 3, 8, 8)}


def test_path_length_penalty_matches_double_backward(gan_and_batch):
    gan, batch = gan_and_batch
    ws, noise = gan.create_generator_inputs({name: x[:3] for name, x in batch.items()})
    (gradient,) = torch.autograd.grad(
        (gan.generator(ws, noise) * batch["direction"][:3] / 8).sum(), ws, create_graph=True
    )
    lengths = gradient.square().sum(2).mean(1).sqrt()
    expected = (lengths - PATH_LENGTH_EMA_RATE * lengths.mean()).square().mean()
    actual = gan.compute_path_length_penalty(batch)["path_length"]
    gradients = [
        torch.autograd.grad(loss, list(gan.G.parameters()), materialize_grads=True) for loss in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-6)
    torch.testing.assert_close(gan.G.path_mean, PATH_LENGTH_EMA_RATE * lengths.mean())


def test_style_mixing_has_probability_0_9_and_one_uniform_crossover(gan_and_batch):
    gan, _ = gan_and_batch
    changes = gan.create_generator_inputs(generate_draws(gan.fake_draws, 2000, CPU, 0))[0].diff(dim=1).any(2)
    assert changes.sum(1).max() == 1 and changes.float().mean(0).tolist() == pytest.approx([0.3] * 3, abs=0.04)


@pytest.mark.parametrize(
    ("phase", "network"),
    [
        ("compute_generator_losses", "G"),
        ("compute_path_length_penalty", "G"),
        ("compute_discriminator_losses", "D"),
        ("compute_r1_penalty", "D"),
    ],
)
def test_each_phase_compiles_to_one_graph_with_the_same_gradients(gan_and_batch, phase, network):
    gan, batch = gan_and_batch
    assert_compiles_fullgraph(getattr(gan, phase), batch, getattr(gan, network))
