import itertools
from dataclasses import replace

import pytest
import torch

import freqcore
from cwdiffusion import PRESETS, Architecture
from cwdiffusion.bands import from_bands, to_bands
from cwdiffusion.networks.discriminator import Discriminator
from cwdiffusion.networks.layers import ChannelAttention, PeriodicPositionEmbedding, stochastic_pool
from cwdiffusion.networks.subbands import DirectionalMix, extract_details, synthesize_details
from freqkit.nn import downsample, upsample

SMOKE = PRESETS["smoke"]


@pytest.fixture(autouse=True)
def seed_global_generator():
    torch.manual_seed(0)


@pytest.mark.parametrize("transform", ["wbct", "haar", "none"])
def test_band_transform_is_invertible_and_preserves_the_norm(transform):
    architecture, images = Architecture(transform=transform), torch.rand(2, 3, 32, 32)
    bands = to_bands(images, architecture)
    assert bands.shape[1:] == architecture.band_shape
    torch.testing.assert_close(from_bands(bands, architecture), images, atol=1e-5, rtol=0)
    assert bands.norm().item() * (1 if transform == "none" else 2) == pytest.approx(
        (2 * images - 1).norm().item(), rel=1e-4
    )


def test_feature_details_match_the_haar_dwt():
    x = torch.randn(2, 5, 6, 8)
    rows, columns, diagonal = freqcore.dwt(x).high[0].unbind(2)
    torch.testing.assert_close(extract_details(x), torch.cat([columns, rows, diagonal], 1) / 2)
    torch.testing.assert_close(upsample(downsample(x)) + synthesize_details(extract_details(x)), x)


@pytest.mark.parametrize("resolution", [2, 6, 8])
def test_matrix_mix_matches_filter_bank_mix(resolution):
    mix, bands = DirectionalMix(4, 5, resolution), torch.randn(2, 3, 4, resolution, resolution)
    torch.nn.init.normal_(mix.weight)
    torch.testing.assert_close(mix.mix_with_matrix(bands), mix.mix_with_filter_bank(bands), atol=1e-4, rtol=0)


@pytest.mark.parametrize("resolution", [1, 16, 36])
def test_untrained_directional_mix_is_the_identity(resolution):
    bands = torch.randn(2, 6, resolution, resolution)
    torch.testing.assert_close(DirectionalMix(2, 2, resolution)(bands), bands, atol=1e-4, rtol=0)


def test_directional_mix_can_zero_one_direction():
    mix, bands = DirectionalMix(1, 1, 16), torch.randn(1, 3, 16, 16)
    mix.weight.detach()[1, 5] = 0
    before, after = (freqcore.dfb(x, filters="orthonormal") for x in (bands, mix(bands).detach()))
    for direction, detail in itertools.product(range(8), range(3)):
        expected = before[direction][:, detail] * ((detail, direction) != (1, 5))
        torch.testing.assert_close(after[direction][:, detail], expected, atol=1e-4, rtol=0)


def test_position_embedding_has_the_packing_period():
    embedding = PeriodicPositionEmbedding(3, 4)
    torch.nn.init.normal_(embedding.code)
    y = embedding(torch.ones(1, 3, 8, 12))
    assert torch.equal(y, y[..., :4, :4].repeat(1, 1, 2, 3)) and len(y.unique()) == 3 * 16


def test_stochastic_pooling_samples_in_proportion_to_relu():
    x = torch.tensor([[3.0, 1.0, -2.0, 0.0], [-1.0, -2.0, -3.0, -6.0]]).view(1, 2, 2, 2)
    samples = stochastic_pool(x.expand(20_000, -1, -1, -1), training=True)
    assert set(samples[:, 0].tolist()) == {3, 1} and set(samples[:, 1].tolist()) == {-1, -2, -3, -6}
    assert samples.mean(0).tolist() == pytest.approx([2.5, -3], abs=0.05)
    assert stochastic_pool(x, training=False)[0].tolist() == pytest.approx([2.5, -3])


def test_channel_attention_matches_equation_1():
    attention, x = ChannelAttention(32).eval(), torch.randn(3, 32, 4, 4)
    mean, variance = (
        statistic.uniform_(0.5, 2).chunk(3) for statistic in (attention.norm.running_mean, attention.norm.running_var)
    )
    pools = [x.mean((2, 3)), x.amax((2, 3)), (x.relu() * x).sum((2, 3)) / x.relu().sum((2, 3))]
    gate = sum(attention.mlp((p - m) / (v + 1e-5).sqrt()) for p, m, v in zip(pools, mean, variance, strict=True))
    torch.testing.assert_close(attention(x), x * gate.sigmoid()[..., None, None])


@pytest.mark.parametrize("options", list(itertools.product(["wbct", "haar", "none"], [True, False], [True, False])))
def test_every_parameter_has_a_gradient_with_every_option(create_perturbed_model, options):
    settings = dict(zip(["transform", "frequency_blocks", "channel_attention"], options, strict=True))
    architecture = replace(SMOKE.architecture, size=32, width=32, patch=2, attention_sides=(8,), **settings)
    generator, x = create_perturbed_model(architecture).generator.train(), torch.randn(4, *architecture.band_shape)
    (generator(x, torch.arange(4) % 2, torch.randn(4, architecture.latent)) * x).sum().backward()
    assert [name for name, p in generator.named_parameters() if p.grad is None or not p.grad.any()] == []


def test_only_directional_bands_can_exceed_the_unit_range(create_perturbed_model):
    generator = create_perturbed_model().generator
    generator.head.weight.detach().mul_(50)
    y = generator(torch.randn(2, 12, 8, 8), torch.tensor([0, 1]), torch.randn(2, 8)).abs()
    assert y[:, :3].max() <= 1 < y[:, 3:].max()


@pytest.mark.parametrize("batch_size", [1, 5, 6, 8])
def test_discriminator_scores_concatenated_batches_independently(batch_size):
    network = Discriminator(SMOKE.discriminator, SMOKE.architecture)
    x = torch.randn(2 * batch_size, 12, 8, 8)
    x_next = torch.randn(2 * batch_size, 12, 8, 8)
    t = torch.arange(2 * batch_size) % 2
    separate_logits = [network(*part) for part in zip(x.chunk(2), t.chunk(2), x_next.chunk(2), strict=True)]
    torch.testing.assert_close(network(x, t, x_next, part_count=2), torch.cat(separate_logits), atol=1e-4, rtol=1e-4)
