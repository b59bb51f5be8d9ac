"""Settings and presets."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, Self

from freqkit.config import (
    MAX_SAMPLE_COUNT,
    MAX_SIDE_LENGTH,
    Adam,
    BatchSize,
    ChannelCount,
    CompareOptions,
    Count,
    Drifting,
    Fraction,
    LayerCount,
    PositiveCount,
    Range,
    Seed,
    TrainConfig,
    Weight,
    extract_fields,
    validate_fields,
)
from freqkit.data import SourceOptions
from freqkit.errors import UserError
from freqkit.evaluation import MetricOptions
from freqkit.stylegan2 import GeneratorShape

# The paper downsamples its 256 px images by 2. Larger images are downsampled to the same resolution.
MAX_ENCODER_RESOLUTION = 128


@dataclass(frozen=True, kw_only=True)
class EncoderShape:
    """The architecture of the frequency encoding module.

    Args:
        band: The frequency band of the reference that is encoded: low, high, or none for no filter.
        cutoff: The filter's cutoff frequency, in cycles per image.
        mask: The shape of the filter's pass band.
        blocks: The number of EM blocks. Each halves the resolution and doubles the channel count.
        encoder_width: The channel count of the first block.
        coarse: The number of generator styles that the reference determines. 5 covers the resolutions up to 16 px.
        feature_offsets: Also add each EM block's features to the generator's, at the resolutions of the coarse styles.
    """

    band: Literal["low", "high", "none"] = "low"
    cutoff: Annotated[float, Range(0, MAX_SIDE_LENGTH)] = 10.0
    mask: Literal["square", "round"] = "square"
    blocks: LayerCount = 4
    encoder_width: ChannelCount = 64
    coarse: LayerCount = 5
    feature_offsets: bool = False

    def __post_init__(self) -> None:
        validate_fields(self)


@dataclass(frozen=True)
class Architecture:
    """The shapes of a `GuidedGenerator`'s two networks."""

    generator: GeneratorShape
    encoder: EncoderShape

    def __post_init__(self) -> None:
        encoder, style_count, resolution = self.encoder, self.generator.style_count, self.encoder_resolution
        if encoder.coarse >= style_count:
            raise UserError(f"--coarse must be less than the generator's {style_count} styles, got {encoder.coarse}")
        if encoder.blocks > (max_blocks := resolution.bit_length() - 1):
            raise UserError(f"--blocks must be at most {max_blocks} for this generator, got {encoder.blocks}")
        if encoder.band == "high" and encoder.cutoff >= resolution // 2:
            raise UserError(f"with --band high, --cutoff must be below {resolution // 2}, got {encoder.cutoff:g}")
        if encoder.feature_offsets and not self.offset_levels:
            raise UserError(
                f"--feature_offsets needs an EM block at a resolution of the {encoder.coarse} coarse styles, and the "
                f"last block has {resolution >> encoder.blocks} px: raise --blocks or --coarse, or disable it"
            )

    @property
    def encoder_resolution(self) -> int:
        """The resolution of the encoder's filtered input."""
        return min(self.generator.size // 2, MAX_ENCODER_RESOLUTION)

    @property
    def offset_levels(self) -> dict[int, int]:
        """For each EM block that yields a feature offset, the generator's level of its resolution. Level 0 is 4 px."""
        levels = (self.encoder_resolution.bit_length() - 4 - index for index in range(self.encoder.blocks))
        is_enabled, coarse = self.encoder.feature_offsets, self.encoder.coarse
        return {index: level for index, level in enumerate(levels) if is_enabled and 0 <= 2 * level < coarse}


@dataclass(frozen=True, kw_only=True)
class GanSettings:
    """The settings of phase 1, which trains the generator. The defaults are StyleGAN2-ADA's `paper256`.

    Args:
        steps: The number of steps in phase 1.
        loss: adversarial trains a discriminator too. drifting uses frozen features instead, as --drifting specifies.
        channel_base: A level of resolution R has channel_base / R channels.
        channel_max: The maximum channel count of a level.
        latent: The dimension of z and of w.
        mapping_layers: The depth of the mapping network from z to w.
        mapping_rate: The factor on the mapping network's learning rate.
        optimizer: The optimizer of both networks, before the correction for lazy regularisation.
        r1_gamma: The weight of the discriminator's R1 gradient penalty.
        r1_every: The interval between R1 penalties, in steps.
        path_weight: The weight of the generator's path length penalty.
        path_every: The interval between path length penalties, in steps.
        mixing: The probability of style mixing for a sample.
        deviation_group: The group size of the minibatch standard deviation.
        ema_images: The half-life of the generator's moving average, in images.
        augment: Apply adaptive discriminator augmentation (ADA).
        augment_target: The mean sign of the discriminator's logits on real images that ADA aims for.
        augment_images: The number of images over which the augmentation probability can rise from 0 to 1.

    Example:
        >>> GanSettings(channel_base=1024, channel_max=96).generator_shape(64).widths
        (96, 96, 64, 32, 16)
    """

    steps: Count = 390_625
    loss: Literal["adversarial", "drifting"] = "adversarial"
    channel_base: PositiveCount = 16384
    channel_max: ChannelCount = 512
    latent: ChannelCount = 512
    mapping_layers: LayerCount = 8
    mapping_rate: Annotated[float, Range(0, 1, exclude_minimum=True)] = 0.01
    optimizer: Adam = field(default_factory=lambda: Adam(lr=2.5e-3, betas=(0.0, 0.99)))
    r1_gamma: Weight = 1.0
    r1_every: PositiveCount = 16
    path_weight: Weight = 2.0
    path_every: PositiveCount = 4
    mixing: Fraction = 0.9
    deviation_group: BatchSize = 8
    ema_images: PositiveCount = 20_000
    augment: bool = True
    augment_target: Fraction = 0.6
    augment_images: PositiveCount = 500_000

    def __post_init__(self) -> None:
        validate_fields(self)
        if self.loss == "drifting" and (self.augment or self.r1_gamma):
            raise UserError(
                "--gan.augment and --gan.r1_gamma apply to a discriminator, and --gan.loss drifting has none: "
                "disable both, or use --preset small-gan"
            )

    def generator_shape(self, size: int) -> GeneratorShape:
        """Return the shape of the generator for the output resolution `size`."""
        widths = (max(1, min(self.channel_base >> level, self.channel_max)) for level in range(2, size.bit_length()))
        return GeneratorShape(
            widths=tuple(widths),
            z_width=self.latent,
            w_width=self.latent,
            mapping_layers=self.mapping_layers,
            mapping_rate=self.mapping_rate,
        )


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig(MetricOptions):
    """The evaluation settings. The default image counts are the paper's.

    Args:
        data: The real images. References come from the held-out split. In training, defaults to --data.
        data_options: The subset of that source to use.
        count: The number of images to generate, both with and without guidance.
        references: The number of reference images.
        real: The maximum number of real images for the distribution metrics.
        batch_size: The number of images per device and batch.
        metrics: Any of precision, recall, fid, kid and copies. The content metrics are always computed.
        truncations: The truncations at which the unguided generator is scored, as the control for precision.
        attributes: A model from `train-attributes`, for the attribute agreement metric.
        seed: The random seed of the styles.
    """

    data: str = ""
    data_options: SourceOptions = field(default_factory=SourceOptions)
    count: Annotated[int, Range(4, MAX_SAMPLE_COUNT)] = 50_000
    references: Annotated[int, Range(2, MAX_SAMPLE_COUNT)] = 2000
    real: PositiveCount = 200_000
    batch_size: BatchSize = 32
    metrics: tuple[str, ...] = ("precision", "recall", "fid", "copies")
    truncations: tuple[Fraction, ...] = (0.8, 0.6, 0.4)
    attributes: str | None = None
    seed: Seed = 0


@dataclass(frozen=True, kw_only=True)
class Comparison(CompareOptions):
    """The settings of `compare`.

    Args:
        variants: The encoders to train on one generator: none, low:CUTOFF, high:CUTOFF, blocks:COUNT, vector (no
            feature offsets) or alignment (also no image losses, as in the paper). The first is the baseline.
    """

    variants: tuple[str, ...] = ("none", "low:5", "low:10", "high:5", "high:10", "blocks:2", "blocks:3", "blocks:5")


@dataclass(frozen=True, kw_only=True)
class Config(EncoderShape, TrainConfig):
    """The training settings of both phases.

    Args:
        steps: The final step, counted over both phases. Defaults to the end of phase 2.
        data: The images: a directory, an archive, a parquet file, a Hub id or a short name such as ffhq.
        data_options: The subset of the source to use.
        generator: A trained StyleGAN2: bundled, or from `convert` or a run. Phase 1 is skipped, and --data is optional.
        size: The image resolution, a power of two.
        flip: Flip images horizontally with probability 0.5.
        gan: The settings of phase 1, which trains the generator.
        drifting: The drifting loss, for --gan.loss drifting and --drifting_weight.
        encoder_steps: The number of steps in phase 2, encoder training.
        optimizer: The encoder's optimizer. Its schedule starts with phase 2.
        alignment: The distance between the guiding vector and w.
        layout_weight: In phase 2, the weight of 1 - the correlation of a guided image's band with its reference's.
        drifting_weight: In phase 2, the weight of the drifting loss on the guided images. It applies only with --data.
        evaluation: The settings of --evaluate_every and `compare`.

    Example:
        >>> replace(PRESETS["small"], data="images", encoder_steps=500).with_steps().steps
        7500
    """

    steps: PositiveCount | None = None  # type: ignore[assignment]
    data: str = ""
    data_options: SourceOptions = field(default_factory=SourceOptions)
    generator: str | None = None
    size: Annotated[int, Range(8, MAX_SIDE_LENGTH)] = 256
    flip: bool = True
    gan: GanSettings = field(default_factory=GanSettings)
    drifting: Drifting = field(default_factory=Drifting)
    encoder_steps: Count = 20_000
    optimizer: Adam = field(default_factory=Adam)
    alignment: Literal["mse", "l1"] = "mse"
    layout_weight: Weight = 0.0
    drifting_weight: Weight = 0.0
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)

    RUNTIME = TrainConfig.RUNTIME | {"evaluation", "encoder_steps"}

    def __post_init__(self) -> None:
        TrainConfig.__post_init__(self)
        EncoderShape.__post_init__(self)
        if self.size.bit_count() > 1:
            raise UserError(f"--size must be a power of two, got {self.size}")

    @property
    def gan_steps(self) -> int:
        """The number of steps in phase 1, which is 0 if `generator` is set."""
        return 0 if self.generator else self.gan.steps

    @property
    def uses_drifting_loss(self) -> bool:
        """Whether either phase has the drifting loss."""
        return bool(self.gan_steps and self.gan.loss == "drifting") or bool(self.data and self.drifting_weight)

    @property
    def encoder_shape(self) -> EncoderShape:
        """The `EncoderShape` fields of this config."""
        return EncoderShape(**extract_fields(self, EncoderShape))

    def with_steps(self) -> Self:
        """Return a copy in which an unset `steps` is the total length of both phases."""
        return replace(self, steps=self.steps or self.gan_steps + self.encoder_steps)


