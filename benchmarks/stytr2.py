"""StyTr2 at its published size. The baseline's attention is unfused, as the published code's is."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import mse_loss

from benchmarks.adain import compute_mean_and_std, load_example_pair
from benchmarks.harness import Case, PublishedTiming, Workload, create_lazy_workload, is_gpu
from benchmarks.models import (
    create_frequency_case,
    create_inference_cases,
    create_plain_copy,
    create_training_case,
    create_training_workload,
)
from freq_styletransfer import PRESETS, StyTr2
from freq_styletransfer.config import Architecture
from freq_styletransfer.networks.adain import Encoder, list_convolutions
from freq_styletransfer.train import create_task
from freqkit.config import Adam

CONFIG = replace(PRESETS["stytr2"], optimizer=Adam(lr=0))
DROPOUT_TOLERANCE = 0.1  # The two steps drop different activations, so their losses agree only to this fraction.


def create_cases(device: torch.device) -> Iterator[Case]:
    get_networks, pair = cache(partial(create_networks, device)), load_example_pair(512, device)
    baseline = create_lazy_workload(lambda: partial(stylize_as_published, create_plain_copy(get_networks()[0]), *pair))
    yield from create_inference_cases(
        "StyTr2, stylise",
        "512 px pair",
        lambda: get_networks()[0],
        lambda m: m.stylize(*pair),
        baseline,
        4,
        PublishedTiming(28.3, 7),
        device,
    )

    batch_size = 8 if is_gpu(device) else 1
    content, style = (x.repeat(batch_size, 1, 1, 1) for x in load_example_pair(256, device))
    input_description, baseline = (
        f"batch {batch_size}, 256 px",
        create_lazy_workload(lambda: create_published_step(*map(create_plain_copy, get_networks()), content, style)),
    )

    def create_candidate_step(frequency: Callable[..., Tensor] | None) -> Workload:
        return create_training_workload(
            lambda: create_task(CONFIG, *deepcopy(get_networks()), frequency, {}),
            {"content": content, "style": style},
            "total_loss",
        )

    case = create_training_case(
        "StyTr2, training step",
        input_description,
        create_candidate_step(None),
        baseline,
        4,
        PublishedTiming(302, 75),
        device,
    )
    yield replace(case, check=partial(torch.testing.assert_close, rtol=DROPOUT_TOLERANCE, atol=0))
    yield create_frequency_case("StyTr2, training step", input_description, create_candidate_step)


def create_networks(device: torch.device) -> tuple[StyTr2, Encoder]:
    """Initialise the weights so that the activations keep their scale, and the output is within [0, 1]."""
    torch.manual_seed(0)
    model, vgg = StyTr2(CONFIG.transformer), Encoder(Architecture(depth=4), stages=5)
    for conv in list_convolutions(model.decoder) + list_convolutions(vgg):
        nn.init.kaiming_normal_(conv.weight)
    model.decoder[-1].weight.detach().mul_(0.15)
    model.decoder[-1].bias.detach().fill_(0.5)
    return model.to(device), vgg.to(device, memory_format=torch.channels_last).requires_grad_(False)


@torch.no_grad()
def stylize_as_published(model: StyTr2, content: Tensor, style: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.MATH):
        return model(content, style).clamp(0, 1)


def create_published_step(model: StyTr2, vgg: Encoder, content: Tensor, style: Tensor) -> Workload:
    optimizer = torch.optim.Adam(model.train().parameters(), lr=0)

    def normalize_features(x: Tensor) -> Tensor:
        mean, std = compute_mean_and_std(x)
        return (x - mean) / std

    def step() -> Tensor:
        with sdpa_kernel(SDPBackend.MATH):
            images = [content, style, model(content, style), model(content, content), model(style, style)]
        c, s, cs, cc, ss = map(vgg.taps, images)
        loss = 7 * sum(mse_loss(normalize_features(cs[i]), normalize_features(c[i])) for i in (-2, -1))
        loss += 10 * sum(
            sum(map(mse_loss, compute_mean_and_std(a), compute_mean_and_std(b))) for a, b in zip(cs, s, strict=True)
        )
        loss += 70 * sum(map(mse_loss, images[3:], images[:2])) + sum(map(mse_loss, cc + ss, c + s))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step
