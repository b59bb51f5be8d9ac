"""Import of WaveDiff and DDGAN generators from `netG_EPOCH.pth`."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from math import isqrt
from typing import Any

from torch import Tensor, nn

from cwdiffusion.config import Architecture, BandOrder
from cwdiffusion.networks.blocks import BlurPyramid, ResidualBlock, WaveletUp
from cwdiffusion.networks.generator import DownBlock, Generator, UpBlock
from cwdiffusion.networks.layers import SelfAttention
from cwdiffusion.sample import ContourDiffusion
from freqkit.errors import UserError
from freqkit.models import copy_state_strictly, create_conversion_card, read_third_party_checkpoint

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PublishedModel:
    """The settings that a published checkpoint does not record, and the network shape that identifies it."""

    data: str
    size: int
    timesteps: int
    band_order: BandOrder
    shape: tuple[str, int, tuple[int, ...], int]  # The transform, the width, the multipliers and the patch.


PUBLISHED_MODELS = (
    PublishedModel("cifar10", 32, 4, "pytorch_wavelets", ("haar", 128, (1, 2, 2), 1)),
    PublishedModel("stl10", 64, 4, "pytorch_wavelets", ("haar", 128, (1, 2, 2, 2), 1)),
    PublishedModel("celeba-hq-256", 256, 2, "dwt_2d", ("haar", 64, (1, 2, 2, 2, 4), 1)),
    PublishedModel("lsun-church", 256, 4, "pytorch_wavelets", ("haar", 64, (1, 2, 2, 2, 4), 1)),
    PublishedModel("celeba-hq-512", 512, 2, "pytorch_wavelets", ("haar", 64, (1, 1, 2, 2, 4, 4), 1)),
    PublishedModel("celeba-hq-1024", 1024, 2, "dwt_2d", ("haar", 64, (1, 1, 2, 2, 4, 4), 2)),
    PublishedModel("cifar10", 32, 4, "pytorch_wavelets", ("none", 128, (1, 2, 2, 2), 1)),
    PublishedModel("celeba-hq-256", 256, 2, "pytorch_wavelets", ("none", 64, (1, 1, 2, 2, 4, 4), 1)),
    PublishedModel("lsun-church", 256, 4, "pytorch_wavelets", ("none", 64, (1, 1, 2, 2, 4, 4), 1)),
)


def convert(
    file: str,
    data: str | None = None,
    size: int | None = None,
    timesteps: int | None = None,
    band_order: BandOrder | None = None,
) -> ContourDiffusion:
    """Load the generator in the third-party checkpoint `file`.

    The network shape is inferred from the tensors. `size`, `timesteps` and `band_order` default to those of the
    published model with that shape; `data` names its data set where several have the same shape.
    """
    tensors = read_third_party_checkpoint(file)
    if "netG_dict" in tensors:
        raise UserError(f"{file} is a training state; the averaged generator is in netG_EPOCH.pth beside it")
    try:
        shape, attention_levels = _infer_shape(tensors)
    except (KeyError, IndexError, ValueError, AttributeError, ZeroDivisionError):
        raise UserError(f"{file} is not a generator of WaveDiff or DDGAN") from None
    arguments = {"size": size, "timesteps": timesteps, "band_order": band_order}
    overrides = {name: value for name, value in arguments.items() if value is not None}
    settings = _resolve_settings(shape, overrides, data, file)
    resolution = settings["size"] // shape["patch"] // (1 if shape["transform"] == "none" else 2)
    attention_sides = tuple(resolution >> level for level in attention_levels)
    model = ContourDiffusion(
        Architecture(**shape, **settings, attention_sides=attention_sides, channel_attention=False)
    )
    copy_state_strictly(dict(iterate_published_parameters(model.generator)), tensors, file)
    project, terms = (
        ("DDGAN", "research or evaluation only") if shape["transform"] == "none" else ("WaveDiff", "AGPL-3.0")
    )
    title = f"{project}, {model.config.timesteps} steps at {model.config.size} px"
    model.card = create_conversion_card(title, [file], f"those of {project}'s repository are {terms}")
    return model


def _resolve_settings(
    shape: Mapping[str, Any], overrides: dict[str, Any], data: str | None, file: str
) -> dict[str, Any]:
    """Complete `overrides` from the one matching published model. Wrong settings would silently give bad samples."""
    required_names = ["size", "timesteps"] + ["band_order"] * (shape["transform"] == "haar")
    if data is None and all(name in overrides for name in required_names):
        return overrides
    shape_key = tuple(shape[name] for name in ("transform", "width", "multipliers", "patch"))
    same_shape = [published for published in PUBLISHED_MODELS if published.shape == shape_key]
    # Without --data, a flag that contradicts a published model rules that model out.
    consistent = [
        published
        for published in same_shape
        if shape["blocks"] == 2 and all(getattr(published, name) == value for name, value in overrides.items())
    ]
    matches = [published for published in same_shape if published.data == data] if data else consistent
    if len(matches) != 1:
        alternatives = [f"--data {published.data}" for published in same_shape]
        alternatives.append("all of " + ", ".join(f"--{name}" for name in required_names))
        raise UserError(f"{file} does not record its training settings: pass {' or '.join(alternatives)}")
    logger.info("identified %s as the published %s model", file, matches[0].data)
    return {name: getattr(matches[0], name) for name in required_names} | overrides


def _infer_shape(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Any], list[int]]:
    """Return the `Architecture` fields that `tensors` determine, and the indices of the levels with self-attention."""

    def get_tensor(index: int, name: str) -> Tensor | None:
        return tensors.get(f"all_modules.{index}.{name}")

    width, channels = tensors["all_modules.2.weight"].shape[:2]
    # One letter per module: B for a residual block, A for attention, and P for the pyramid layer that ends a level.
    module_count = 1 + max(int(key.split(".")[1]) for key in tensors if key.startswith("all_modules."))
    module_kinds = "".join(
        "B" if get_tensor(i, "Conv_0.bias") is not None else "A" if get_tensor(i, "NIN_0.b") is not None else "P"
        for i in range(3, module_count - 2)
    )
    *levels, last_level = module_kinds.split("P")
    blocks = levels[0].count("B") - 1
    level_starts = [3] + [index + 4 for index, kind in enumerate(module_kinds) if kind == "P"]
    # 12 channels could also be pixels with a patch size of 2, but neither project published such a model.
    band_count = 3 if channels == 3 else 12
    mapping_keys = list(takewhile(tensors.__contains__, (f"z_transform.{index}.weight" for index in count(1, 2))))
    shape = {
        "transform": "none" if band_count == 3 else "haar",
        "frequency_blocks": any("convH_0" in key for key in tensors),
        "width": width,
        "multipliers": tuple(len(tensors[f"all_modules.{start}.Conv_0.bias"]) // width for start in level_starts),
        "blocks": blocks,
        "patch": isqrt(channels // band_count),
        "style_width": tensors[mapping_keys[0]].shape[0],
        "latent": tensors[mapping_keys[0]].shape[1],
        "style_layers": len(mapping_keys) - 1,
    }
    return shape, [level for level, modules in enumerate([*levels, last_level]) if modules[1] == "A"]


def iterate_published_parameters(generator: Generator) -> Iterator[tuple[str, Tensor]]:
    """Yield each key of the published state dict, with the view of the weights of `generator` that it is copied to."""
    for index, layer in enumerate(generator.mapping):
        yield from layer.named_parameters(f"z_transform.{index + 1}")
    for index, module in enumerate(list_modules_in_published_order(generator)):
        for name, tensor in _iterate_module_parameters(module, generator):
            yield f"all_modules.{index}.{name}", tensor


def list_modules_in_published_order(generator: Generator) -> list[nn.Module]:
    """List the modules of `generator` in the order of the published network's `all_modules`."""
    modules: list[nn.Module | None] = [generator.time[0], generator.time[2], generator.stem]
    for down_block in generator.descents:
        assert isinstance(down_block, DownBlock)
        modules += [module for pair in zip(down_block.blocks, down_block.attentions, strict=True) for module in pair]
        modules += [down_block.down, down_block.pyramid] if down_block.down else []
    modules += [generator.bottleneck.first, generator.bottleneck.attention, generator.bottleneck.second]
    for up_block in generator.ascents:
        assert isinstance(up_block, UpBlock)
        modules += [*up_block.blocks, up_block.attention, up_block.up]
    modules += [generator.head_norm, generator.head]
    return [module for module in modules if module is not None and not isinstance(module, nn.Identity)]


