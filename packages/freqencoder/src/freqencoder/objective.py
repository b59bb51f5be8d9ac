"""The losses: StyleGAN2's or the drifting loss in phase 1, and the encoder's in phase 2."""

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss

from freqencoder.config import Config, GanSettings
from freqencoder.generate import GuidedGenerator
from freqencoder.networks.augment import AdaptiveAugmentation, sample_augment_parameters
from freqencoder.networks.discriminator import Discriminator
from freqencoder.networks.encoder import correlate_bands
from freqkit.nn import compute_fake_loss, compute_logits_and_r1, compute_real_loss
from freqkit.stylegan2 import StyleGAN2, mix_styles
from freqkit.training import Batch, Draw, DriftingLoss, channels_last_normal, normal, uniform

W_AVG_EMA_RATE, PATH_LENGTH_EMA_RATE = 0.005, 0.01
RANGE_PENALTY_WEIGHT = 300


class TrainableGenerator(nn.Module):
    """The generator that receives the gradient updates, and the moving average of its path length."""

    path_mean: Tensor

    def __init__(self, generator: StyleGAN2) -> None:
        super().__init__()
        self.generator = generator
        self.register_buffer("path_mean", torch.zeros(()))


class AugmentedDiscriminator(nn.Module):
    """The discriminator, preceded by the optional augmentation."""

    def __init__(self, discriminator: Discriminator, augment: AdaptiveAugmentation | None) -> None:
        super().__init__()
        self.discriminator, self.augment = discriminator, augment

    def forward(self, images: Tensor, augment_parameters: Tensor, part_count: int = 1) -> Tensor:
        return self.discriminator(self.augment(images, augment_parameters) if self.augment else images, part_count)


