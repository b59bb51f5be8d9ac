"""The basis of W+ that preconditions the latent optimisation."""

import torch
from torch import Tensor

from freqkit.runtime import Runtime, create_sample_keys, require_finite, sample_gaussian
from freqkit.stylegan2 import StyleGenerator

PROBE_COUNT = 128


def compute_principal_axes(generator: StyleGenerator, runtime: Runtime) -> Tensor:
    """Estimate, for each style, the eigenvectors of J^T J, where J is the Jacobian of `generator`.

    Adam scales each coordinate independently. In the standard basis of W, every coordinate has a component of high
    curvature; in this basis, few do.

    Returns:
        (style_count, w_width, w_width), with the eigenvectors as columns, scaled by the standard deviation of w.
    """
    resolution, gradients = generator.config.size, list[Tensor]()
    keys = create_sample_keys(0, range(PROBE_COUNT), runtime.device)
    with torch.no_grad():
        latents = generator.latents(keys)
    for batch_keys, w in zip(*(x.split(runtime.get_batch_size(resolution**2)) for x in (keys, latents)), strict=True):
        with torch.enable_grad(), runtime.autocast():
            ws = generator.broadcast(w).clone().requires_grad_()
            projection = (generator(ws) * sample_gaussian(batch_keys, 3, resolution, resolution, stream=1)).sum()
        gradients += torch.autograd.grad(projection, ws)
    gradients_by_style = torch.cat(gradients).transpose(0, 1).cpu().double()
    require_finite(gradients_by_style, "the generator's gradient")
    return (
        torch.linalg.eigh(gradients_by_style.mT @ gradients_by_style).eigenvectors.to(latents) * latents.std(0).mean()
    )
