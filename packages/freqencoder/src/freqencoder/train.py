"""Trains a StyleGAN2 and then its frequency encoder: `accelerate launch -m freqencoder.train --help`."""

if __name__ == "__main__":  # before the imports below, so that --help imports no torch
    from freqencoder.declaration import TASK

    TASK.run_training_script()

import logging
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from freqencoder.config import Architecture, Config, GanSettings
from freqencoder.evaluate import create_validation_scorer
from freqencoder.generate import GuidedGenerator
from freqencoder.objective import Gan, GeneratorObjective, compute_drifting_losses, compute_encoder_losses
from freqkit.config import Adam, require_nonempty
from freqkit.data import Feed, open_source
from freqkit.errors import UserError
from freqkit.models import find_model, read_architecture
from freqkit.stylegan2 import StyleGAN2
from freqkit.training import (
    Batch,
    DriftingLoss,
    Network,
    Phase,
    Preview,
    Task,
    TrainingResult,
    fit,
    integers,
    normal,
    ramped,
)

logger = logging.getLogger(__name__)

# Unit weights give pixels far outside [-1, 1], where the range penalty would dominate the first updates.
DRIFTING_RGB_GAIN = 0.15
# Demodulation cancels this factor, so it only raises the convolutions' learning rate relative to the other layers'.
DRIFTING_CONV_GAIN = 0.2


def train(config: Config) -> TrainingResult:
    """Train into the run directory `config.out`, or resume the run there.

    Returns:
        The last step, and whether the run is finished.
    """
    if config.generator and config.init:
        raise UserError("--generator freezes a generator and --init fine-tunes it; pass one, not both")
    if config.gan_steps:
        require_nonempty(data=config.data)
    config = config.with_steps()
    steps, gan_steps = config.steps or 0, config.gan_steps
    schedule_lengths = {
        "gan.optimizer.schedule_steps": min(steps, gan_steps),
        "optimizer.schedule_steps": max(steps - gan_steps, 0),
    }
    result = fit(config, build_task, schedule_lengths)
    if result.finished and result.step <= config.gan_steps:
        logger.info(f"the encoder is untrained: phase 2 begins after step {config.gan_steps} (--gan.steps)")
    return result


def build_task(config: Config, device: torch.device) -> Task:
    """Open the data, create or load the model, and return the `Task` for `fit`."""
    source = open_source(config.data, config.data_options) if config.data else None
    model = _create_initial_model(config, device)
    feed, drifting = Feed(source, model.size, flip=config.flip) if source else None, None
    if feed and config.uses_drifting_loss:
        drifting = DriftingLoss(config.drifting, feed, config.batch_size, device)
        feed = drifting.feed
    task = create_task(config, model, {"data": feed} if feed else {}, drifting)
    settings = _get_model_settings(config, model.config)
    return replace(task, judge=partial(create_validation_scorer, config, device), model_settings=settings)


def _get_model_settings(config: Config, architecture: Architecture) -> dict[str, Any]:
    shape = architecture.generator
    settings = asdict(architecture.encoder) | {"size": shape.size}
    if config.gan_steps:
        settings |= {"gan.latent": shape.z_width, "gan.mapping_layers": shape.mapping_layers}
        settings |= {"gan.mapping_rate": shape.mapping_rate}
        if config.gan.generator_shape(shape.size).widths != shape.widths:  # Several pairs give the same widths.
            settings |= {"gan.channel_base": shape.widths[-1] * shape.size, "gan.channel_max": max(shape.widths)}
    return settings


def create_task(
    config: Config, model: GuidedGenerator, feeds: dict[str, Feed], drifting: DriftingLoss | None = None
) -> Task:
    """Return the two-stage `Task`. `model.generator` is the trained generator's moving average, frozen in phase 2."""
    encoder_start, settings = config.gan_steps, config.gan
    encoder_phase = _create_encoder_phase(config, model, drifting if config.drifting_weight else None)
    networks = {"encoder": Network(model.encoder, config.optimizer, start=encoder_start)}
    task = Task(model, networks, [encoder_phase], feeds, Preview(_render_preview, {"key": integers(2**62)}))
    trainable_generator = deepcopy(model.generator).requires_grad_(True) if encoder_start else None
    model.generator.requires_grad_(False)
    if trainable_generator is None:
        return task
    if drifting and settings.loss == "drifting":
        objective = GeneratorObjective(trainable_generator, settings)
        phases, discriminators = _create_drifting_phases(objective, settings, drifting), {}
    else:
        objective = gan = Gan(trainable_generator, settings, config.batch_size)
        optimizer = _adjust_for_lazy_penalty(settings.optimizer, settings.r1_gamma, settings.r1_every)
        phases, discriminators = create_gan_phases(gan, settings), {"D": Network(gan.D, optimizer)}
    optimizer = _adjust_for_lazy_penalty(settings.optimizer, settings.path_weight, settings.path_every)
    decay = ramped(0.5 ** (config.batch_size / settings.ema_images))
    return replace(
        task,
        networks=networks | {"G": Network(objective.G, optimizer)} | discriminators,
        phases=[*(replace(phase, stop=encoder_start) for phase in phases), encoder_phase],
        averaged=(model.generator, trainable_generator),
        ema_decay=lambda step: decay(step) if step < encoder_start else 1.0,
    )


