"""The training losses of AdaIN and StyTr2, with the frequency terms of the WDIG paper's Eq. 10."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from freq_styletransfer.models import AdaIN, StyTr2
from freq_styletransfer.networks.adain import Encoder, Moments, apply_adain, compute_moments
from freqcore import FrequencyLoss


def compute_style_distance(output: Sequence[Moments], style: Sequence[Moments]) -> Tensor:
    """Return AdaIN's style loss as (B,): the mean squared errors of both moments, summed over the stages."""
    errors = [(a - b).square() for pair in zip(output, style, strict=True) for a, b in zip(*pair, strict=True)]
    return torch.stack([error.mean((1, 2, 3)) for error in errors]).sum(0)


def compute_adain_losses(
    model: AdaIN, frequency: FrequencyLoss | None, content: Tensor, style: Tensor, alpha: float = 1.0
) -> dict[str, Tensor]:
    """Return AdaIN's unweighted losses by name, for (B, 3, H, W) batches in [0, 1]."""
    with torch.no_grad():
        features = model.encoder(content)
        _, style_moments = model.encoder.encode_with_moments(style)
        target = apply_adain(features, style_moments[-1], alpha)
    # The reconstruction is decoded from the content's unmodified features, in one batch with the target.
    decoded = model.decoder(torch.cat([target, features]) if frequency else target)
    output_features, output_moments = model.encoder.encode_with_moments(decoded[: len(content)])
    terms = {
        "content": mse_loss(output_features.float(), target),
        "style": compute_style_distance(output_moments, style_moments).mean(),
    }
    if frequency:
        output, reconstruction = decoded[..., : content.shape[-2], : content.shape[-1]].float().chunk(2)
        terms["frequency"] = frequency(reconstruction, content, output=output)
    return terms


def compute_stytr2_losses(
    model: StyTr2, vgg: Encoder, frequency: FrequencyLoss | None, content: Tensor, style: Tensor
) -> dict[str, Tensor]:
    """Return StyTr2's unweighted losses by name, for (B, 3, H, W) batches in [0, 1].

    The pairs (content, style), (content, content) and (style, style) are decoded in one batch, from shared encodings.
    """
    images, batch_size, transformer = torch.cat([content, style]), len(content), model.transformer
    tokens = model.embed(images)
    encoded, style_encoded = transformer.encode_content(tokens), transformer.encode_style(tokens)
    queries, positions = (torch.cat([x[:batch_size], x]) for x in encoded)
    features = transformer.decode(queries, positions, torch.cat([style_encoded[batch_size:], style_encoded]))
    decoded = model.decoder(features)[..., : content.shape[2], : content.shape[3]]
    with torch.no_grad():
        input_features = vgg.extract_features(images)
    output, identities = decoded.float().split([batch_size, 2 * batch_size])
    output_features, identity_features = vgg.extract_features(output), vgg.extract_features(identities)
    content_losses = [
        mse_loss(_normalize_features(output_features[i]), _normalize_features(input_features[i][:batch_size]))
        for i in (-2, -1)
    ]
    output_moments = [compute_moments(x) for x in output_features]
    style_moments = [compute_moments(x[batch_size:]) for x in input_features]
    terms = {
        "content": _sum_losses(content_losses),
        "style": compute_style_distance(output_moments, style_moments).mean(),
        # The factor 2 turns the mean over the content and the style into their sum.
        "identity": 2 * mse_loss(identities, images),
        "feature_identity": 2
        * _sum_losses(
            [(a - b).float().square().mean() for a, b in zip(identity_features, input_features, strict=True)]
        ),
    }
    return terms | ({"frequency": frequency(identities[:batch_size], content, output=output)} if frequency else {})


def _normalize_features(x: Tensor) -> Tensor:
    mean, std = compute_moments(x)
    return (x - mean) / std


def _sum_losses(terms: list[Tensor]) -> Tensor:
    return torch.stack(terms).sum()
