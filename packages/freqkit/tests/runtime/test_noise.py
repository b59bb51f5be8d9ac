"""The counter-based random numbers."""

import torch
from scipy import stats

from freqkit.runtime.noise import create_sample_keys, mix_bits, sample_gaussian

CPU = torch.device("cpu")


def test_mix_bits_matches_splitmix64():
    def mix_reference(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    numbers = [1, -5, 2**62 + 12345]
    assert [n % 2**64 for n in mix_bits(torch.tensor(numbers)).tolist()] == [mix_reference(n % 2**64) for n in numbers]


def test_noise_is_normal_and_independent():
    keys = create_sample_keys(0, range(4), CPU)
    noise = torch.cat([sample_gaussian(keys, 50_000), sample_gaussian(keys, 50_000, stream=1)])
    assert stats.kstest(noise.flatten(), "norm").pvalue > 0.01
    assert (torch.cat([noise, noise.roll(1, 1)]).corrcoef() - torch.eye(16)).abs().max() < 0.02
    assert torch.equal(sample_gaussian(create_sample_keys(0, [2], CPU), 100)[0], noise[2, :100])
