"""Conversion of pytorch-AdaIN and StyTR-2 checkpoints."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from freq_styletransfer.config import Architecture, TransformerShape
from freq_styletransfer.models import AdaIN, StyTr2
from freq_styletransfer.networks.adain import Encoder, list_convolutions
from freqkit.errors import UserError
from freqkit.filesystem import redact_location
from freqkit.models import (
    copy_state_strictly,
    create_conversion_card,
    read_third_party_checkpoint,
    wrap_checkpoint_errors,
)

# The indices of the convolutions in the published nn.Sequential.
VGG_CONV_INDICES = (0, 2, 5, 9, 12, 16, 19, 22, 25, 29, 32, 35, 38, 42, 45, 48, 51)
DECODER_CONV_INDICES = (1, 5, 8, 11, 14, 18, 21, 25, 28)
# For each kind of checkpoint, a state-dict key that identifies it.
IDENTIFYING_KEYS = {
    "VGG": "0.weight",
    "decoder": "1.weight",
    "embedding": "proj.weight",
    "transformer": "new_ps.weight",
}
PUBLISHED_STYTR2_NAMES = {
    "attentions.0": "self_attn",
    "attentions.1": "multihead_attn",
    "in_proj.": "in_proj_",
    "embedding": "proj",
}


def convert(checkpoints: Sequence[str]) -> AdaIN | StyTr2:
    """Return the model stored in `checkpoints`. Each file is identified by its keys, not by its name or position."""
    state_dicts = {file: read_third_party_checkpoint(file) for file in checkpoints}
    files_by_kind = {
        kind: [file for file, tensors in state_dicts.items() if key in tensors]
        for kind, key in IDENTIFYING_KEYS.items()
    }
    counts = tuple(map(len, files_by_kind.values()))
    if counts not in ((1, 1, 0, 0), (0, 1, 1, 1), (1, 1, 1, 1)) or sum(counts) != len(state_dicts):
        raise UserError(
            "convert expects AdaIN's decoder and VGG, or StyTr2's decoder, embedding and transformer, got "
            + ", ".join(f"{len(kind_files)} {kind}(s)" for kind, kind_files in files_by_kind.items())
            + f" in {', '.join(checkpoints)}"
        )
    model: AdaIN | StyTr2
    if files_by_kind["transformer"]:
        (transformer,), (embedding,) = files_by_kind["transformer"], files_by_kind["embedding"]
        model, terms = (
            _load_stytr2(state_dicts[transformer] | state_dicts[embedding], transformer),
            "StyTR-2 states none",
        )
    else:
        (vgg,) = files_by_kind["VGG"]
        model, terms = (
            wrap_encoder(*load_published_vgg(state_dicts[vgg], vgg)),
            "pytorch-AdaIN's are under the MIT licence",
        )
    (decoder,) = files_by_kind["decoder"]
    _load_convolutions(model.decoder, DECODER_CONV_INDICES, state_dicts[decoder], decoder)
    model.card = create_conversion_card(model.architecture, list(state_dicts), terms)
    return model.eval()


def load_published_vgg(tensors: Mapping[str, Any], file: str, stages: int = 4) -> tuple[Encoder, str]:
    """Return an encoder with the first `stages` stages of the VGG-19 in `tensors`, and its model card text."""
    encoder = Encoder(Architecture(depth=4), stages)
    conv_count = len(list_convolutions(encoder))
    unused_keys = {f"{index}.{name}" for index in VGG_CONV_INDICES[conv_count:] for name in ("weight", "bias")}
    _load_convolutions(
        encoder, VGG_CONV_INDICES[:conv_count], {key: x for key, x in tensors.items() if key not in unused_keys}, file
    )
    return encoder, f"The encoder is the normalised VGG-19 in `{redact_location(file)}`.\n"


def wrap_encoder(encoder: Encoder, card: str) -> AdaIN:
    """Return an AdaIN model with the weights of `encoder`, the model card `card` and an untrained decoder."""
    model = AdaIN(encoder.architecture)
    model.encoder.load_state_dict(encoder.state_dict())
    model.card = card
    return model


def _load_stytr2(tensors: Mapping[str, Any], file: str) -> StyTr2:
    with wrap_checkpoint_errors(file, "StyTr2"):
        hidden, width = tensors["decoder.layers.0.linear1.weight"].shape
        layers = sum(bool(re.fullmatch(r"decoder\.layers\.\d+\.linear1\.weight", key)) for key in tensors)
        model = StyTr2(TransformerShape(width=width, hidden=hidden, layers=layers))
    copy_state_strictly(
        {_get_published_name(name): p for name, p in model.transformer.named_parameters()}, tensors, file
    )
    return model


def _get_published_name(name: str) -> str:
    name = re.sub(r"^(encoder_c|encoder_s|decoder)", r"\1.layers", name)
    name = re.sub(r"norms\.(\d)", lambda match: f"norm{int(match[1]) + 1}", re.sub(r"^norm", "decoder.norm", name))
    for local_name, published_name in PUBLISHED_STYTR2_NAMES.items():
        name = name.replace(local_name, published_name)
    return name


def _load_convolutions(network: nn.Module, indices: Sequence[int], tensors: Mapping[str, Any], file: str) -> None:
    layers = zip(indices, list_convolutions(network), strict=True)
    copy_state_strictly({f"{i}.{name}": p for i, conv in layers for name, p in conv.named_parameters()}, tensors, file)
