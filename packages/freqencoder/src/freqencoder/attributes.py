"""The classifier for the attribute agreement metric (the paper's section 4.3.2), and its training."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from freqencoder.config import AttributeConfig
from freqkit.config import require_nonempty
from freqkit.data import Feed, IndexedSource, open_source
from freqkit.errors import UserError, get_first_line, require_extra
from freqkit.images import fit_tensor
from freqkit.models import Model
from freqkit.training import Batch, Network, Phase, Preview, Task, TrainingResult, fit, uniform

CROP_FRACTION = 0.9
MAX_JITTER = 0.2
CUTOUT_COUNT = 4
MAX_CUTOUT_FRACTION = 0.2  # 32 px at the paper's resolution of 160 px.


@dataclass(frozen=True)
class ClassifierShape:
    """The classifier's timm backbone, attribute names and input resolution."""

    backbone: str
    attributes: tuple[str, ...]
    size: int


class AttributeClassifier(Model):
    """A timm network with one binary output per attribute."""

    Config = ClassifierShape
    architecture = "AttributeClassifier"
    config: ClassifierShape

    def __init__(self, config: ClassifierShape, pretrained: bool = False) -> None:
        super().__init__(config)
        require_extra("eval", "timm")
        import timm

        if not timm.is_model(config.backbone):
            raise UserError(f"backbone {config.backbone!r} is not a timm model")
        try:
            self.network = timm.create_model(config.backbone, pretrained, num_classes=len(config.attributes))
        except (OSError, RuntimeError) as error:
            raise UserError(f"cannot download backbone {config.backbone}: {get_first_line(error)}") from error
        self.to(memory_format=torch.channels_last)

    def forward(self, crops: Tensor) -> Tensor:
        """Return the logits of `crops` in [0, 1], which are standardised with approximate ImageNet statistics."""
        return self.network((crops - 0.45) / 0.225)

    def predict(self, images: Tensor) -> Tensor:
        """Return the attribute probabilities, (B, attribute_count), of RGB `images` in [0, 1] of any size."""
        size = self.config.size
        resized = fit_tensor(self.as_batch(images, "images"), round(size / CROP_FRACTION))
        start = (resized.shape[-1] - size) // 2
        return (
            self.infer(self.forward, crops=resized[..., start : start + size, start : start + size]).float().sigmoid()
        )


def train_attributes(config: AttributeConfig) -> TrainingResult:
    """Train an attribute classifier in the run directory `config.out`, or resume that run."""
    require_nonempty(data=config.data)
    return fit(config, create_task)


def create_task(config: AttributeConfig, device: torch.device) -> Task:
    """Create the training task. Without boolean columns in the data, each class is one attribute."""
    source = open_source(config.data, config.data_options, attributes=True)
    if not isinstance(source, IndexedSource) or len(source.label_names) < (1 if source.label_bits else 2):
        raise UserError(f"--data {config.data} must have attributes or at least 2 classes, and must not be streamed")
    if config.init:
        model = AttributeClassifier.from_pretrained(config.init, device=device)
        if model.config.attributes != source.label_names:
            raise UserError(f"the attributes of --data {config.data} differ from those of --init {config.init}")
    else:
        model = AttributeClassifier(
            ClassifierShape(config.backbone, source.label_names, config.size), config.pretrained
        )
    is_multilabel = source.label_bits

    def compute_losses(batch: Batch) -> dict[str, Tensor]:
        logits, labels = model(augment_crops(batch["data"], batch["augment"])).float(), batch["data_labels"][:, None]
        attribute_indices = torch.arange(logits.shape[1], device=logits.device)
        targets = (labels >> attribute_indices) % 2 == 1 if is_multilabel else labels == attribute_indices
        accuracy = ((logits > 0) == targets).float().mean()
        return {"attributes": binary_cross_entropy_with_logits(logits, targets.float()), "accuracy": accuracy}

    phase = Phase(
        "classifier", compute_losses, ["classifier"], {"accuracy": 0}, {"augment": uniform(2 + 4 * CUTOUT_COUNT)}
    )
    feeds = {"data": Feed(source, model.config.size, round(model.config.size / CROP_FRACTION), flip=True)}
    networks = {"classifier": Network(model.network, config.optimizer)}
    preview = Preview(lambda _, batch: [batch["data"]])
    model_settings = {"backbone": model.config.backbone, "size": model.config.size}
    return Task(model, networks, [phase], feeds, preview, least_micro_batch=2, model_settings=model_settings)


def augment_crops(images: Tensor, uniforms: Tensor) -> Tensor:
    """Apply brightness and contrast jitter and cutout, parameterised by `uniforms`, (B, 2 + 4 * CUTOUT_COUNT)."""
    (brightness, contrast), cutouts = MAX_JITTER * (2 * uniforms.T[:2, :, None, None, None] - 1), uniforms[:, 2:]
    x, y, width, height = cutouts.unflatten(1, (4, CUTOUT_COUNT, 1, 1)).unbind(1)
    coordinates = torch.linspace(0, 1, images.shape[-1], device=images.device)
    is_cut = ((coordinates - x).abs() < width * MAX_CUTOUT_FRACTION / 2) & (
        (coordinates[:, None] - y).abs() < height * MAX_CUTOUT_FRACTION / 2
    )
    return (images * (1 + contrast) + brightness).clamp(0, 1) * ~is_cut.any(1, keepdim=True)