_PAPER_CONFIG = Config(batch_size=64, micro_batch=32, save_every=5000, evaluation=EvaluationConfig())
_LARGE_DATASET_CONFIG = replace(_PAPER_CONFIG, gan=GanSettings(augment=False))
_SMALL_CONFIG = Config(
    size=64,
    batch_size=32,
    gan=GanSettings(
        steps=7000,
        loss="drifting",
        channel_base=1024,
        channel_max=96,
        latent=128,
        mapping_layers=2,
        mapping_rate=1.0,
        optimizer=Adam(lr=0.01, betas=(0.9, 0.95), schedule="cosine", final_lr=2e-4, warmup_steps=30, soap=True),
        r1_gamma=0,
        path_weight=0,
        mixing=0.2,
        ema_images=3000,
        augment=False,
    ),
    blocks=3,
    encoder_width=32,
    feature_offsets=True,
    encoder_steps=500,
    optimizer=Adam(lr=2e-3, betas=(0.9, 0.95), schedule="cosine", warmup_steps=20, soap=True),
    layout_weight=15,
    drifting_weight=1,
    preview_every=500,
    save_every=500,
    evaluation=EvaluationConfig(count=2000, references=300),
)

# The first preset is the default.
PRESETS = {
    "small": _SMALL_CONFIG,
    "medium": replace(
        _SMALL_CONFIG,
        batch_size=128,
        gan=replace(
            _SMALL_CONFIG.gan,
            steps=4000,
            channel_base=4096,
            channel_max=192,
            mapping_layers=4,
            optimizer=replace(_SMALL_CONFIG.gan.optimizer, basis_interval=128),
            ema_images=12_000,
        ),
        drifting=Drifting(
            backbones=("timm:resnet18.a1_in1k", "timm:vgg16.tv_in1k"),
            views=("mean", "layout", "rms", "point", "fine_rms", "global"),
            group_size=128,
            positive_count=256,
            queue_size=4096,
            refresh_count=16,
        ),
        encoder_steps=600,
        optimizer=replace(_SMALL_CONFIG.optimizer, basis_interval=128),
        save_every=5000,
    ),
    "small-gan": Config(
        size=64,
        batch_size=16,
        gan=GanSettings(
            steps=7000,
            channel_base=1024,
            channel_max=96,
            latent=128,
            mapping_layers=2,
            r1_gamma=0.5,
            path_every=16,
            deviation_group=4,
            ema_images=4000,
            augment=False,
            augment_images=100_000,
        ),
        encoder_width=32,
        encoder_steps=2000,
        optimizer=Adam(lr=1e-3, schedule="cosine", warmup_steps=50),
        preview_every=500,
        save_every=500,
        evaluation=EvaluationConfig(count=2000, references=300),
    ),
    "ffhq": _PAPER_CONFIG,
    "afhq-cat": replace(_PAPER_CONFIG, data_options=SourceOptions(label="cat")),
    "afhq-dog": replace(_PAPER_CONFIG, data_options=SourceOptions(label="dog")),
    "lsun-bedroom": _LARGE_DATASET_CONFIG,
    "lsun-church": _LARGE_DATASET_CONFIG,
    "smoke": Config(
        size=16,
        batch_size=4,
        gan=GanSettings(
            steps=5,
            channel_base=128,
            channel_max=16,
            latent=8,
            mapping_layers=2,
            r1_every=3,
            path_every=2,
            augment_images=40,
            augment_target=0.0,
        ),
        drifting=Drifting(backbones=("tiny",), group_size=2, positive_count=4, queue_size=8),
        cutoff=2,
        blocks=2,
        encoder_width=4,
        coarse=3,
        encoder_steps=5,
        optimizer=Adam(lr=1e-3),
        compile=False,
        log_every=1,
        evaluation=EvaluationConfig(count=8, references=4, batch_size=4, truncations=(0.5,)),
    ),
}


