"""Reads NVIDIA's `.pkl` and rosinality's `.pt`, without their repositories, and executing no code from the files."""

import re
from collections.abc import Iterator, Mapping
from itertools import count, takewhile
from typing import Any

import torch
from torch import Tensor

from freqkit.errors import UserError
from freqkit.models import copy_state_strictly, create_conversion_card, wrap_checkpoint_errors
from freqkit.stylegan2.generator import StyleGAN2
from freqkit.stylegan2.shape import GeneratorShape

# The keys of the resampling filters, which are constants.
_FILTER_KEY = re.compile(r"resample_filter$|\.kernel$")


def import_stylegan2(content: Mapping[str, Any], file: str) -> StyleGAN2:
    """Return the moving-average generator in `content`, which is `read_third_party_checkpoint(file)`."""
    with wrap_checkpoint_errors(file, "StyleGAN2"):
        if "G_ema" in content:
            tensors, settings = _read_nvidia_state(content["G_ema"], file)
            terms = "those that NVIDIA publishes are for research or evaluation only"
        else:
            tensors, settings = _read_rosinality_state(content), {}
            terms = "rosinality's code is under the MIT licence, and FFHQ under CC BY-NC-SA"
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # For a file that contains no noise.
            model = StyleGAN2(GeneratorShape(**_infer_shape(tensors, file), **settings))
        targets = model.state_dict()
        defaults = {key: x for key, x in targets.items() if key.endswith(("noise", "w_avg"))}
        reshaped = {
            key: _reshape_like(x, targets.get(key)) for key, x in tensors.items() if not _FILTER_KEY.search(key)
        }
        copy_state_strictly(targets, defaults | reshaped, file)
    if "mapping.w_avg" not in tensors:
        model.estimate_mean()
    model.card = create_conversion_card("StyleGAN2", [file], terms)
    return model.eval()


def _read_nvidia_state(generator: Mapping[str, Any], file: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    modules = dict(_iterate_modules(generator, ""))
    if modules[""].get("c_dim") or any(name.startswith("mapping.embed") for name in modules):
        raise UserError(f"{file} is conditioned on class labels, which is not supported")
    if "synthesis.input." in modules:
        raise UserError(f"{file} is a StyleGAN3, which is not supported")
    if unsupported := {state.get("architecture", "skip") for state in modules.values()} - {"skip"}:
        raise UserError(f"{file} has the architecture {unsupported.pop()!r}; only 'skip' is supported")
    tensors = {
        _convert_nvidia_key(prefix + name): x
        for prefix, state in modules.items()
        for name, x in (state["_parameters"] | state["_buffers"]).items()
        if x is not None
    }
    clamp = modules["synthesis.b4.conv1."].get("conv_clamp")
    mapping_rate = modules["mapping.fc0."].get("bias_gain", GeneratorShape.mapping_rate)
    return tensors, {"clamp": None if clamp is None else float(clamp), "mapping_rate": float(mapping_rate)}


def _iterate_modules(module: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the key prefix and the attributes of each pickled module."""
    yield prefix, module["state"]
    for name, child in module["state"]["_modules"].items():
        if child is not None:
            yield from _iterate_modules(child, f"{prefix}{name}.")


def _convert_nvidia_key(key: str) -> str:
    def rename_layer(match: re.Match[str]) -> str:
        level = int(match[1]).bit_length() - 3
        return {"conv0": f"convs.{2 * level - 1}", "conv1": f"convs.{2 * level}", "torgb": f"to_rgbs.{level}"}[match[2]]

    key = re.sub(r"^synthesis\.b(\d+)\.(conv0|conv1|torgb)", rename_layer, key)
    return (
        key.replace("synthesis.b4.const", "const")
        .replace("mapping.fc", "mapping.layers.")
        .replace("noise_const", "noise")
    )


def _read_rosinality_state(content: Mapping[str, Any]) -> dict[str, Tensor]:
    tensors = {
        _convert_rosinality_key(key.removeprefix("module.")): x for key, x in content.get("g_ema", content).items()
    }
    return tensors | ({"mapping.w_avg": content["latent_avg"]} if "latent_avg" in content else {})


def _convert_rosinality_key(key: str) -> str:
    key = re.sub(r"^(convs|to_rgbs)\.(\d+)", lambda match: f"{match[1]}.{int(match[2]) + 1}", key)
    key = re.sub(r"^style\.(\d+)", lambda match: f"mapping.layers.{int(match[1]) - 1}", key)
    key = re.sub(r"^noises\.noise_(\d+)", r"convs.\1.noise", key)
    names = {"conv1.": "convs.0.", "to_rgb1.": "to_rgbs.0.", "input.input": "const", "noise.weight": "noise_strength"}
    for source_name, target_name in (
        names | {"conv.modulation": "affine", "conv.weight": "weight", "activate.": ""}
    ).items():
        key = key.replace(source_name, target_name)
    return key


def _infer_shape(tensors: Mapping[str, Tensor], file: str) -> dict[str, Any]:
    def collect_tensors(pattern: str, step: int = 1) -> list[Tensor]:
        return [tensors[key] for key in takewhile(tensors.__contains__, map(pattern.format, count(0, step)))]

    layers, widths = (
        collect_tensors("mapping.layers.{}.weight"),
        tuple(len(bias) for bias in collect_tensors("convs.{}.bias", 2)),
    )
    if (channel_count := tensors["to_rgbs.0.bias"].numel()) != 3:
        raise UserError(f"{file} generates images with {channel_count} channel(s); only RGB is supported")
    return {"widths": widths, "z_width": layers[0].shape[1], "w_width": len(layers[-1]), "mapping_layers": len(layers)}


def _reshape_like(x: Tensor, target: Tensor | None) -> Tensor:
    """Reshape `x` to the shape of `target` if they differ only in dimensions of length 1, as the formats do."""
    return x.reshape(target.shape) if target is not None and x.squeeze().shape == target.squeeze().shape else x
