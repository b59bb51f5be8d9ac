"""Conversion of StarGAN v2's `100000_nets_ema.ckpt`."""

import logging
from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor

from freq_translation.config import Architecture
from freq_translation.networks import MultiDomainEncoder
from freq_translation.translate import StarGAN
from freqkit.errors import UserError
from freqkit.models import (
    copy_state_strictly,
    create_conversion_card,
    read_third_party_checkpoint,
    wrap_checkpoint_errors,
)

logger = logging.getLogger(__name__)

NETWORK_NAMES = ("generator", "mapping_network", "style_encoder")
# The published models' domain names, by image size, domain count and whether the model takes masks.
PUBLISHED_DOMAINS = {(256, 2, True): ("female", "male"), (256, 3, False): ("cat", "dog", "wild")}


def convert(file: str, domains: Sequence[str] = ()) -> StarGAN:
    """Return the model in `file`. `domains` are its training directories' sorted names, which it does not store."""
    checkpoint = read_third_party_checkpoint(file)
    with wrap_checkpoint_errors(file, "StarGAN v2"):
        tensors = {
            f"{part}.{key.removeprefix('module.')}": x for part in NETWORK_NAMES for key, x in checkpoint[part].items()
        }
        model = StarGAN(_infer_architecture(tensors, tuple(domains), file))
    # With masks, the styled blocks have no shortcut, but their unused weights were saved.
    unused_keys = {key for key in tensors if model.config.high_pass and ".decode." in key and "conv1x1" in key}
    used_tensors = {key: x for key, x in tensors.items() if key not in {*unused_keys, "generator.hpf.filter"}}
    copy_state_strictly(dict(iterate_published_parameters(model)), used_tensors, file)
    logger.info("the model's domains are %s", ", ".join(model.config.domains))
    model.card = create_conversion_card("StarGAN v2", [file], "the published ones are under CC BY-NC 4.0")
    return model.eval()


def _infer_architecture(tensors: Mapping[str, Tensor], domains: tuple[str, ...], file: str) -> Architecture:
    def count_keys(prefix: str, suffix: str) -> int:
        return sum(key.startswith(prefix) and key.endswith(suffix) for key in tensors)

    size = 4 << count_keys("style_encoder.shared.", "conv1.weight")
    domain_count = count_keys("style_encoder.unshared.", "weight")
    takes_masks = count_keys("generator.encode.", "conv1.weight") > size.bit_length() - 3
    domains = (
        domains or PUBLISHED_DOMAINS.get((size, domain_count, takes_masks)) or tuple(map(str, range(domain_count)))
    )
    if len(domains) != domain_count:
        raise UserError(f"--domains must name the {domain_count} domains of {file}, got {len(domains)}")
    laplacian = tensors.get("generator.hpf.filter")
    style, max_width = tensors["style_encoder.unshared.0.weight"].shape
    mapping_width, latent = tensors["mapping_network.shared.0.weight"].shape
    return Architecture(
        domains=domains,
        size=size,
        width=len(tensors["generator.from_rgb.bias"]),
        max_width=max_width,
        mapping_width=mapping_width,
        latent=latent,
        style=style,
        high_pass=0.0 if not takes_masks else 1.0 if laplacian is None else 8 / laplacian[1, 1].item(),
    )


def iterate_published_parameters(model: StarGAN) -> Iterator[tuple[str, Tensor]]:
    """Yield each key of the published checkpoint, with the view of `model`'s parameters that it maps to."""
    yield from model.generator.named_parameters("generator")
    yield from model.mapping.shared.named_parameters("mapping_network.shared")
    yield from iterate_encoder_parameters(model.style_encoder, "style_encoder.shared")
    for kind, layers in (("weight", model.mapping.weights), ("bias", model.mapping.biases)):
        for domain, head in enumerate(getattr(model.style_encoder.heads, kind).split(model.config.style)):
            yield f"style_encoder.unshared.{domain}.{kind}", head
            yield from ((f"mapping_network.unshared.{domain}.{2 * i}.{kind}", x[domain]) for i, x in enumerate(layers))


def iterate_encoder_parameters(encoder: MultiDomainEncoder, prefix: str) -> Iterator[tuple[str, Tensor]]:
    """Yield the shared layers' parameters, named as in the published `nn.Sequential` at `prefix`."""
    yield from encoder.body.named_parameters(prefix)
    yield from encoder.final.named_parameters(f"{prefix}.{len(encoder.body) + 1}")