@dataclass(frozen=True, kw_only=True)
class AttributeConfig(TrainConfig):
    """The attribute classifier's training settings.

    Args:
        data: Labelled images. Each boolean column is an attribute, as in CelebA; without such columns, each class is.
        data_options: The subset of the source to use.
        backbone: The name of a timm model.
        pretrained: Initialise the backbone with its published weights.
        size: The resolution of the crops, which cover 90% of an image's short side.
        optimizer: The classifier's optimizer.
    """

    data: str = ""
    data_options: SourceOptions = field(default_factory=SourceOptions)
    backbone: str = "efficientnet_b4"
    pretrained: bool = True
    size: Annotated[int, Range(16, MAX_SIDE_LENGTH)] = 160
    optimizer: Adam = field(default_factory=Adam)


ATTRIBUTE_PRESETS = {
    # 200 epochs of CelebA, of which the first is the warm-up.
    "celeba": AttributeConfig(
        steps=200 * 317,
        batch_size=512,
        micro_batch=128,
        optimizer=Adam(lr=1e-5, weight_decay=0.01, warmup_steps=317),
        preview_every=0,
    ),
    "small": AttributeConfig(
        steps=2000,
        batch_size=32,
        backbone="resnet18.a1_in1k",
        size=64,
        optimizer=Adam(lr=3e-4, warmup_steps=50),
        preview_every=0,
    ),
    "smoke": AttributeConfig(
        steps=10,
        batch_size=4,
        backbone="test_resnet",
        pretrained=False,
        size=32,
        optimizer=Adam(lr=1e-2),
        compile=False,
        log_every=1,
        preview_every=0,
    ),
}
