"""The inference calls that are pinned in tests/fixtures/released. The generator script and the tests share them."""

import torch
from PIL import Image

from cwdiffusion import ContourDiffusion
from freq_inversion import Inverter
from freq_inversion.networks.stylegan1 import StyleGAN1
from freq_styletransfer import AdaIN, StyTr2
from freq_translation import StarGAN
from freqencoder import GuidedGenerator
from freqencoder.attributes import AttributeClassifier
from freqkit.images import to_tensor
from freqkit.stylegan2.generator import StyleGAN2

# For each architecture: its class, and its output for the images `x` and `y`.
ARCHITECTURES = {
    "AdaIN": (AdaIN, lambda model, x, y: model.stylize(x, y)),
    "StyTr2": (StyTr2, lambda model, x, y: model.stylize(x, y)),
    "StarGAN2": (
        StarGAN,
        lambda model, x, y: torch.stack([model.translate(x, "b", seed=1), model.translate(x, "a", reference=y)]),
    ),
    "StyleGAN1": (StyleGAN1, lambda model, x, y: model.generate(2, seed=1, truncation=0.7)),
    "StyleGAN2": (StyleGAN2, lambda model, x, y: model.generate(2, seed=1, truncation=0.7)),
    "Inverter": (Inverter, lambda model, x, y: model.generator(model(x[None, :, :16, :16]))),
    "GuidedGenerator": (GuidedGenerator, lambda model, x, y: model.generate(x, 2, seed=1)),
    "AttributeClassifier": (AttributeClassifier, lambda model, x, y: model.predict(torch.stack([x, y]))),
    "ContourDiffusion": (ContourDiffusion, lambda model, x, y: model.sample(2, seed=1)),
}
# For each run directory: the package and the command that train it, and the architecture to load from it.
RUNS = {
    "adain": ("freq_styletransfer", "train", "AdaIN"),
    "stytr2": ("freq_styletransfer", "train", "StyTr2"),
    "translation": ("freq_translation", "train", "StarGAN2"),
    "inversion": ("freq_inversion", "train", "Inverter"),
    "freqencoder-phase1": ("freqencoder", "train", "StyleGAN2"),
    "freqencoder-phase2": ("freqencoder", "train", "GuidedGenerator"),
    "attributes": ("freqencoder", "train-attributes", "AttributeClassifier"),
    "cwdiffusion": ("cwdiffusion", "train", "ContourDiffusion"),
}
SAVED_STEP, FINAL_STEP = 4, 6


def load_model(architecture, path):
    return ARCHITECTURES[architecture][0].from_pretrained(path, device="cpu", precision="fp32")


@torch.no_grad()
def compute_output(architecture, path):
    """The float32 output of the model at `path`. The working directory must hold `images/`."""
    x, y = (to_tensor(Image.open(f"images/{label}/0.png")) for label in "ab")
    return ARCHITECTURES[architecture][1](load_model(architecture, path), x, y).contiguous()


def build_resume_arguments(name):
    """Presets may change between releases, so every setting comes from the run's own config.yaml."""
    return [RUNS[name][1], "--config", f"runs/{name}/config.yaml", "--steps", str(FINAL_STEP)]
