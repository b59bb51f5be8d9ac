"""Closed-form initialisation of AdaIN's decoder: ridge regression fits each layer to invert its encoder counterpart.

The output is blurred but has the correct shapes and colours, which takes thousands of steps from random weights.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freq_styletransfer.models import AdaIN
from freq_styletransfer.networks.adain import UpConv, list_convolutions
from freqkit.progress import create_progress_bar

RIDGE = 0.03
POSITIONS_PER_IMAGE = 144
BATCH_SIZE = 16
BLOCK_SIZE = 256


@torch.no_grad()
def fit_decoder(model: AdaIN, images: Tensor) -> None:
    """Fit the decoder in place to invert the encoder on `images`, (N, 3, H, W) with H and W multiples of 8."""
    layers = list_convolutions(model.decoder)
    inputs, targets = _collect_activations(model, images.split(BATCH_SIZE))
    with create_progress_bar(len(layers), "layer") as bar:
        bar.set_description("decoder warm start")
        for conv, target in zip(layers, targets, strict=True):
            _fit_layer(conv, inputs, target)
            with model.runtime.autocast():
                inputs = [conv(x).relu_() for x in inputs]
            bar.update()
    _equalize_weight_scales(layers)


def _collect_activations(model: AdaIN, batches: Sequence[Tensor]) -> tuple[list[Tensor], list[list[Tensor]]]:
    """Return relu4_1 and each decoder layer's targets: the inputs of the encoder's convolutions, in reverse order."""
    layers = list_convolutions(model.encoder)
    layer_inputs: dict[nn.Module, list[Tensor]] = {conv: [] for conv in (*layers[:1:-1], layers[0])}
    hooks = [conv.register_forward_pre_hook(lambda conv, x: layer_inputs[conv].append(x[0])) for conv in layer_inputs]
    with model.runtime.autocast():
        features = [model.encoder(batch.to(layers[0].weight.device)) for batch in batches]
    for hook in hooks:
        hook.remove()
    targets = list(layer_inputs.values())
    # The decoder mirrors VGG-19, so with VGG-16 it has one extra layer, whose target is also relu3_1.
    return features, targets[:3] + targets[2:3] * (4 - model.config.depth) + targets[3:]


def _fit_layer(conv: nn.Conv2d, inputs: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
    """Solve the normal equations over 3x3 patches. A column of ones represents the bias, which is not penalised."""
    size = conv.weight[0].numel() + 1
    gram, cross = conv.weight.new_zeros(size, size), conv.weight.new_zeros(size, conv.out_channels)
    for x, y in zip(inputs, targets, strict=True):
        x = F.interpolate(x, scale_factor=2.0) if isinstance(conv, UpConv) else x
        windows = F.pad(x, (1, 1, 1, 1), "reflect").unfold(2, 3, 1).unfold(3, 3, 1)
        flat_indices = torch.randperm(y[:, 0].numel())[: POSITIONS_PER_IMAGE * len(y)].to(y.device)
        image, row, column = torch.unravel_index(flat_indices, y[:, 0].shape)
        patches = F.pad(windows[image, :, row, column].flatten(1).float(), (0, 1), value=1)
        for start in range(0, size, BLOCK_SIZE):  # Only the upper triangle: it is symmetric.
            gram[start : start + BLOCK_SIZE, start:].addmm_(
                patches[:, start : start + BLOCK_SIZE].T, patches[:, start:]
            )
        cross.addmm_(patches.T, y[image, :, row, column].float())
    gram = gram.triu() + gram.triu(1).T
    scatter = gram.diagonal()[:-1] - gram[-1, :-1].square() / gram[-1, -1]
    # The second term keeps the matrix invertible for constant images, whose scatter is 0.
    gram.diagonal()[:-1] += RIDGE * scatter.mean() + 1e-4 * gram.diagonal().mean()
    solution = torch.linalg.solve(gram.cpu(), cross.cpu())
    conv.load_state_dict({"weight": solution[:-1].T.reshape(conv.weight.shape), "bias": solution[-1]})


def _equalize_weight_scales(layers: Sequence[nn.Conv2d]) -> None:
    """Rescale `layers` to equal weight deviations, so that one learning rate suits all. The output is unchanged."""
    scales = torch.stack([conv.weight.std() for conv in layers]).clamp_min(1e-4)
    factors = scales.log().mean().exp() / scales
    for conv, factor, cumulative_factor in zip(layers, factors, factors.cumprod(0), strict=True):
        assert conv.bias is not None
        conv.weight *= factor
        conv.bias *= cumulative_factor
