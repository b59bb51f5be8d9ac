"""The diffusion model and its sampler."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Literal, Unpack

import torch
from PIL.Image import Image
from torch import Tensor, nn

from cwdiffusion.bands import from_bands, to_bands
from cwdiffusion.config import Architecture, BandLevel, Guidance
from cwdiffusion.editing import redraw_images
from cwdiffusion.networks.generator import Generator
from cwdiffusion.networks.subbands import DirectionalMix
from cwdiffusion.process import DiffusionProcess, LinearProcess
from freqkit.config import BatchSize, Count, Fraction, Precision, SampleCount, Seed, validate_arguments
from freqkit.errors import InvalidValueError
from freqkit.images import convert_mask
from freqkit.models import HubOptions, Model, accept_paths_and_lists
from freqkit.runtime import copy_tensors, create_sample_keys, resolve_seed, sample_gaussian

DEFAULT_STRENGTH, DEFAULT_BAND_LEVEL = 0.5, 2
MAX_LISTED_LABELS = 30


class ContourDiffusion(Model):
    """A denoising diffusion model that generates or edits an image in a few steps.

    Example:
        >>> model = ContourDiffusion(Architecture(width=32))
        >>> model.sample(2, seed=0).shape
        torch.Size([2, 3, 32, 32])
    """

    Config = Architecture
    architecture = "ContourDiffusion"
    pipeline_tag = "unconditional-image-generation"
    usage = "images = model.sample(16, seed=0)  # (16, 3, size, size) in [0, 1]"
    config: Architecture

    def __init__(self, config: Architecture) -> None:
        super().__init__(config)
        self.generator = Generator(config)
        self.process = (
            LinearProcess(config.timesteps, config.noise_shift)
            if config.noise_schedule == "linear"
            else DiffusionProcess(config.timesteps)
        )
        self.eval()

    def forward(self, x: Tensor, z: Tensor, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        """Generate images from explicit random inputs. Differentiable.

        Args:
            x: x_T, as (B, *config.band_shape).
            z: The latent of each step, in execution order, (T, B, config.latent).
            noise: The posterior noise of each step except the last, (T - 1, *x.shape).
            labels: For a conditional model, indices into `config.labels`, (B,).

        Returns:
            (B, 3, size, size) in [0, 1].
        """
        run_step = partial(self._run_step, self.generator, labels=labels)
        return from_bands(self._predict_all_steps(run_step, x, z, noise)[-1], self.config)

    @validate_arguments
    def sample(
        self,
        count: SampleCount = 1,
        *,
        seed: Seed | None = 0,
        first: Count = 0,
        batch_size: BatchSize | None = None,
        label: str | None = None,
        guidance: Guidance = 1.0,
    ) -> Tensor:
        """Sample `count` images. Each depends only on `seed`, its index, `label` and `guidance`.

        Args:
            count: The number of images.
            seed: The random seed. None selects a random seed.
            first: The index of the first image.
            batch_size: The number of images per batch. The default depends on the resolution.
            label: One of `config.labels`. By default, a conditional model cycles through them by the image's index.
            guidance: The factor on the label's effect. A value other than 1 doubles the computation.

        Returns:
            (count, 3, size, size) in [0, 1].
        """
        return self._sample_range(count, seed, first, batch_size, False, label, guidance)

    @validate_arguments
    def sample_steps(
        self,
        count: SampleCount = 1,
        *,
        seed: Seed | None = 0,
        first: Count = 0,
        batch_size: BatchSize | None = None,
        label: str | None = None,
        guidance: Guidance = 1.0,
    ) -> Tensor:
        """Sample like `sample`, with the same arguments, and also return the intermediate steps.

        Returns:
            (count, T + 1, 3, size, size): the initial noise, then each step's prediction of x_0. The last one is the
            result of `sample`.

        Example:
            >>> model = ContourDiffusion(Architecture(size=16, width=8, multipliers=(1, 2), timesteps=2))
            >>> model.sample_steps(1).shape
            torch.Size([1, 3, 3, 16, 16])
        """
        return self._sample_range(count, seed, first, batch_size, True, label, guidance)

    @accept_paths_and_lists("images", "mask")
    @validate_arguments
    def edit(
        self,
        images: Image | Tensor,
        *,
        strength: Fraction | None = None,
        mask: Image | Tensor | None = None,
        preserve_band: Literal["low"] | None = None,
        band_level: BandLevel | None = None,
        label: str | None = None,
        guidance: Guidance = 1.0,
        seed: Seed | None = 0,
    ) -> Tensor:
        """Redraw images at the model's resolution, and resize the results back. All images get the same noise.

        Args:
            images: A path, a PIL image, or floats in [0, 1] of shape (3, H, W) or (B, 3, H, W). A list gives a list.
            strength: From 0, which changes nothing, to 1, which starts from noise. By default 0.5, or 1 with `mask`.
            mask: A PIL image or an (H, W) tensor, 1 where to redraw. Pixels where it is 0 are returned exactly.
            preserve_band: "low" keeps the Haar low band of `band_level`, and redraws the details.
            band_level: That band has 1 / 2**band_level of the model's resolution. By default 2.
            label: One of `config.labels`, to draw. Without it, a `strength` below 1 keeps the coarse colours, and
                with `mask` each step selects among predictions of all labels.
            guidance: The factor on the label's effect.
            seed: The random seed. None selects a random seed.

        Returns:
            (B, 3, H, W) in [0, 1].

        Example:
            >>> model = ContourDiffusion(Architecture(size=16, width=8, multipliers=(1, 2), timesteps=2))
            >>> image, mask = torch.rand(3, 20, 30), (torch.arange(30) < 10).expand(20, -1)
            >>> model.edit(image, mask=mask)[0, :, :, 10:].equal(image[:, :, 10:])
            True
        """
        config, seed = self.config, resolve_seed(seed)
        self.validate_editing(preserve_band, band_level, label, guidance)
        images = self.as_batch(images, "images").detach()

        def denoise_images(x: Tensor, t: int, candidate_count: int) -> Tensor:
            keys = create_sample_keys(seed, [f"edit {t} {index}" for index in range(candidate_count)], x.device)
            # Candidates that cover all labels are more varied, and sharper, than those without a label.
            uses_labels = label is not None or candidate_count >= len(config.labels)
            conditions = (
                self._create_conditions(range(seed, seed + candidate_count), label, guidance) if uses_labels else {}
            )
            batch = {"images": x.repeat_interleave(candidate_count, 0), "keys": keys.repeat(len(x))}
            if "labels" in conditions:
                batch["labels"] = conditions.pop("labels").repeat(len(x))
            timestep = torch.full((1,), t, device=x.device)
            return self.infer_in_parts(self._denoise_images, batch, t=timestep, **conditions).unflatten(
                0, (-1, candidate_count)
            )

        if strength is None:
            strength = DEFAULT_STRENGTH if mask is None else 1.0
        weights = None if mask is None else convert_mask(mask).to(images)
        block_size = 2 ** (band_level or DEFAULT_BAND_LEVEL) if preserve_band else None
        return redraw_images(denoise_images, images, config, strength, weights, block_size, label is None)

    def batches(
        self,
        starts: Iterable[int],
        stop: int,
        batch_size: int,
        seed: int | None,
        steps: bool = False,
        label: str | None = None,
        guidance: float = 1.0,
    ) -> Iterator[Tensor]:
        """Yield, for each index in `starts`, a batch of up to `batch_size` images with indices below `stop`.

        The batches are shaped like the result of `sample`, or of `sample_steps` if `steps` is set.
        """
        self.validate_label(label, guidance)
        runtime, seed = self.runtime, resolve_seed(seed)
        method = self._sample_trajectories if steps else self._sample_images
        for start in starts:
            # A compiled or captured sampler has a fixed shape, so the last batch is padded.
            end = start + batch_size if runtime.compile or runtime.capture else min(start + batch_size, stop)
            keys = create_sample_keys(seed, range(start, end), runtime.device)
            conditions = self._create_conditions(range(start, end), label, guidance)
            yield self.infer(method, fuse=False, keys=keys, **conditions)[: stop - start]

    def validate_label(self, label: str | None, guidance: float) -> None:
        """Raise `InvalidValueError` unless the model can use `label` and `guidance`."""
        labels = self.config.labels
        if not labels and (label is not None or guidance != 1):
            setting = f"guidance {guidance}" if label is None else f"label {label!r}"
            raise InvalidValueError(f"{setting} requires a conditional model, and this model is unconditional")
        if label is not None and label not in labels:
            suggestions = labels if len(labels) <= MAX_LISTED_LABELS else get_close_matches(label, labels, 10, 0)
            raise InvalidValueError(f"the model has no label {label!r}; try {', '.join(map(repr, suggestions))}")

    def validate_editing(
        self, preserve_band: str | None, band_level: int | None, label: str | None, guidance: float
    ) -> None:
        """Raise `InvalidValueError` unless `edit` can use these arguments."""
        self.validate_label(label, guidance)
        if label is None and guidance != 1:
            raise InvalidValueError(f"guidance {guidance} requires a label")
        if band_level and not preserve_band:
            raise InvalidValueError(f"band_level {band_level} requires preserve_band")
        if preserve_band and self.config.size % 2 ** (band_level := band_level or DEFAULT_BAND_LEVEL):
            raise InvalidValueError(f"2**band_level must divide the model's size {self.config.size}, got {band_level}")

    def _create_conditions(self, indices: range, label: str | None, guidance: float) -> dict[str, Tensor]:
        """Return the arguments `labels` and `guidance` of `_predict`, where they have an effect."""
        names, device = self.config.labels, self.runtime.device
        if not names:
            return {}
        labels = [index % len(names) for index in indices] if label is None else [names.index(label)] * len(indices)
        conditions = {"labels": torch.tensor(labels, device=device)}
        return (
            conditions if guidance == 1 else conditions | {"guidance": torch.tensor([float(guidance)], device=device)}
        )

    def _sample_range(
        self,
        count: int,
        seed: int | None,
        first: int,
        batch_size: int | None,
        steps: bool,
        label: str | None,
        guidance: float,
    ) -> Tensor:
        batch_size, stop = min(batch_size or self.runtime.get_batch_size(self.config.size**2), count), first + count
        starts = range(first, stop, batch_size)
        return torch.cat(list(self.batches(starts, stop, batch_size, seed, steps, label, guidance)))

    def _sample_images(self, keys: Tensor, **conditions: Tensor) -> Tensor:
        return from_bands(self._denoise(keys, conditions)[-1], self.config)

    def _sample_trajectories(self, keys: Tensor, **conditions: Tensor) -> Tensor:
        return torch.stack([from_bands(bands, self.config) for bands in self._denoise(keys, conditions)], 1)

    def _denoise(self, keys: Tensor, conditions: dict[str, Tensor]) -> list[Tensor]:
        x, z, noise = self.fused(self._sample_noise)(keys)
        run_step = partial(self.fused(self._run_step), self._get_inference_generator(), **conditions)
        return [x, *self._predict_all_steps(run_step, x, z, noise)]

    def _denoise_images(
        self, images: Tensor, t: Tensor, keys: Tensor, labels: Tensor | None = None, guidance: Tensor | None = None
    ) -> Tensor:
        """Add noise to `images` and predict them. `t` and `guidance` have one row, which all images share."""
        noise, z, _ = self._sample_noise(keys)
        x = self.process.add_noise(to_bands(images, self.config), t, noise)
        predicted_x_0 = _predict(self.generator, x, t.expand(len(x)), z[0], labels, guidance)
        return from_bands(predicted_x_0, self.config)

    def _sample_noise(self, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        timesteps, (channels, height, width) = self.config.timesteps, self.config.band_shape
        noise = sample_gaussian(keys, timesteps, height, width, channels).permute(1, 0, 4, 2, 3)
        return noise[0], sample_gaussian(keys, timesteps, self.config.latent, stream=1).transpose(0, 1), noise[1:]

    def _predict_all_steps(
        self, run_step: Callable[..., tuple[Tensor, Tensor]], x: Tensor, z: Tensor, noise: Tensor
    ) -> list[Tensor]:
        predictions, x = [], x.contiguous(memory_format=torch.channels_last)
        for index, t in enumerate(reversed(range(self.config.timesteps))):
            # Every step's tensors have the same layout, so that one compilation serves all.
            posterior_noise = torch.zeros_like(x) if t == 0 else torch.empty_like(x).copy_(noise[index])
            predicted_x_0, x = run_step(
                x, x.new_full(x.shape[:1], t, dtype=torch.int64), z[index].clone(), posterior_noise
            )
            predictions.append(predicted_x_0)
        return predictions

    def _run_step(
        self,
        generator: Generator,
        x: Tensor,
        t: Tensor,
        z: Tensor,
        noise: Tensor,
        labels: Tensor | None = None,
        guidance: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        predicted_x_0 = _predict(generator, x, t, z, labels, guidance)
        return predicted_x_0, self.process.sample_posterior(predicted_x_0, x, t, noise).contiguous(
            memory_format=torch.channels_last
        )

    def _get_inference_generator(self) -> Generator:
        """Return the generator in evaluation mode. Under bf16, its weights are cast once and not at every step."""
        bf16 = self.runtime.bf16
        if not (bf16 or self.generator.training):
            return self.generator
        inference_copy, tensor_groups = self.derived(
            ("inference_generator", bf16), lambda: self._create_inference_copy(bf16)
        )
        for targets, sources in tensor_groups:  # The weights may have changed since the last call.
            copy_tensors(targets, sources)
        return inference_copy

    def _create_inference_copy(self, bf16: bool) -> tuple[Generator, list[tuple[list[Tensor], list[Tensor]]]]:
        inference_copy = deepcopy(self.generator).eval().requires_grad_(False)
        for layer in inference_copy.modules():
            if bf16 and isinstance(layer, nn.Conv2d | nn.Linear | DirectionalMix):
                layer.bfloat16()
        groups_by_dtype: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = {}
        for target, source in zip(
            *(network.state_dict(keep_vars=True).values() for network in (inference_copy, self.generator)), strict=True
        ):
            targets, sources = groups_by_dtype.setdefault(target.dtype, ([], []))
            targets.append(target)
            sources.append(source)
        return inference_copy, list(groups_by_dtype.values())


def load(
    name: str | Path | None = None,
    *,
    device: str | torch.device = "auto",
    precision: Precision = "auto",
    **hub_options: Unpack[HubOptions],
) -> ContourDiffusion:
    """Load a model directory, a run directory, a Hub id or, by default, the bundled model."""
    return ContourDiffusion.from_pretrained(name, device=device, precision=precision, **hub_options)


def _predict(
    generator: Generator, x: Tensor, t: Tensor, z: Tensor, labels: Tensor | None, guidance: Tensor | None
) -> Tensor:
    """Predict x_0. With `guidance`, extrapolate from the prediction without a label (Ho and Salimans, 2022)."""
    if guidance is None:
        return generator(x, t, z, labels)
    return generator(x, t, z).lerp(generator(x, t, z, labels), guidance.to(x.dtype))