def create_gan_phases(gan: Gan, settings: GanSettings) -> list[Phase]:
    r1_weights = {"r1": settings.r1_gamma * settings.r1_every}
    return [
        Phase("generator", gan.compute_generator_losses, ["G"], draws=gan.draws),
        *_create_path_phases(gan, settings),
        Phase("discriminator", gan.compute_discriminator_losses, ["D"], {"augment_strength": 0}, gan.draws),
        *(
            [Phase("penalty", gan.compute_r1_penalty, ["D"], r1_weights, gan.real_draws, settings.r1_every)]
            if settings.r1_gamma
            else []
        ),
    ]


def _create_drifting_phases(
    objective: GeneratorObjective, settings: GanSettings, drifting: DriftingLoss
) -> list[Phase]:
    def compute_losses(batch: Batch) -> dict[str, Tensor]:
        return compute_drifting_losses(objective.generate_images(batch), batch, drifting)

    return [
        Phase("generator", compute_losses, ["G"], draws=objective.fake_draws | drifting.draws, state=drifting),
        *_create_path_phases(objective, settings),
    ]


def _create_path_phases(objective: GeneratorObjective, settings: GanSettings) -> list[Phase]:
    weights = {"path_length": settings.path_weight * settings.path_every}
    phase = Phase(
        "path", objective.compute_path_length_penalty, ["G"], weights, objective.path_draws, settings.path_every
    )
    return [phase] if settings.path_weight else []


def _create_encoder_phase(config: Config, model: GuidedGenerator, drifting: DriftingLoss | None) -> Phase:
    latent_draw = normal(model.config.generator.z_width)
    return Phase(
        "encoder",
        partial(compute_encoder_losses, model, config, drifting),
        ["encoder"],
        {"layout": config.layout_weight, "drifting": config.drifting_weight},
        {"z": latent_draw, "style_z": latent_draw} | (drifting.draws if drifting else {}),
        start=config.gan_steps,
        state=drifting,
    )


def _adjust_for_lazy_penalty(adam: Adam, weight: float, interval: int) -> Adam:
    """Scale the learning rate and betas for the extra update that a lazy penalty adds per `interval` steps."""
    ratio = interval / (interval + 1) if weight else 1
    return replace(adam, lr=adam.lr * ratio, betas=(adam.betas[0] ** ratio, adam.betas[1] ** ratio))


def _create_initial_model(config: Config, device: torch.device) -> GuidedGenerator:
    if config.init and read_architecture(config.init, __name__) == GuidedGenerator.architecture:
        return GuidedGenerator.from_pretrained(config.init, device=device)
    if not (location := config.init or config.generator):
        model = GuidedGenerator(Architecture(config.gan.generator_shape(config.size), config.encoder_shape))
        if config.gan.loss == "drifting":
            generator = model.generator
            for layers, gain in ((generator.to_rgbs, DRIFTING_RGB_GAIN), (generator.convs, DRIFTING_CONV_GAIN)):
                for layer in layers:
                    cast(Tensor, layer.weight).detach().mul_(gain)
        return model
    generator = StyleGAN2.from_pretrained(find_model(location, __name__), device="cpu")
    model = GuidedGenerator(Architecture(generator.config, config.encoder_shape))
    model.generator, model.card = generator, generator.card
    return model


def _render_preview(model: GuidedGenerator, batch: Batch) -> list[Tensor]:
    """Return references, unguided images and guided images. Before phase 2, the guided ones have the mean pose."""
    references = batch["data"] if "data" in batch else model.unguided(batch["key"] + 1)
    return [references, model.unguided(batch["key"]), model.guided(references, batch["key"])]