def _iterate_module_parameters(module: nn.Module, generator: Generator) -> Iterator[tuple[str, Tensor]]:
    if isinstance(module, ResidualBlock):
        layers = {"Conv_0": module.first, "Conv_1": module.second, "Conv_2": module.shortcut}
        for name, layer in (layers | ({"convH_0": module.mix} if isinstance(module, WaveletUp) else {})).items():
            yield from layer.named_parameters(name)
        conditioning = generator.conditioning
        for kind in ("weight", "bias"):
            styles = getattr(conditioning.styles, kind).detach().split(conditioning.style_sizes)
            times = getattr(conditioning.times, kind).detach().split(conditioning.time_sizes)
            for norm_index in (0, 1):
                yield f"GroupNorm_{norm_index}.style.{kind}", styles[2 * module.condition_index + norm_index]
            yield f"Dense_0.{kind}", times[module.condition_index]
    elif isinstance(module, SelfAttention):
        yield from module.norm.named_parameters("GroupNorm_0")
        weights, biases = (*module.qkv.weight.chunk(3), module.out.weight), (*module.qkv.bias.chunk(3), module.out.bias)
        for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            yield from {f"NIN_{index}.W": weight.T, f"NIN_{index}.b": bias}.items()
    else:
        yield from module.named_parameters("Conv2d_0" if isinstance(module, BlurPyramid) else "")
