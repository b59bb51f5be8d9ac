"""A small GAN that exercises every feature of the trainer: two networks, a lazy R1 penalty, a decaying weight,
batch norm, dropout, a minibatch statistic and a moving average. It also runs as a script."""

import sys
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import softplus

from freqkit import cli
from freqkit.config import Adam, TrainConfig
from freqkit.data import Feed, open_source
from freqkit.models import Model
from freqkit.training import Network, Phase, Preview, Task, fit, normal

IMAGE_SIZE, LATENT_SIZE, R1_EVERY, EMA_DECAY = 8, 6, 3, 0.9


@dataclass(frozen=True)
class GeneratorConfig:
    dropout: float = 0.1
    padding: int = 1


class Generator(Model):
    Config = GeneratorConfig
    architecture = "ToyGenerator"

    def __init__(self, config):
        super().__init__(config)
        self.layers = nn.Sequential(
            *(nn.Linear(LATENT_SIZE, 8 * 16, bias=False), nn.Unflatten(1, (8, 4, 4)), nn.BatchNorm2d(8), nn.SiLU()),
            *(nn.Dropout(config.dropout), nn.Upsample(scale_factor=2), nn.Conv2d(8, 3, 3, padding=1), nn.Sigmoid()),
        ).to(memory_format=torch.channels_last)
        # Enlarges the checkpoint, so that a test can kill the process during a save.
        self.padding = nn.Parameter(torch.zeros(config.padding), requires_grad=False)

    def forward(self, z):
        return self.layers(z)


class Discriminator(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2, padding=1), nn.SiLU(), nn.Flatten())
        self.head = nn.Linear(8 * 16, 1)

    def forward(self, x):
        h = self.features(x)
        return self.head(h + (h.var(0, correction=0) + 1e-4).sqrt().mean())


@dataclass(frozen=True, kw_only=True)
class Config(TrainConfig):
    data: str = ""
    steps: int = 8
    batch_size: int = 4
    precision: str = "fp32"
    log_every: int = 1
    optimizer: Adam = Adam(lr=2e-3, betas=(0.5, 0.9), schedule="cosine", schedule_steps=200)  # noqa: RUF009
    dropout: float = 0.1
    padding: int = 1


def get_diversity_weight(step):
    return -0.1 * max(0.0, 1 - step / 50)


def create_task(config, device):
    generator_config = GeneratorConfig(config.dropout, config.padding)
    G = Generator.from_pretrained(config.init, device=device) if config.init else Generator(generator_config)
    D = Discriminator()

    def compute_discriminator_losses(batch):
        return {"real": softplus(-D(batch["data"])).mean(), "fake": softplus(D(G(batch["z"]))).mean()}

    def compute_penalty(batch):
        logits, compute_vjp = torch.func.vjp(D, batch["data"])
        return {"r1": compute_vjp(torch.ones_like(logits))[0].square().sum((1, 2, 3)).mean()}

    def compute_generator_losses(batch):
        fake = G(batch["z"])
        return {"adversarial": softplus(-D(fake)).mean(), "diversity": fake.std(0).mean()}

    latent_draws = {"z": normal(LATENT_SIZE)}
    return Task(
        model=G,
        networks={"G": Network(G, config.optimizer), "D": Network(D, config.optimizer)},
        phases=[
            Phase("d", compute_discriminator_losses, updates=["D"], draws=latent_draws),
            Phase("penalty", compute_penalty, updates=["D"], weights={"r1": 0.5 * R1_EVERY}, every=R1_EVERY),
            Phase(
                "g",
                compute_generator_losses,
                updates=["G"],
                weights={"diversity": get_diversity_weight},
                draws=latent_draws,
            ),
        ],
        feeds={"data": Feed(open_source(config.data), IMAGE_SIZE, IMAGE_SIZE + 2, flip=True)},
        preview=Preview(lambda model, batch: [batch["data"], model(batch["z"])], draws=latent_draws),
        ema_decay=EMA_DECAY,
        judge=lambda: (
            lambda model: {"eval/brightness": model(torch.randn(16, LATENT_SIZE, device=device)).mean().item()}
        ),
    )


def train(config: Config):
    return fit(config, create_task)


def main(arguments):
    cli.main("toy", {"train": cli.Command(train, presets={"toy": Config()})}, ["train", *map(str, arguments)])


if __name__ == "__main__":
    main(sys.argv[1:])
