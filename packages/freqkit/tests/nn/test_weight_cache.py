import weakref

import pytest
import torch
from torch import nn

from freqkit.nn import WeightCache, transform_weight, use_weight_cache
from toy_gan import Generator, GeneratorConfig


@pytest.fixture
def weight():
    return nn.Parameter(torch.randn(4, 4, 3, 3, generator=torch.Generator().manual_seed(0)))


@pytest.mark.parametrize(
    "modify",
    [lambda x: x * 1.001, lambda x: x.flip(3), lambda x: x.mT, lambda x: x.roll(1, 0), lambda x: x.roll(1, 1)],
    ids=["scale", "flip", "transpose", "permute outputs", "permute inputs"],
)
def test_result_is_reused_until_the_weight_changes(weight, modify):
    with torch.no_grad(), use_weight_cache(WeightCache([weight])):
        assert transform_weight(torch.neg, weight) is transform_weight(torch.neg, weight)
        weight.data.copy_(modify(weight).clone())
        assert torch.equal(transform_weight(torch.neg, weight), -weight)


def test_gradient_is_not_detached_by_an_earlier_cached_result(weight):
    with use_weight_cache(WeightCache([weight])):
        with torch.no_grad():
            transform_weight(torch.square, weight)
        transform_weight(torch.square, weight).sum().backward()
    assert torch.equal(weight.grad, 2 * weight)


def test_conversion_releases_the_cached_results(weight):
    model = Generator(GeneratorConfig())
    model.weight = weight
    result = weakref.ref(model.infer(lambda: transform_weight(torch.neg, model.weight)))
    assert result() is not None
    model.double()
    assert result() is None
