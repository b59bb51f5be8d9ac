"""The minibatch standard deviation and the R1 penalty."""

import torch
import torch.nn.functional as F

from freqkit.nn import fir
from freqkit.nn.adversarial import compute_logits_and_r1, conv_with_minibatch_std
from freqkit.nn.convolution import Conv2d
from runs import assert_compiles_fullgraph


def test_minibatch_std_acts_as_an_extra_channel():
    x, weight = torch.randn(6, 4, 3, 3), torch.randn(5, 5, 3, 3)
    deviations = torch.stack([x[index % 2 :: 2].std(0, correction=0).mean() for index in range(6)])
    concatenated = torch.cat([x, deviations.view(6, 1, 1, 1).expand(-1, -1, 3, 3)], 1)
    torch.testing.assert_close(
        conv_with_minibatch_std(x, weight, None, max_group_size=4), F.conv2d(concatenated, weight, padding=1)
    )


def test_r1_has_the_gradients_of_a_double_backward():
    network, x = torch.nn.ModuleList([Conv2d(3, 4, 3, padding=1), Conv2d(4, 4, 3, stride=2)]), torch.randn(2, 3, 12, 12)

    def discriminator(x):
        return (
            fir.fir_downsample(fir.fir_upsample(network[1](fir.fir_blur(network[0](x).tanh(), 1))))
            .tanh()
            .sum((1, 2, 3))
        )

    (gradient,) = torch.autograd.grad(discriminator(x.requires_grad_()).sum(), x, create_graph=True)
    expected, actual = gradient.square().sum() / 4, compute_logits_and_r1(discriminator, x)[1]
    torch.testing.assert_close(*(torch.autograd.grad(loss, list(network.parameters())) for loss in (actual, expected)))
    assert_compiles_fullgraph(lambda batch: {"r1": compute_logits_and_r1(discriminator, batch)[1]}, x.detach(), network)
