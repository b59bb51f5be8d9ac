"""StarGAN v2 with AFHQ's three domains."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from benchmarks.harness import Case, PublishedTiming, Workload, create_lazy_workload, is_gpu
from benchmarks.models import (
    create_frequency_case,
    create_inference_cases,
    create_plain_copy,
    create_training_case,
    create_training_workload,
    update_average,
)
from freq_translation import PRESETS, Config, StarGAN
from freq_translation.networks import MultiDomainEncoder
from freq_translation.objective import Objective
from freq_translation.train import create_task, prepare_batch
from freqkit.config import Adam
from freqkit.training import Batch, generate_draws, normal
from literal_stargan import LiteralTrainer

DOMAINS = ("cat", "dog", "wild")
# The preset, the minimum ratio on a GPU, and the published timing.
TRAINING_ROWS = [("afhq", 3, PublishedTiming(577, 190)), ("wdig", 5, PublishedTiming(279, 56))]


def create_cases(device: torch.device) -> Iterator[Case]:
    has_gpu, model = is_gpu(device), cache(lambda: create_networks(PRESETS["afhq"], None, device).model)
    run_inference = partial(
        StarGAN.translate, picture=torch.rand(32 if has_gpu else 2, 3, 256, 256, device=device), to="dog"
    )
    baseline, input_description = (
        create_lazy_workload(lambda: partial(run_inference, create_plain_copy(model()))),
        f"{32 if has_gpu else 2} of 256 px",
    )
    yield from create_inference_cases(
        "StarGAN v2, translate", input_description, model, run_inference, baseline, 3, PublishedTiming(39.9, 13), device
    )

    for preset, target, published in TRAINING_ROWS:
        config = replace(PRESETS[preset], optimizer=Adam(lr=0), mapping_optimizer=Adam(lr=0))
        count = config.batch_size if has_gpu else 1
        batch = {
            name: torch.rand(count, 3, config.size, config.size, device=device)
            for name in ("data", "reference", "second_reference")
        }
        batch |= {name: torch.randint(3, (count,), device=device) for name in ("data_labels", "reference_labels")}
        candidate = partial(create_candidate_step, config, batch)
        baseline = create_lazy_workload(partial(create_published_step, config, batch))
        input_description = f"batch {count}, {config.size} px"
        yield create_training_case(
            "StarGAN v2, iteration", input_description, candidate(None), baseline, target, published, device
        )
    yield create_frequency_case("StarGAN v2, iteration", input_description, candidate)


def create_networks(config: Config, frequency: Callable[..., Tensor] | None, device: torch.device) -> Objective:
    """Scale the output layer to the contrast of real images: at initialisation, most pixels would be clamped."""
    torch.manual_seed(0)
    model = StarGAN(config.architecture(DOMAINS))
    model.generator.to_rgb[-1].weight.detach().mul_(0.4)
    return Objective(model.to(device), MultiDomainEncoder(model.config, 1).to(device), frequency)


def create_candidate_step(config: Config, batch: Batch, frequency: Callable[..., Tensor] | None) -> Workload:
    return create_training_workload(
        lambda: create_task(config, create_networks(config, frequency, batch["data"].device), {}),
        batch,
        "generator_reference_loss",
    )


def create_published_step(config: Config, batch: Batch) -> Workload:
    objective = create_networks(config, None, device := batch["data"].device)
    trainer = LiteralTrainer(
        create_plain_copy(objective.model), objective.discriminator.to(memory_format=torch.contiguous_format), config
    )
    average = deepcopy(trainer.model)

    def step() -> Tensor:
        z = generate_draws({"z": normal(2, config.latent)}, len(batch["data"]), device, 0, 0, "latent")["z"]
        loss = trainer.run_iteration(prepare_batch(batch), z, 0)
        update_average(average, trainer.model, config.ema_decay)
        return loss

    return step