class GeneratorObjective:
    """The parts of phase 1 that do not depend on its loss.

    Each loss method takes a batch with the real images in [0, 1] as `data` and its random draws, and returns scalar
    terms by name.
    """

    def __init__(self, generator: StyleGAN2, settings: GanSettings) -> None:
        self.G = TrainableGenerator(generator)
        self.generator, self.mixing_probability = generator, settings.mixing
        self.noise_resolutions = [len(noise) for noise in generator.noise]
        noise = normal(sum(resolution**2 for resolution in self.noise_resolutions))
        self.fake_draws = {"z": normal(2, generator.config.z_width), "mixing": uniform(2), "noise": noise}
        self.path_draws = self.fake_draws | {"direction": channels_last_normal(3, *[generator.config.size] * 2)}

    def generate_images(self, batch: Batch) -> Tensor:
        """Return the images for the generator's update, and update the mapping network's `w_avg`."""
        ws, noise = self.create_generator_inputs(batch)
        with torch.no_grad():
            self.generator.mapping.w_avg.lerp_(ws[:, 0].mean(0), W_AVG_EMA_RATE)
        return self.generator(ws, noise)

    def compute_path_length_penalty(self, batch: Batch) -> dict[str, Tensor]:
        """Return the path length penalty on half of the batch, and update `path_mean`."""
        batch = {name: batch[name][: max(len(batch["z"]) // 2, 1)] for name in self.path_draws}
        ws, noise = self.create_generator_inputs(batch)
        images, compute_vjp = torch.func.vjp(lambda ws: self.generator(ws, noise), ws)[:2]
        (gradient,) = compute_vjp(batch["direction"] / images.shape[-1])
        lengths = gradient.square().sum(2).mean(1).sqrt()
        mean = self.G.path_mean.clone().lerp(lengths.mean(), PATH_LENGTH_EMA_RATE)
        with torch.no_grad():
            self.G.path_mean.copy_(mean)
        return {"path_length": (lengths - mean).square().mean()}

    def create_generator_inputs(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """Return latents in W+, style-mixed with `mixing_probability`, and the noise maps of all layers."""
        style_count, (mixing_draw, crossover_draw) = self.generator.config.style_count, batch["mixing"].T
        first_w, second_w = self.generator.mapping(batch["z"].flatten(0, 1)).unflatten(0, (-1, 2)).split(1, 1)
        crossover = torch.where(
            mixing_draw < self.mixing_probability, 1 + (crossover_draw * (style_count - 1)).floor(), style_count
        )
        flat_noise = batch["noise"].split([resolution**2 for resolution in self.noise_resolutions], 1)
        noise = [
            x.unflatten(1, (1, resolution, resolution))
            for x, resolution in zip(flat_noise, self.noise_resolutions, strict=True)
        ]
        return mix_styles(first_w, second_w, crossover[:, None, None], style_count), noise


class Gan(GeneratorObjective):
    """The networks and losses of phase 1 with a discriminator."""

    def __init__(self, generator: StyleGAN2, settings: GanSettings, batch_size: int) -> None:
        super().__init__(generator, settings)
        augment = (
            AdaptiveAugmentation(settings.augment_target, batch_size / settings.augment_images)
            if settings.augment
            else None
        )
        self.D = AugmentedDiscriminator(Discriminator(generator.config, settings.deviation_group), augment)
        self.real_draws: dict[str, Draw] = {"real_augment": sample_augment_parameters}
        self.draws = self.fake_draws | self.real_draws | {"fake_augment": sample_augment_parameters}

    def compute_generator_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the non-saturating loss."""
        return {"adversarial": compute_real_loss(self.D(self.generate_images(batch), batch["fake_augment"]))}

    def compute_discriminator_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the logistic losses on real and generated images, and update the augmentation strength."""
        with torch.no_grad():
            fake = self.generator(*self.create_generator_inputs(batch))
        augment_parameters = torch.cat([batch["real_augment"], batch["fake_augment"]])
        real_logits, fake_logits = self.D(
            torch.cat([2 * batch["data"] - 1, fake]), augment_parameters, part_count=2
        ).chunk(2)
        terms = {"real": compute_real_loss(real_logits), "fake": compute_fake_loss(fake_logits)}
        if self.D.augment:
            self.D.augment.update_strength(real_logits)
            terms["augment_strength"] = self.D.augment.strength.clone()
        return terms

    def compute_r1_penalty(self, batch: Batch) -> dict[str, Tensor]:
        """Return the R1 penalty on the real images, differentiated through the augmentation."""
        _, r1 = compute_logits_and_r1(lambda images: self.D(images, batch["real_augment"]), 2 * batch["data"] - 1)
        return {"r1": r1}


def compute_drifting_losses(images: Tensor, batch: Batch, drifting: DriftingLoss) -> dict[str, Tensor]:
    """Return the drifting loss of `images`, (B, 3, H, W), and a penalty on their values outside [-1, 1]."""
    images = (images.float() + 1) / 2
    return {
        "drifting": drifting(images, batch),
        "range": RANGE_PENALTY_WEIGHT * (images - images.clamp(0, 1)).square().mean(),
    }


def compute_encoder_losses(
    model: GuidedGenerator, config: Config, drifting: DriftingLoss | None, batch: Batch
) -> dict[str, Tensor]:
    """Return the losses of phase 2.

    The paper's is `alignment`, the distance between the guiding vector and w, on images that are generated from the
    draw `z` so that their w is known. The others are on guided images, whose references are real if `batch` has `data`.
    """
    with torch.no_grad():
        w = model.generator.mapping(batch["z"])
        images = model.generator(model.generator.broadcast(w)).clamp(-1, 1)
    losses = {"alignment": (mse_loss if config.alignment == "mse" else l1_loss)(model.guide(images), w)}
    if not (config.layout_weight or drifting):
        return losses
    references, encoder = 2 * batch["data"] - 1 if "data" in batch else images, model.encoder
    guided = model.generate_unclamped(references, model.generator.mapping(batch["style_z"]))
    losses["layout"] = 1 - correlate_bands(guided.clamp(-1, 1), references, encoder.resolution, encoder.shape).mean()
    return losses | (compute_drifting_losses(guided, batch, drifting) if drifting else {})
