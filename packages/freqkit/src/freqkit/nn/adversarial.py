"""The adversarial losses and the minibatch standard deviation, which all GAN discriminators share."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import softplus

from freqkit.nn.convolution import conv2d


def compute_real_loss(logits: Tensor) -> Tensor:
    """Return the mean logistic loss of `logits` for the label "real". It is also the non-saturating generator loss."""
    return softplus(-logits.float()).mean()


def compute_fake_loss(logits: Tensor) -> Tensor:
    """Return the mean logistic loss of `logits` for the label "fake"."""
    return softplus(logits.float()).mean()


def compute_logits_and_r1(discriminator: Callable[[Tensor], Tensor], real: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits of the images `real`, (B, C, H, W), and the scalar R1 penalty (Mescheder et al., 2018).

    The penalty is half the mean squared norm of the logits' gradient with respect to `real`, without the weight gamma.
    """
    # torch.compile has no double backward, but it traces `vjp` without a graph break.
    logits, compute_vjp = torch.func.vjp(discriminator, real)[:2]
    (gradient,) = compute_vjp(torch.ones_like(logits))
    return logits, gradient.float().square().sum((1, 2, 3)).mean() / 2


def conv_with_minibatch_std(
    x: Tensor, weight: Tensor, bias: Tensor | None, max_group_size: int, batch_count: int = 1
) -> Tensor:
    """Apply a padded 3x3 convolution to `x` with its minibatch standard deviation as an extra channel.

    Args:
        x: (B, C, H, W).
        weight: (C_out, C + 1, 3, 3).
        bias: (C_out,), or None.
        max_group_size: As for `compute_minibatch_std`.
        batch_count: As for `compute_minibatch_std`.
    """
    # The extra channel is spatially constant. Convolving it separately keeps C aligned for tensor cores.
    unit_response = conv2d(x.new_ones(1, 1, *x.shape[2:]), weight[:, -1:], padding=1)
    output = conv2d(x, weight[:, :-1], bias, padding=1)
    return output + compute_minibatch_std(x, max_group_size, batch_count).to(unit_response.dtype) * unit_response


def compute_minibatch_std(x: Tensor, max_group_size: int, batch_count: int = 1) -> Tensor:
    """Return the mean standard deviation over each sample's group, as (B, 1, 1, 1) (Karras et al., 2018).

    Args:
        x: (B, C, H, W).
        max_group_size: Groups have the largest size up to this that divides the batch, and evenly spaced members.
        batch_count: The number of concatenated batches in `x`, such as a real and a fake one. No group spans two.
    """
    batch_size = len(x) // batch_count
    group_size = max(size for size in range(1, max_group_size + 1) if batch_size % size == 0)
    members = x.float().unflatten(0, (batch_count, group_size, -1))
    variance = (members - members.mean(1, keepdim=True)).square().mean(1, keepdim=True)
    return (variance + 1e-8).sqrt().mean((3, 4, 5), keepdim=True).expand(-1, group_size, -1, -1, -1, -1).flatten(0, 2)
