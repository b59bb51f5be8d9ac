"""The inversion model: a frozen StyleGAN and an optional encoder."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Self, Unpack

import torch
from PIL.Image import Image
from torch import Tensor

from freq_inversion.axes import compute_principal_axes
from freq_inversion.config import (
    SEARCHES,
    Architecture,
    DirectionIndex,
    EditAmount,
    EncoderKind,
    Losses,
    Search,
    StyleIndex,
)
from freq_inversion.directions import compute_principal_directions
from freq_inversion.latent_optimizer import LatentOptimizer
from freq_inversion.latents import Latent
from freq_inversion.networks.encoder import Encoder
from freq_inversion.networks.feedback_encoder import FeedbackEncoder
from freq_inversion.networks.perceptual import load_perceptual_network
from freq_inversion.networks.stylegan1 import StyleGAN1
from freq_inversion.objective import Objective
from freq_inversion.tuning import apply_weight_offsets, compute_weight_offsets
from freqkit.config import Precision, validate_arguments
from freqkit.errors import InvalidValueError, UserError
from freqkit.images import to_image
from freqkit.models import HubOptions, Model, accept_paths_and_lists, find_model, read_architecture
from freqkit.runtime import MIN_CAPTURE_REPEATS, disable_tf32, require_finite, use_plain_no_grad
from freqkit.stylegan2 import StyleGAN2, StyleGenerator, to_unit_range

GENERATOR_CLASSES: dict[str, type[StyleGenerator]] = {cls.architecture: cls for cls in (StyleGAN1, StyleGAN2)}


class Inverter(Model):
    """A frozen StyleGAN, with an optional encoder that predicts the initial latent of an optimisation.

    Example:
        >>> from freqkit.stylegan2 import GeneratorShape
        >>> generator = StyleGAN2(GeneratorShape(widths=(8, 8, 8), z_width=8, w_width=8, mapping_layers=1))
        >>> model = Inverter.around(generator)
        >>> latent = model.invert(torch.rand(3, 16, 16), Search(steps=2, vgg="tiny"))
        >>> latent.ws.shape, model.render(latent).size
        (torch.Size([6, 8]), (16, 16))
    """

    Config = Architecture
    architecture = "Inverter"
    usage = """
        from PIL import Image

        latent = model.invert(Image.open("photo.jpg"))
        model.render(model.edit_latent(latent, direction=0, amount=2.0)).save("edited.png")
    """
    config: Architecture

    def __init__(self, config: Architecture, generator: StyleGenerator | None = None) -> None:
        super().__init__(config)
        self.generator = (generator or GENERATOR_CLASSES[config.kind](config.generator)).requires_grad_(False)
        encoder_class = FeedbackEncoder if config.encoder_kind == "feedback" else Encoder
        self.encoder = encoder_class(config.generator, config.encoder_width) if config.encoder_width else None
        # One optimisation repeats its step hundreds of times, so on CUDA the step is captured by default.
        self.optimize("auto", repeats=MIN_CAPTURE_REPEATS)

    @classmethod
    @torch.inference_mode(False)
    def around(cls, generator: StyleGenerator, encoder_width: int = 0, encoder_kind: EncoderKind = "direct") -> Self:
        """Wrap `generator` in an `Inverter`, with an untrained encoder if `encoder_width` is positive."""
        kind = "StyleGAN1" if isinstance(generator, StyleGAN1) else "StyleGAN2"
        model = cls(Architecture(kind, generator.config, encoder_width, encoder_kind), generator)  # type: ignore[arg-type]
        model.card, model.precision = generator.card, generator.precision
        return model.to(generator.runtime.device).eval()

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path | None = None,
        *,
        device: str | torch.device = "auto",
        precision: Precision = "auto",
        **hub_options: Unpack[HubOptions],
    ) -> Self:
        """Load a model directory, run directory or Hub id that contains an `Inverter` or any StyleGAN generator."""
        directory = find_model(name, __name__, **hub_options)
        if (kind := read_architecture(directory)) == cls.architecture:
            return super().from_pretrained(directory, device=device, precision=precision)
        return cls.around(
            GENERATOR_CLASSES.get(kind, StyleGAN2).from_pretrained(directory, device=device, precision=precision)
        )

    @property
    def size(self) -> int:
        """The generator's output resolution."""
        return self.config.generator.size

    def forward(self, pictures: Tensor) -> Tensor:
        """Return the initial latents: the encoder's prediction, or the mean latent if there is no encoder.

        Args:
            pictures: (B, 3, size, size) in [0, 1].

        Returns:
            (B, style_count, w_width).
        """
        mean_ws = self.generator.broadcast(self.generator.mapping.w_avg.expand(pictures.shape[0], -1))
        if isinstance(self.encoder, FeedbackEncoder):
            return mean_ws + self.encoder(pictures, self.generator)
        return mean_ws if self.encoder is None else mean_ws + self.encoder(pictures)

    @accept_paths_and_lists("picture")
    def invert(self, picture: Image | Tensor, search: Search = SEARCHES["fast"]) -> Latent:
        """Optimise a latent that reconstructs the centre square of an image.

        Args:
            picture: A path, a PIL image, or RGB in [0, 1] as (3, H, W). A list gives a list.
            search: The optimisation settings, such as a preset from `SEARCHES`.

        Returns:
            The latent with the lowest loss, on the CPU. With `search.tune_generator`, it has weight offsets.
        """
        if isinstance(picture, Tensor) and picture.ndim == 4 and len(picture) != 1:
            raise InvalidValueError(f"invert expects 1 image, got a batch of {len(picture)}: use invert_batch")
        return self.invert_batch([picture], search)[0]

    @accept_paths_and_lists("pictures", map_first=False)
    def invert_batch(self, pictures: Iterable[Image | Tensor], search: Search = SEARCHES["fast"]) -> list[Latent]:
        """Invert `pictures` as one batch, and return for each the latent that `invert` would return."""
        optimizer = self.descent(pictures, search)
        for _ in optimizer.run():
            pass
        return self.finish_search(optimizer)

    @accept_paths_and_lists("image", map_first=False)
    def tune_generator(
        self,
        latent: Latent,
        image: Image | Tensor,
        search: Search = SEARCHES["fast"],
        on_step: Callable[[], object] | None = None,
    ) -> Latent:
        """Return `latent` with the weight offsets that make the generator reconstruct `image` from it.

        The model's own weights are unchanged.

        Args:
            latent: The pivot, usually the result of `invert` for `image`. Its `ws` and `noise` stay fixed.
            image: A PIL image, or RGB in [0, 1] as (3, H, W).
            search: Only its `tune_steps` and `tune_lr` apply.
            on_step: Called after each step.
        """
        self._require_compatible(latent, self.generator.fingerprint())
        if len(target := self.as_squares(image, "image", self.size)) != 1:
            raise InvalidValueError(f"tune_generator expects 1 image, got a batch of {len(target)}")
        offsets = compute_weight_offsets(self.generator, latent, target, search, self.runtime, on_step)
        return replace(latent, weight_offsets=offsets)

    @validate_arguments
    def edit_latent(
        self,
        latent: Latent,
        direction: DirectionIndex,
        amount: EditAmount,
        styles: tuple[StyleIndex, StyleIndex] | None = None,
    ) -> Latent:
        """Move `latent` along a principal direction of W. It keeps its noise and its weight offsets.

        Args:
            latent: A latent of this model's generator.
            direction: The direction's index, from 0 for the one with the largest variance.
            amount: The signed distance, in standard deviations of w along that direction.
            styles: Move only the styles from the first index to before the second. By default, all.
        """
        self.require_valid_edit(direction, styles)
        self._require_compatible(latent, self.generator.fingerprint())
        directions = self.derived("directions", lambda: compute_principal_directions(self.generator))
        ws = latent.ws.clone()
        ws[slice(*styles or (0, None))] += amount * directions[direction]
        return replace(latent, ws=ws, notes={})

    def require_valid_edit(self, direction: int, styles: tuple[int, int] | None) -> None:
        """Raise `InvalidValueError` if the generator lacks these arguments of `edit_latent`."""
        shape = self.config.generator
        if direction >= shape.w_width:
            raise InvalidValueError(f"direction must be below the length of w, {shape.w_width}, got {direction}")
        if styles and not styles[0] < styles[1] <= shape.style_count:
            raise InvalidValueError(f"styles must be START STOP with START < STOP <= {shape.style_count}, got {styles}")

    def render(self, latent: Latent) -> Image:
        """Render `latent` as a PIL image."""
        return to_image(self.draw(latent))

    def draw(self, latent: Latent) -> Tensor:
        """Render `latent` as (3, size, size) in [0, 1].

        The generator runs in float32, so the result does not depend on `precision`.

        Raises:
            UserError: If `latent` belongs to another generator.
        """
        return self.drawer()(latent)

    def drawer(self) -> Callable[[Latent], Tensor]:
        """Return a function like `draw` for rendering many latents. It fingerprints the generator only once."""
        fingerprint, device = self.generator.fingerprint(), self.runtime.device

        @use_plain_no_grad(device)
        def render_latent(latent: Latent) -> Tensor:
            self._require_compatible(latent, fingerprint)
            offsets = latent.weight_offsets
            generator = apply_weight_offsets(self.generator, offsets) if offsets else self.generator
            with disable_tf32() if device.type == "cuda" else nullcontext():
                images = generator(latent.ws[None].to(device), [noise.to(device) for noise in latent.noise])
            require_finite(images, "the generator's output for this latent")
            return to_unit_range(images)[0]

        return render_latent

    def descent(self, pictures: Iterable[Image | Tensor], search: Search) -> LatentOptimizer:
        """Create the optimizer for `pictures`. Iterate over its `run()`, then pass it to `finish_search`."""
        targets, runtime = [self.as_squares(image, "image", self.size) for image in pictures], self.runtime
        if not targets:
            raise InvalidValueError("pictures must contain at least 1 image, got none")
        axes = None
        # Without steps, no loss is computed, so VGG-16 is not loaded.
        objective = self._get_objective(search.losses if search.step_count else Losses(perceptual_weight=0.0))
        if search.precondition and search.step_count:
            axes = self.derived(("axes", runtime.bf16), lambda: compute_principal_axes(self.generator, runtime))
        with use_plain_no_grad(runtime.device):
            batch = torch.cat(targets)
            with runtime.autocast():
                initial_ws = self(batch)
            require_finite(initial_ws, "the initial latent")
            return LatentOptimizer(self.generator, objective, search, runtime, batch, initial_ws, axes)

    def latents(self, descent: LatentOptimizer) -> list[Latent]:
        """Return the lowest-loss latent so far of each image in the optimizer `descent`, on the CPU."""
        (ws, noise), fingerprint = descent.get_best_latents(), self.generator.fingerprint()
        generator_noise = [x.cpu() for x in self.generator.noise]
        return [
            Latent(
                ws[index].cpu(),
                [x[index, 0].cpu() for x in noise] if noise else generator_noise,
                fingerprint,
                {"steps": int(steps)},
            )
            for index, steps in enumerate(descent.step_counts.tolist())
        ]

    def finish_search(self, optimizer: LatentOptimizer) -> list[Latent]:
        """Return `latents(optimizer)`, each passed through `tune_generator` if the optimizer's search requests that."""
        latents, search = self.latents(optimizer), optimizer.search
        if not search.tune_generator:
            return latents
        return [self.tune_generator(*pair, search) for pair in zip(latents, optimizer.targets, strict=True)]

    def _get_objective(self, losses: Losses) -> Objective:
        perceptual, device = None, self.runtime.device
        if losses.perceptual_weight:
            perceptual = self.derived(("vgg", losses.vgg), lambda: load_perceptual_network(losses.vgg).to(device))
        return self.derived(losses, lambda: Objective(perceptual, losses))

    def _require_compatible(self, latent: Latent, fingerprint: str) -> None:
        """Raise `UserError` unless `latent` has the generator's `fingerprint`, and tensors of the expected shapes."""
        shape, weights = self.config.generator, dict(self.generator.named_parameters())
        expected_shapes = [(shape.style_count, shape.w_width), *(noise.shape for noise in self.generator.noise)]
        if latent.generator != fingerprint or [x.shape for x in (latent.ws, *latent.noise)] != expected_shapes:
            raise UserError(
                f"the latent belongs to the generator {latent.generator}, but the loaded generator is {fingerprint}"
            )
        for name, offset in latent.weight_offsets.items():
            if name not in weights or offset.shape != weights[name].shape:
                raise UserError(f"the latent's weight offset {name!r} matches no weight of the generator")


def load_inverter(
    generator: str | None, encoder: str | None, device: str | torch.device, precision: Precision
) -> Inverter:
    """Load the model for the flags `--generator` and `--encoder`, and check that the two match."""
    model = Inverter.from_pretrained(generator or encoder, device=device, precision=precision)
    if encoder is None:
        return model
    encoder_model = Inverter.from_pretrained(encoder, device=device, precision=precision)
    if encoder_model.encoder is None:
        raise UserError(f"--encoder {encoder} contains no encoder; train one with `freq-inversion train`")
    if encoder_model.generator.fingerprint() != model.generator.fingerprint():
        raise UserError(f"the encoder in {encoder} was trained for another generator than {generator}")
    return encoder_model
