"""LPIPS: torchmetrics' network and linear weights, on a backbone that is loaded without unrestricted unpickling."""

from functools import partial
from inspect import getfile
from pathlib import Path

import torch
from torch import Tensor

from freqkit.evaluation.metrics.definitions import PairedFunction
from freqkit.evaluation.metrics.pixel import require_min_side_length
from freqkit.evaluation.options import MetricOptions
from freqkit.evaluation.weights import WeightsFile
from freqkit.models import download_from_hub, download_from_url, load_restricted
from freqkit.nn import convert_to_channels_last

ALEX_SHA256 = "7be5be79"
VGG_SHA256 = ("397923af", "57b02691")  # torchvision's file and timm's, which hold the same convolutions


def load_lpips(options: MetricOptions, device: torch.device) -> tuple[PairedFunction, str]:
    """Return the LPIPS function for the backbone `options.lpips`, and the backbone's name for the label."""
    from torchmetrics.functional.image.lpips import _LPIPS  # The public class always downloads its own backbone.
    from torchvision.models import AlexNet_Weights

    name, advice = options.lpips, "pass a file with --lpips_weights"
    if name == "alex":
        download = partial(download_from_url, AlexNet_Weights.IMAGENET1K_V1.url, ALEX_SHA256)
        weights = WeightsFile.find(options.lpips_weights, download, name, f"{advice}, or use --lpips vgg")
        backbone, min_side_length = name + weights.get_label_suffix(ALEX_SHA256), 31
    else:
        download = partial(download_from_hub, "timm/vgg16.tv_in1k")
        weights = WeightsFile.find(options.lpips_weights, download, name, advice)
        backbone, min_side_length = name + weights.get_label_suffix(*VGG_SHA256), 16
    with weights.open_tensors(name) as tensors:
        network = _LPIPS(pretrained=False, net=name, pnet_rand=True)
        # Its "slice2.5.weight" is torchvision's "features.5.weight".
        keys = network.net.state_dict()
        network.net.load_state_dict({key: tensors["features." + key.split(".", 1)[1]] for key in keys})
    linear_weights = load_restricted(Path(getfile(_LPIPS)).parent / "lpips_models" / f"{name}.pth")
    for index, layer in enumerate(network.lins):
        layer.load_state_dict({"model.1.weight": linear_weights[f"lin{index}.model.1.weight"]})
    convert_to_channels_last(network)
    network.to(device)

    def compute_lpips(outputs: Tensor, references: Tensor) -> Tensor:
        require_min_side_length(outputs, min_side_length, "LPIPS")
        return network(outputs, references, normalize=True).flatten()

    return compute_lpips, backbone
