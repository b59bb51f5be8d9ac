"""Import of StyleGAN 1 checkpoints in the PyTorch port's format, and of StyleGAN2 checkpoints through `freqkit`."""

from collections.abc import Iterator, Mapping
from itertools import count, takewhile

import torch
from torch import Tensor

from freq_inversion.networks.stylegan1 import StyleGAN1
from freqkit.models import (
    copy_state_strictly,
    create_conversion_card,
    read_third_party_checkpoint,
    wrap_checkpoint_errors,
)
from freqkit.stylegan2 import ACTIVATION_GAIN, GeneratorShape, StyleGenerator, import_stylegan2

# From this resolution on, the original upsamples with a transposed convolution, which flips the kernel.
MIN_FLIPPED_RESOLUTION = 128


def convert(file: str) -> StyleGenerator:
    """Load the StyleGAN 1 or StyleGAN2 generator in the third-party checkpoint `file`, in evaluation mode."""
    checkpoint = read_third_party_checkpoint(file)
    if not any(key.startswith("g_synthesis.") for key in checkpoint):
        return import_stylegan2(checkpoint, file)
    with wrap_checkpoint_errors(file, "StyleGAN 1"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # The checkpoint has no noise maps, so they are sampled.
        model = StyleGAN1(_infer_shape(checkpoint))
        tensors = {key: tensor for key, tensor in checkpoint.items() if not key.endswith(".kernel")}
        copy_state_strictly(dict(iterate_published_parameters(model)), tensors, file)
    # The mapping network is StyleGAN2's, which also multiplies the bias by the activation gain.
    for linear in model.mapping.layers:
        linear.get_parameter("bias").detach().div_(ACTIVATION_GAIN)
    for index in range(2, len(model.layers), 2):
        if 4 << index // 2 >= MIN_FLIPPED_RESOLUTION:
            weight = model.layers[index].get_parameter("weight").detach()
            weight.copy_(weight.flip(2, 3))
    model.estimate_mean()
    model.card = create_conversion_card("StyleGAN 1", [file], "NVIDIA's are for non-commercial use only")
    return model.eval()


def _infer_shape(tensors: Mapping[str, Tensor]) -> GeneratorShape:
    mapping_keys = list(takewhile(tensors.__contains__, (f"g_mapping.dense{index}.weight" for index in count())))
    level_keys = takewhile(
        tensors.__contains__, (f"{_get_block_prefix(level)}.epi1.top_epi.noise.weight" for level in count())
    )
    w_width, z_width = tensors[mapping_keys[0]].shape
    return GeneratorShape(
        widths=tuple(len(tensors[key]) for key in level_keys),
        z_width=z_width,
        w_width=w_width,
        mapping_layers=len(mapping_keys),
    )


def _get_block_prefix(level: int) -> str:
    return f"g_synthesis.blocks.{4 << level}x{4 << level}"


def iterate_published_parameters(model: StyleGAN1) -> Iterator[tuple[str, Tensor]]:
    """Yield each key of the published state dict, with the view of the weights of `model` that it is copied to."""
    for index, linear in enumerate(model.mapping.layers):
        yield from linear.named_parameters(f"g_mapping.dense{index}")
    yield f"{_get_block_prefix(0)}.const", model.const[None]
    yield from {"g_synthesis.torgb.weight": model.rgb_weight, "g_synthesis.torgb.bias": model.rgb_bias}.items()
    for index, layer in enumerate(model.layers):
        block, epilogue_name = _get_block_prefix(index // 2), f"epi{index % 2 + 1}"
        conv_prefix = ("", "conv.")[index] if index < 2 else ("conv0_up.", "conv1.")[index % 2]
        published_names = {
            "noise_strength": f"{epilogue_name}.top_epi.noise.weight",
            "weight": f"{conv_prefix}weight",
            "bias": f"{conv_prefix}bias",
        }
        for name, tensor in layer.named_parameters():
            yield (
                f"{block}.{published_names.get(name) or name.replace('style', f'{epilogue_name}.style_mod.lin')}",
                tensor,
            )
