"""StarGAN v2's iteration as published: no pass is reused and no layer is folded. For tests and benchmarks."""

from copy import deepcopy

import torch
from torch.nn.functional import l1_loss, softplus


def copy_without_folding(network):
    network = deepcopy(network)
    for module in network.modules():
        if hasattr(module, "fast"):
            module.fast = False
    return network


class LiteralTrainer:
    def __init__(self, model, discriminator, config, frequency=None):
        self.model, self.D, self.config, self.frequency = (
            copy_without_folding(model),
            copy_without_folding(discriminator),
            config,
            frequency,
        )
        self.G, self.M, self.E = self.model.generator, self.model.mapping, self.model.style_encoder
        self.optimizers = {}
        for network in (self.G, self.M, self.E, self.D):
            settings = config.mapping_optimizer if network is self.M else config.optimizer
            self.optimizers[network] = torch.optim.Adam(
                network.parameters(), settings.lr, settings.betas, weight_decay=settings.weight_decay
            )

    def run_iteration(self, batch, z, step):
        """Run the four updates, and return the last one's loss."""
        target = batch["target"]
        latent = [lambda i=i: self.M(z[:, i], target) for i in (0, 1)]
        reference = [lambda name=name: self.E(batch[name], target) for name in ("reference", "second_reference")]
        self.update_networks(self.compute_discriminator_loss(batch, latent[0]), [self.D])
        self.update_networks(self.compute_discriminator_loss(batch, reference[0]), [self.D])
        self.update_networks(self.compute_generator_loss(batch, *latent, step), [self.G, self.M, self.E])
        return self.update_networks(self.compute_generator_loss(batch, *reference, step), [self.G])

    def update_networks(self, loss, networks):
        for optimizer in self.optimizers.values():
            optimizer.zero_grad()
        loss.backward()
        for network in networks:
            self.optimizers[network].step()
        return loss.detach()

    def compute_discriminator_loss(self, batch, style):
        real = batch["x"].detach().requires_grad_()
        logits = self.D(real, batch["y"])
        (gradient,) = torch.autograd.grad(logits.sum(), real, create_graph=True)
        with torch.no_grad():
            fake = self.G(real, style())
        penalty = self.config.r1_weight * gradient.square().sum((1, 2, 3)).mean() / 2
        return softplus(-logits).mean() + softplus(self.D(fake, batch["target"])).mean() + penalty

    def compute_generator_loss(self, batch, first_style, second_style, step):
        x, target, config, style = batch["x"], batch["target"], self.config, first_style()
        fake, second_fake, source_style = self.G(x, style), self.G(x, second_style()).detach(), self.E(x, batch["y"])
        loss = softplus(-self.D(fake, target)).mean() + config.style_weight * l1_loss(self.E(fake, target), style)
        loss = loss + config.cycle_weight * l1_loss(self.G(fake, source_style), x)
        loss = loss - config.diversity_weight * (1 - step / (config.diversity_steps or config.steps)) * l1_loss(
            fake, second_fake
        )
        if self.frequency:
            terms = self.frequency(self.G(x, source_style), x) + self.frequency.structure(fake, x)
            loss = loss + config.frequency_weight * terms
        return loss
