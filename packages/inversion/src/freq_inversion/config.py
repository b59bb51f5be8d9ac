"""Settings and presets: `Search` for an inversion, and `Config` for training the encoder that initialises one."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from freqkit.config import (
    Adam,
    BatchSize,
    ChannelCount,
    DecayRate,
    Fraction,
    FrequencyLossName,
    LearningRate,
    Range,
    SampleCount,
    SideLength,
    TrainConfig,
    Weight,
    extract_fields,
    validate_fields,
)
from freqkit.data import SourceOptions
from freqkit.evaluation import MetricOptions
from freqkit.stylegan2 import GeneratorShape

VGG16 = "timm/vgg16.tv_in1k"
DEFAULT_STEP_COUNT, PIVOT_STEP_COUNT = 400, 50

EncoderKind = Literal["direct", "feedback"]
DirectionIndex = Annotated[int, Range(0, 16_383)]
StyleIndex = Annotated[int, Range(0, 256)]
# In standard deviations of w.
EditAmount = Annotated[float, Range(-100, 100)]


@dataclass(frozen=True)
class Architecture:
    """The generator's type and shape, and the encoder's type and width. The width is 0 if there is no encoder."""

    kind: Literal["StyleGAN1", "StyleGAN2"]
    generator: GeneratorShape
    encoder_width: int = 0
    encoder_kind: EncoderKind = "direct"


@dataclass(frozen=True, kw_only=True)
class Losses:
    """The losses between a reconstruction and its target image. The defaults are the WDIG paper's.

    Args:
        vgg: VGG-16 weights in torchvision's layout: a Hub id, a .safetensors or .pth file, or tiny (random, for tests).
        pixel_weight: The weight of the pixel MSE.
        perceptual_weight: The weight of the MSE of the VGG features. With 0, VGG-16 is neither downloaded nor run.
        frequency_loss: The frequency loss. gaussian, wavelet and fourier are the paper's single-domain ablations.
        frequency_weight: The weight of each reconstruction term of the frequency loss.
    """

    vgg: str = VGG16
    pixel_weight: Weight = 1.0
    perceptual_weight: Weight = 1.0
    frequency_loss: FrequencyLossName = "wdig"
    frequency_weight: Weight = 1.0

    def __post_init__(self) -> None:
        validate_fields(self)

    @property
    def losses(self) -> "Losses":
        """The loss settings alone, without the fields of a subclass."""
        return Losses(**extract_fields(self, Losses))


@dataclass(frozen=True, kw_only=True)
class Search(Losses):
    """The settings of a latent optimisation. The defaults are the paper's.

    Args:
        steps: The maximum number of Adam steps. 0 returns the initial latent. null means 400, or 50 with
            tune_generator.
        lr: Adam's learning rate.
        betas: The decay rates of Adam's two moment estimates.
        precondition: Run Adam in the eigenbasis of J^T J, where J is the generator's Jacobian, with the learning rate
            in standard deviations of w.
        anneal: Warm the learning rate up over the first 5 percent of the steps, and decay it to 0 over the last 60
            percent.
        coarse: The initial fraction of the steps in which the VGG input has half the resolution.
        tolerance: Stop an image early when 50 steps reduce its loss by less than this fraction. 0 disables early
            stopping.
        noise: Also optimise the noise maps. They can reproduce any image, so the latent may no longer be editable.
        tune_generator: After the search, tune the generator's weights so that the latent gives the image. The latent
            file stores the change, and edits apply it.
        tune_steps: The number of tuning steps for each image.
        tune_lr: The peak learning rate of the tuning, relative to the weights' root mean square.

    Example:
        >>> Search(steps=100, lr=0.5, anneal=True).rate(0)
        0.1
    """

    steps: Annotated[int, Range(0, 1_000_000)] | None = 5000
    lr: LearningRate = 0.01
    betas: tuple[DecayRate, DecayRate] = (0.9, 0.999)
    precondition: bool = False
    anneal: bool = False
    coarse: Fraction = 0.0
    tolerance: Fraction = 0.0
    noise: bool = False
    tune_generator: bool = False
    tune_steps: Annotated[int, Range(1, 1_000_000)] = 150
    tune_lr: LearningRate = 0.05

    @property
    def step_count(self) -> int:
        """`steps`, or its default if it is None."""
        if self.steps is not None:
            return self.steps
        return PIVOT_STEP_COUNT if self.tune_generator else DEFAULT_STEP_COUNT

    def rate(self, step: int) -> float:
        """Return the learning rate at the zero-based `step`."""
        if not self.anneal:
            return self.lr
        return self.lr * min(1, 20 * (step + 1) / self.step_count) * min(1, (1 - step / self.step_count) / 0.6)

    def create_tuning_optimizer(self) -> Adam:
        """Return the settings of the optimizer that tunes the generator."""
        return Adam(
            lr=self.tune_lr,
            betas=(0.8, 0.95),
            schedule="cosine",
            schedule_steps=self.tune_steps,
            final_lr=0.0,
            warmup_steps=self.tune_steps // 20,
            soap=True,
        )


_FAST_SEARCH = Search(
    steps=None,
    lr=0.35,
    betas=(0.9, 0.99),
    precondition=True,
    anneal=True,
    coarse=0.1,
    tolerance=1e-3,
    frequency_weight=5.0,
)

# The first preset is the default.
SEARCHES = {"fast": _FAST_SEARCH, "paper": Search(), "smoke": replace(_FAST_SEARCH, steps=10, vgg="tiny")}


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig(MetricOptions):
    """The evaluation settings. The default count is the WDIG paper's.

    Args:
        data: The target images. A source with splits provides its held-out split. In training, defaults to --data.
        data_options: The subset of that source to use.
        count: The number of images, selected at equal intervals.
        batch_size: The number of images per device and batch. The default depends on the resolution.
        metrics: mse, mae, psnr, ssim and lpips compare each image with its reconstruction; fid and kid compare the two
            sets.
    """

    data: str = ""
    data_options: SourceOptions = field(default_factory=SourceOptions)
    count: SampleCount = 50
    batch_size: BatchSize | None = None
    metrics: tuple[str, ...] = ("mse", "mae", "psnr", "ssim", "lpips", "fid")


@dataclass(frozen=True, kw_only=True)
class Config(Losses, TrainConfig):
    """The encoder's training settings.

    Args:
        generator: A StyleGAN's model directory, run directory or Hub id. Its weights are frozen.
        data: The real training images. By default, the encoder trains on samples of the generator.
        data_options: The subset of the source to use.
        load_size: Real images are resized to this short side before the random crop. By default, the generator's size.
        encoder_kind: feedback predicts each style from the image and the generator's activations under the preceding
            styles. direct predicts all styles from the image alone.
        encoder_width: The channel count of the encoder's first block.
        latent_weight: The weight of the MSE between the predicted and the true w of a generated image.
        optimizer: The encoder's optimizer.
        evaluation: The settings of --evaluate_every, which scores the encoder's prediction without optimising it.

    Example:
        >>> replace(PRESETS["small"], generator="models/ffhq", out="runs/encoder").encoder_width
        32
    """

    generator: str = ""
    data: str = ""
    data_options: SourceOptions = field(default_factory=SourceOptions)
    load_size: SideLength | None = None
    encoder_kind: EncoderKind = "direct"
    encoder_width: ChannelCount = 32
    latent_weight: Weight = 1.0
    optimizer: Adam = field(default_factory=Adam)
    evaluation: EvaluationConfig = field(default_factory=lambda: EvaluationConfig(metrics=("psnr", "ssim")))

    RUNTIME = TrainConfig.RUNTIME | {"evaluation"}

    def __post_init__(self) -> None:
        TrainConfig.__post_init__(self)


def _create_cosine_adam(lr: float) -> Adam:
    return Adam(lr=lr, schedule="cosine", warmup_steps=50)


# The first preset is the default. The paper has no encoder, so none of these comes from it.
PRESETS = {
    "small": Config(
        steps=600, batch_size=8, optimizer=replace(_create_cosine_adam(2e-3), soap=True), preview_every=300
    ),
    # The bundled encoder.
    "flowers": Config(
        steps=1300,
        batch_size=16,
        load_size=76,
        encoder_kind="feedback",
        encoder_width=24,
        perceptual_weight=0.0,
        frequency_weight=1.0,
        optimizer=replace(_create_cosine_adam(3e-3), soap=True, betas=(0.9, 0.99), basis_interval=64),
        preview_every=500,
    ),
    # Sized for a 64 px generator and about a minute on a data-centre GPU.
    "medium": Config(
        steps=1900,
        batch_size=192,
        encoder_kind="feedback",
        encoder_width=40,
        frequency_weight=5.0,
        optimizer=replace(_create_cosine_adam(2e-3), soap=True, betas=(0.9, 0.99), basis_interval=256),
        preview_every=500,
    ),
    "large": Config(
        steps=100_000, batch_size=16, encoder_width=64, optimizer=_create_cosine_adam(3e-4), save_every=5000
    ),
    "smoke": Config(
        steps=10, batch_size=4, vgg="tiny", encoder_width=4, optimizer=Adam(lr=1e-3), compile=False, log_every=1
    ),
}
