"""Pretrained VGG encoders."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from freq_styletransfer.config import Architecture
from freq_styletransfer.convert import load_published_vgg, wrap_encoder
from freq_styletransfer.models import AdaIN
from freq_styletransfer.networks.adain import Encoder, list_convolutions
from freqkit.errors import UserError, get_first_line
from freqkit.models import read_third_party_checkpoint


def create_adain(encoder: str, calibration: Iterable[Tensor], device: torch.device) -> AdaIN:
    """Return an AdaIN model with the encoder named `encoder` and an untrained decoder. See `create_encoder`."""
    return wrap_encoder(*create_encoder(encoder, calibration, device))


def create_encoder(
    name: str, calibration: Iterable[Tensor], device: torch.device, stages: int = 4
) -> tuple[Encoder, str]:
    """Return a frozen VGG encoder on `device`, and its model card text.

    Args:
        name: timm:NAME, the file or URL of the normalised VGG-19, or tiny for random weights.
        calibration: (B, 3, H, W) batches for `normalize_encoder`. The normalised VGG-19 does not consume them.
        device: The encoder's device.
        stages: The number of stages: 4 ends at relu4_1, and 5 at relu5_1.
    """
    if name == "tiny":
        encoder, card = Encoder(Architecture(width=8), stages), ""
        for conv in list_convolutions(encoder):
            nn.init.kaiming_normal_(conv.weight)
    elif name.startswith("timm:"):
        encoder, card = _load_timm_encoder(name.removeprefix("timm:"), stages)
    else:
        try:
            encoder, card = load_published_vgg(read_third_party_checkpoint(name), name, stages)
        except UserError as error:
            raise UserError(f"{error}; --encoder expects timm:NAME or the file vgg_normalised.pth") from error
        calibration = ()
    encoder.to(device, memory_format=torch.channels_last).requires_grad_(False)  # type: ignore[call-overload]
    if calibration:
        normalize_encoder(encoder, (images.to(device) for images in calibration))
    return encoder, card


@torch.no_grad()
def normalize_encoder(encoder: Encoder, calibration: Iterable[Tensor]) -> None:
    """Rescale the weights in place so that each channel's mean activation on `calibration` is 1 (Gatys et al., 2016).

    ReLU and max pooling commute with a positive factor, so each layer can cancel the previous layer's factors.
    """
    layers = list_convolutions(encoder)[1:]
    channel_means: dict[nn.Module, list[Tensor]] = {conv: [] for conv in layers}

    def record_mean(conv: nn.Module, _: object, output: Tensor) -> None:
        channel_means[conv].append(output.relu().mean((2, 3)))

    hooks = [conv.register_forward_hook(record_mean) for conv in layers]
    for images in calibration:
        encoder(images)
    for hook in hooks:
        hook.remove()
    previous_mean = torch.ones(3, device=layers[0].weight.device)
    for conv in layers:
        mean = torch.cat(channel_means[conv]).mean(0)
        # A channel that is almost inactive here would otherwise dominate the loss on images that activate it.
        mean = mean.clamp_min(0.01 * mean.mean())
        assert conv.bias is not None
        conv.weight *= previous_mean[:, None, None] / mean[:, None, None, None]
        conv.bias /= mean
        previous_mean = mean


def _load_timm_encoder(name: str, stages: int) -> tuple[Encoder, str]:
    import timm

    depth = {"vgg16": 3, "vgg19": 4}.get(name.partition(".")[0])
    if depth is None:
        raise UserError(f"--encoder timm:{name} is not a VGG-16 or VGG-19 without batch norm")
    try:
        vgg = timm.create_model(name, pretrained=True)
    except (OSError, RuntimeError) as error:
        raise UserError(f"cannot download the encoder timm:{name}: {get_first_line(error)}") from error
    encoder, pretrained_config = Encoder(Architecture(depth=depth), stages), timm.models.get_pretrained_cfg(name)
    assert pretrained_config
    input_normalization, *layers = list_convolutions(encoder)
    mean, std = torch.tensor(pretrained_config.mean), torch.tensor(pretrained_config.std)
    input_normalization.load_state_dict({"weight": torch.diag(1 / std)[..., None, None], "bias": -mean / std})
    for conv, timm_conv in zip(layers, list_convolutions(vgg), strict=False):
        conv.load_state_dict(timm_conv.state_dict())
    return encoder, f"The encoder is timm's `{name}` (ImageNet; licence: {pretrained_config.license}), rescaled.\n"
