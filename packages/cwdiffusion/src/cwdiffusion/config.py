"""Settings and presets."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from freqkit.config import (
    Adam,
    BatchSize,
    ChannelCount,
    CompareOptions,
    DecayRate,
    Drifting,
    Fraction,
    LayerCount,
    PositiveCount,
    Range,
    SampleCount,
    Seed,
    SideLength,
    TrainConfig,
    Weight,
    extract_fields,
    validate_fields,
)
from freqkit.data import SourceOptions
from freqkit.errors import UserError
from freqkit.evaluation import MetricOptions

BandOrder = Literal["pytorch_wavelets", "dwt_2d"]
Guidance = Annotated[float, Range(0, 20)]
BandLevel = Annotated[int, Range(1, 12)]

# The packed directions repeat every 4 rows and columns.
PACKING_PERIOD = 4


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The part of the architecture that is independent of the data. The defaults are the paper's full model.

    Args:
        size: The image resolution.
        timesteps: The number of denoising steps.
        transform: The diffusion space: wavelet-based contourlet bands, Haar bands as in WaveDiff, or pixels as in
            DDGAN.
        packed_directions: With wbct, the networks' inputs and outputs are packed directional coefficients. If false,
            they are Haar bands, which train faster, and only the blocks and the reconstruction loss use directions.
        noise_schedule: vp is DDGAN's process and posterior. linear has evenly spaced noise levels, and samples fresh
            noise at each step.
        noise_shift: With linear, the factor on the ratio of noise to signal. Larger images need more noise.
        position_bias: Add a learned bias per position after the generator's stem.
        frequency_blocks: Resample features with that transform (Haar for none) instead of a FIR filter.
        channel_attention: Gate each down block by batch-normalised stochastic channel attention.
        width: The channel count of the generator's first level.
        multipliers: Each level's channel count, as a multiple of the width. Each level halves the resolution.
        blocks: The number of residual blocks in each downsampling level.
        attention_sides: The feature resolutions that get self-attention. The bottleneck always has it.
        patch: The side length of the patches that the generator folds into channels.
        latent: The dimension of z.
        style_width: The width of the mapping network of z.
        style_layers: The number of mapping layers after the first.
        band_order: The detail band order, named after WaveDiff's two Haar libraries. It matters for converted models.
    """

    size: SideLength = 32
    timesteps: Annotated[int, Range(1, 1000)] = 4
    transform: Literal["wbct", "haar", "none"] = "wbct"
    packed_directions: bool = True
    noise_schedule: Literal["vp", "linear"] = "vp"
    noise_shift: Annotated[float, Range(0.1, 100)] = 1.0
    position_bias: bool = False
    frequency_blocks: bool = True
    channel_attention: bool = True
    width: ChannelCount = 128
    multipliers: tuple[Annotated[int, Range(1, 64)], ...] = (1, 2, 2)
    blocks: LayerCount = 2
    attention_sides: tuple[SideLength, ...] = ()
    patch: Annotated[int, Range(1, 4)] = 1
    latent: ChannelCount = 100
    style_width: ChannelCount = 256
    style_layers: Annotated[int, Range(0, 256)] = 4
    band_order: BandOrder = "pytorch_wavelets"

    def __post_init__(self) -> None:
        validate_fields(self)
        if not self.multipliers:
            raise UserError("--multipliers expects at least 1 value, got none")
        if self.noise_shift != 1 and self.noise_schedule != "linear":
            raise UserError(f"--noise_shift {self.noise_shift} requires --noise_schedule linear")
        if self.width % 8:
            raise UserError(f"--width must be a multiple of 8, got {self.width}")
        if self.patch not in (1, 2, 4):
            raise UserError(f"--patch must be 1, 2 or 4, got {self.patch}")
        downsampling_count = len(self.multipliers) - 1 + self.frequency_blocks + (self.transform != "none")
        size_divisor = max(self.patch << downsampling_count, 2 * PACKING_PERIOD if self.transform == "wbct" else 1)
        if self.size % size_divisor:
            raise UserError(f"with these --multipliers, --size must be a multiple of {size_divisor}, got {self.size}")

        resolutions = self.level_resolutions
        if unknown_resolutions := set(self.attention_sides) - set(resolutions):
            raise UserError(f"--attention_sides must be among {resolutions}, got {unknown_resolutions.pop()}")

    @property
    def diffusion_space(self) -> Literal["wbct", "haar", "none"]:
        """The transform of the networks' inputs and outputs."""
        return "haar" if self.transform == "wbct" and not self.packed_directions else self.transform

    @property
    def band_shape(self) -> tuple[int, int, int]:
        """The shape (C, H, W) of one sample in the diffusion space."""
        return (3, self.size, self.size) if self.transform == "none" else (12, self.size // 2, self.size // 2)

    @property
    def level_resolutions(self) -> list[int]:
        """The feature resolution of each level of the generator."""
        return [self.band_shape[1] // self.patch >> level for level in range(len(self.multipliers))]


@dataclass(frozen=True, kw_only=True)
class Architecture(ModelSettings):
    """The model's architecture: the fields of `ModelSettings`, and the labels.

    Args:
        labels: The label names of a conditional model. Training takes them from the data.

    Example:
        >>> Architecture(size=64).band_shape
        (12, 32, 32)
    """

    labels: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class DiscriminatorShape:
    """The discriminator's architecture.

    Args:
        width: Half the channel count of the stem. The count doubles with each downsampling, up to 8 times the width.
        blocks: The number of residual blocks.
        large: Downsample in every block. Otherwise the first block keeps its resolution and channel count.
        time_width: The width of the timestep embedding.
    """

    width: ChannelCount = 64
    blocks: LayerCount = 3
    large: bool = False
    time_width: ChannelCount = 256

    def __post_init__(self) -> None:
        validate_fields(self)
        if self.time_width < 4 or self.time_width % 2:
            raise UserError(f"--discriminator.time_width must be even and at least 4, got {self.time_width}")


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig(MetricOptions):
    """The evaluation settings. The default counts are the paper's.

    Args:
        data: The real images. As in the paper, a source with splits provides its training split. In training, defaults
            to --data.
        data_options: The subset of that source to use.
        count: The number of images to sample.
        real: The maximum number of real images for the distribution metrics.
        batch_size: The number of images per device and batch.
        metrics: Any of fid, is, recall, copies, kid and precision. The time per 100 images is always reported.
        seed: The random seed of the samples.
    """

    data: str = ""
    data_options: SourceOptions = field(default_factory=SourceOptions)
    count: SampleCount = 50_000
    real: PositiveCount = 50_000
    batch_size: BatchSize = 100
    metrics: tuple[str, ...] = ("fid", "is", "recall", "copies")
    seed: Seed = 0


# Overrides of the full model: the Haar baseline, then the rows of the paper's Table 6.
VARIANTS: dict[str, dict[str, Any]] = {
    "haar": {"transform": "haar"},
    "no-blocks": {"frequency_blocks": False},
    "no-attention": {"channel_attention": False},
    "no-loss": {"reconstruction_weight": 0.0},
    "no-attention-no-loss": {"channel_attention": False, "reconstruction_weight": 0.0},
    "full": {},
}
# Further variants, which `compare` trains on request. Each changes one use of the directional filter bank.
DIRECTION_VARIANTS: dict[str, dict[str, Any]] = {
    "packed": {"packed_directions": True},
    "haar-loss": {"packed_directions": False, "directional_loss": False},
    "directional-features": {"directional_features": True},
}


@dataclass(frozen=True, kw_only=True)
class Comparison(CompareOptions):
    """The settings of `compare`.

    Args:
        variants: The models to train: full, any row of the paper's Table 6, haar, packed, haar-loss or
            directional-features. The first is the baseline.
    """

    variants: tuple[str, ...] = tuple(VARIANTS)


@dataclass(frozen=True, kw_only=True)
class Config(ModelSettings, TrainConfig):
    """Contour wavelet diffusion's training settings.

    Args:
        data: The images: a directory, an archive, a parquet file, a Hub id or a short name such as cifar10.
        data_options: The subset of the source to use.
        conditional: Condition the model on the source's labels. auto does if it has at least 2 and is not a stream.
        label_dropout: The fraction of samples that are trained without their label, which guidance requires.
        objective: adversarial trains a discriminator, as in the paper. drifting uses the drifting loss instead.
        drifting: The settings of the drifting loss.
        rollout: With drifting, every second sample denoises the model's own prediction from the preceding step.
        directional_features: With drifting, add the magnitudes of the directional subbands to its features.
        discriminator: The discriminator's shape.
        optimizer: The generator's optimizer.
        discriminator_optimizer: The discriminator's optimizer.
        reconstruction_weight: The weight of the balanced loss, the L1 distance between true and predicted bands. 0
            disables it.
        directional_loss: With wbct, that distance is between directional coefficients. If false, between Haar bands.
        regression_weight: With drifting, the weight of the squared error, scaled by the signal-to-noise ratio.
        r1_gamma: The weight of the discriminator's R1 gradient penalty.
        r1_every: The interval between R1 penalties, in steps.
        ema_decay: The decay of the generator's moving average.
        evaluation: The settings of --evaluate_every and `compare`.

    Example:
        >>> replace(PRESETS["small"], data="images", transform="haar").architecture.transform
        'haar'
    """

    data: str = ""
    data_options: SourceOptions = field(default_factory=SourceOptions)
    conditional: bool | Literal["auto"] = False
    label_dropout: DecayRate = 0.1
    objective: Literal["adversarial", "drifting"] = "adversarial"
    drifting: Drifting = field(default_factory=Drifting)
    rollout: bool = False
    directional_features: bool = False
    discriminator: DiscriminatorShape = field(default_factory=DiscriminatorShape)
    optimizer: Adam = field(default_factory=Adam)
    discriminator_optimizer: Adam = field(default_factory=Adam)
    reconstruction_weight: Weight = 1.0
    directional_loss: bool = True
    regression_weight: Weight = 20.0
    r1_gamma: Weight = 0.02
    r1_every: PositiveCount = 15
    ema_decay: Fraction = 0.9999
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)

    RUNTIME = TrainConfig.RUNTIME | {"evaluation"}

    def __post_init__(self) -> None:
        TrainConfig.__post_init__(self)
        ModelSettings.__post_init__(self)
        if self.diffusion_space == "wbct" and not self.directional_loss:
            raise UserError("--directional_loss false requires --packed_directions false")
        if self.directional_features and self.objective != "drifting":
            raise UserError("--directional_features true requires --objective drifting")
        group_size = min(self.drifting.group_size, self.batch_size)
        if self.objective == "drifting" and self.rollout and group_size % 2:
            raise UserError(f"--rollout true requires an even --batch_size and --drifting.group_size, got {group_size}")

    @property
    def uses_drifting_loss(self) -> bool:
        return self.objective == "drifting"

    @property
    def architecture(self) -> Architecture:
        """The `Architecture` of this config, without labels."""
        return Architecture(**extract_fields(self, ModelSettings))


def _create_schedule_settings(steps: int, generator_lr: float, discriminator_lr: float) -> dict[str, Any]:
    adam = Adam(betas=(0.5, 0.9), schedule="cosine")
    learning_rates = {"optimizer": generator_lr, "discriminator_optimizer": discriminator_lr}
    return {"steps": steps, **{name: replace(adam, lr=lr) for name, lr in learning_rates.items()}}


# The paper takes its networks and schedules from WaveDiff. Steps are epochs times batches per epoch.
_CIFAR_CONFIG = Config(batch_size=256, save_every=5000, **_create_schedule_settings(1800 * 195, 1.6e-4, 1.25e-4))
_CELEBA_CONFIG = Config(
    size=256,
    timesteps=2,
    width=64,
    multipliers=(1, 2, 2, 2, 4),
    attention_sides=(16,),
    style_layers=3,
    discriminator=DiscriminatorShape(blocks=5, large=True),
    r1_gamma=2.0,
    r1_every=10,
    batch_size=64,
    micro_batch=32,
    save_every=5000,
    **_create_schedule_settings(500 * 421, 2e-4, 1e-4),
)
_CELEBA_512_CONFIG = replace(
    _CELEBA_CONFIG,
    size=512,
    multipliers=(1, 1, 2, 2, 4, 4),
    discriminator=DiscriminatorShape(blocks=6, large=True),
    batch_size=32,
    micro_batch=4,
    evaluation=EvaluationConfig(batch_size=25),
    **_create_schedule_settings(400 * 843, 2e-4, 1e-4),
)

# A short run learns structure mainly from the reconstruction loss, and SOAP needs far fewer steps than Adam.
_SMALL_GAN_CONFIG = Config(
    width=32,
    blocks=1,
    style_width=64,
    style_layers=2,
    discriminator=DiscriminatorShape(width=16, time_width=128),
    steps=2400,
    batch_size=32,
    optimizer=Adam(lr=3e-3, betas=(0.9, 0.95), schedule="cosine", soap=True),
    discriminator_optimizer=Adam(lr=1e-3, betas=(0.5, 0.95), schedule="cosine", soap=True),
    reconstruction_weight=40.0,
    ema_decay=0.999,
    preview_every=300,
    save_every=600,
    evaluation=EvaluationConfig(count=2000, metrics=("kid", "fid", "recall", "copies")),
)
_SMALL_CONFIG = replace(
    _SMALL_GAN_CONFIG,
    packed_directions=False,
    noise_schedule="linear",
    position_bias=True,
    conditional="auto",
    objective="drifting",
    drifting=Drifting(group_size=16, refresh_count=2),
    rollout=True,
    reconstruction_weight=1.0,
    steps=6000,
)

# The first preset is the default.
PRESETS = {
    "small": _SMALL_CONFIG,
    # The bundled model. A narrow first level costs as much as patches of 2, whose edges show in the samples.
    "flowers": replace(
        _SMALL_CONFIG,
        size=64,
        timesteps=3,
        channel_attention=False,
        width=16,
        multipliers=(1, 3, 5, 6),
        drifting=Drifting(negative_count=4, queue_size=2560),
        steps=4200,
        optimizer=replace(_SMALL_CONFIG.optimizer, basis_interval=64),
    ),
    "gpu-256": replace(
        _SMALL_CONFIG,
        size=256,
        patch=2,
        noise_shift=4.0,
        channel_attention=False,
        width=128,
        multipliers=(1, 2, 2, 2),
        attention_sides=(16,),
        style_width=256,
        drifting=Drifting(
            backbones=("timm:resnet18.a1_in1k", "timm:vgg16.tv_in1k"),
            views=("mean", "layout", "rms", "point", "fine_rms"),
            queue_size=4096,
            refresh_count=8,
        ),
        steps=20_000,
        batch_size=96,
        optimizer=replace(_SMALL_CONFIG.optimizer, lr=1e-3, warmup_steps=200, basis_interval=256),
        preview_every=1000,
        save_every=2500,
    ),
    "small-gan": _SMALL_GAN_CONFIG,
    "cifar10": _CIFAR_CONFIG,
    "stl10": replace(
        _CIFAR_CONFIG,
        size=64,
        multipliers=(1, 2, 2, 2),
        attention_sides=(16,),
        discriminator=DiscriminatorShape(blocks=4),
        **_create_schedule_settings(900 * 390, 1.6e-4, 1.25e-4),
    ),
    "celeba-hq-256": _CELEBA_CONFIG,
    "celeba-hq-512": _CELEBA_512_CONFIG,
    "celeba-hq-1024": replace(_CELEBA_512_CONFIG, size=1024, patch=2, attention_sides=()),
    "lsun-church": replace(
        _CELEBA_CONFIG,
        timesteps=4,
        r1_gamma=1.0,
        ema_decay=0.999,
        micro_batch=16,
        **_create_schedule_settings(500 * 1875, 1.6e-4, 1e-4),
    ),
    "smoke": Config(
        size=16,
        timesteps=2,
        width=8,
        multipliers=(1, 2),
        blocks=1,
        latent=8,
        style_width=8,
        style_layers=1,
        discriminator=DiscriminatorShape(width=4, blocks=2, time_width=8),
        r1_every=3,
        batch_size=4,
        compile=False,
        log_every=1,
        evaluation=EvaluationConfig(count=8, batch_size=4),
        **_create_schedule_settings(10, 1e-3, 1e-3),
    ),
}
