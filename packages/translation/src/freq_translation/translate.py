"""The StarGAN v2 model and its inference methods."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeVar

import torch
from PIL.Image import Image
from torch import Tensor

from freq_translation.config import Architecture
from freq_translation.fine_bands import enlarge_with_fine_bands, to_luma_batch
from freq_translation.networks import Generator, MappingNetwork, MultiDomainEncoder
from freqcore import convert_to_grey
from freqkit.config import MAX_SIDE_LENGTH, Count, Range, SampleCount, Seed, SideLength, validate_arguments
from freqkit.errors import InvalidValueError, UserError
from freqkit.images import attach_alpha, resize, resize_image, split_alpha, to_images, to_rgb
from freqkit.models import Model, accept_paths_and_lists
from freqkit.runtime import create_sample_keys, require_finite, require_unit_range, sample_gaussian, use_plain_no_grad

ImageOrTensor = TypeVar("ImageOrTensor", Image, Tensor)
# The two face-landmark masks, as images or (B, 1, H, W); or "none", to run without them.
Masks = Sequence[Image | Tensor] | Literal["none"] | None
MAX_ASPECT_RATIO = 16
MAX_WORKING_PIXELS = MAX_SIDE_LENGTH**2


class StarGAN(Model):
    """StarGAN v2 (Choi et al., 2020), which translates an image into any domain in `config.domains`."""

    Config = Architecture
    architecture = "StarGAN2"
    usage = """
        from PIL import Image

        model.translate(Image.open("photo.jpg"), model.config.domains[0]).save("out.png")
    """
    config: Architecture

    def __init__(self, config: Architecture) -> None:
        super().__init__(config)
        self.generator = Generator(config)
        self.mapping = MappingNetwork(config)
        self.style_encoder = MultiDomainEncoder(config, config.style)

    def forward(self, pictures: Tensor, styles: Tensor, masks: Tensor | None = None) -> Tensor:
        """Translate a batch, differentiably and without clamping.

        Args:
            pictures: (B, 3, H, W) in [0, 1], with H and W multiples of `2 ** config.halvings`.
            styles: (B, config.style) style codes.
            masks: The two face-landmark masks as (B, 2, H', W'), for a model that was trained with them.

        Returns:
            (B, 3, H, W).
        """
        return (self.generator(2 * pictures - 1, styles, () if masks is None else masks.split(1, 1)) + 1) / 2

    @accept_paths_and_lists("picture", "reference")
    @validate_arguments
    def translate(
        self,
        picture: ImageOrTensor,
        to: str,
        *,
        reference: Image | Tensor | None = None,
        seed: Seed | None = 0,
        size: SideLength | None = None,
        fine_bands: bool = True,
        masks: Masks = None,
    ) -> ImageOrTensor:
        """Translate `picture` into the domain `to`.

        Args:
            picture: A path, a PIL image, or RGB in [0, 1] as (3, H, W) or (B, 3, H, W). A list gives a list.
            to: The target domain, one of `config.domains`.
            reference: An image of the target domain that provides the style, or one for each image of a batch.
            seed: The seed of the random style that is used without `reference`. None draws a new seed.
            size: The short side at which the network runs. The default is the training size.
            fine_bands: Carry over the detail that is too fine for the network at `size`.
            masks: For a model trained with face-landmark masks: the two masks, or "none" to run without them.

        Returns:
            An image or a tensor with the type and size of `picture`. An image keeps its alpha channel.

        Example:
            >>> model = StarGAN(Architecture(domains=("cat", "dog"), size=32, width=4, max_width=8, mapping_width=8))
            >>> model.translate(torch.rand(3, 40, 50), "dog", seed=1).shape
            torch.Size([3, 40, 50])
        """
        styles = self.random_styles(to, 1, seed) if reference is None else self.reference_styles(to, reference)
        count = len(picture) if isinstance(picture, Tensor) and picture.ndim == 4 else 1
        if len(styles) not in (1, count):
            raise UserError(f"the batch size of reference must be 1 or {count}, got {len(styles)}")
        if isinstance(picture, Image):
            image, alpha = split_alpha(to_rgb(picture, keep_alpha=True))
            inputs = self.as_batch(self.at_working_size(image, size), "picture")
            outputs = self._translate_batch(inputs, styles, masks)
            if fine_bands:
                outputs = enlarge_with_fine_bands(outputs, inputs, to_luma_batch([image]).to(inputs))
            return attach_alpha(resize_image(to_images(outputs)[0], image.size), alpha)
        batch = self.as_batch(picture, "picture")
        inputs = resize(batch, *self._get_working_shape(batch.shape[2], batch.shape[3], size))
        outputs = self._translate_batch(inputs, styles.expand(count, -1), masks)
        if fine_bands:
            outputs = enlarge_with_fine_bands(outputs, inputs, convert_to_grey(batch))
        return resize(outputs, *batch.shape[2:]).reshape(picture.shape).to(picture)

    def at_working_size(self, picture: Image, size: int | None = None) -> Image:
        """Return `picture` resized for the network, to a short side of about `size`. See `translate`."""
        height, width = self._get_working_shape(picture.height, picture.width, size)
        return resize_image(picture, (width, height))

    def variations(self, pictures: Tensor, styles: Tensor, masks: Masks = None) -> Iterator[Tensor]:
        """Translate a batch with each of several style codes, in chunks that fit the device's batch size.

        Args:
            pictures: (B, 3, H, W) in [0, 1], already at the working size.
            styles: (S, config.style) style codes.
            masks: As in `translate`.

        Yields:
            (N * B, 3, H, W) for the next N styles: the whole batch in one style, then in the next.
        """
        batch = self.as_batch(pictures, "pictures")
        for style_chunk in styles.split(max(self.runtime.get_batch_size(batch[0, 0].numel()) // len(batch), 1)):
            yield self._translate_batch(batch, style_chunk.repeat_interleave(len(batch), 0), masks)

    @validate_arguments
    def random_styles(self, to: str, count: SampleCount = 1, seed: Seed | None = 0, first: Count = 0) -> Tensor:
        """Return `count` random style codes of the domain `to`, as (count, config.style).

        Args:
            to: The target domain.
            count: The number of styles.
            seed: With a style's index, it determines that style. None draws a new seed.
            first: The index of the first style.

        Example:
            >>> model = StarGAN(Architecture(domains=("cat", "dog"), size=32, width=4, max_width=8, mapping_width=8))
            >>> model.random_styles("cat", 3).shape
            torch.Size([3, 64])
        """
        z = sample_gaussian(
            create_sample_keys(seed, range(first, first + count), self.runtime.device), self.config.latent
        )
        with use_plain_no_grad(z.device):
            styles = self.mapping(z, self._create_domain_labels(to, count))
        require_finite(styles, "the mapping network's output")
        return styles

    @accept_paths_and_lists("reference")
    def reference_styles(self, to: str, reference: Image | Tensor) -> Tensor:
        """Return the style code in the domain `to` of each reference's centre crop, as (B, config.style)."""
        batch = self.as_squares(reference, "reference", self.config.size)
        return self.infer(self._encode_references, references=batch, domains=self._create_domain_labels(to, len(batch)))

    def require_size(self, size: int | None) -> None:
        """Raise `InvalidValueError` if this model cannot run at the short side `size`."""
        if size is not None and size not in (valid_sizes := Range(2 << self.config.halvings, MAX_SIDE_LENGTH)):
            raise InvalidValueError(f"--size must be {valid_sizes} for this model, got {size}")

    def require_masks(self, has_masks: bool, allow_missing: bool) -> None:
        """Raise `UserError` if the model takes no masks but has them, or lacks its masks without `allow_missing`."""
        if self.config.high_pass and not (has_masks or allow_missing):
            raise UserError(
                "this model was trained with face-landmark masks: pass --masks, or --without_masks for a result that "
                'preserves less of the face (in Python, masks=[first, second] or masks="none")'
            )
        if has_masks and not self.config.high_pass:
            raise UserError("this model takes no masks, because its config has high_pass 0")

    def _encode_references(self, references: Tensor, domains: Tensor) -> Tensor:
        return self.style_encoder(2 * references - 1, domains)

    def _translate_batch(self, batch: Tensor, styles: Tensor, masks: Masks) -> Tensor:
        mask_inputs = () if masks is None or isinstance(masks, str) else masks
        self.require_masks(bool(mask_inputs), allow_missing=masks == "none")
        if mask_inputs and len(mask_inputs) != 2:
            raise UserError(f"masks must have 2 entries, got {len(mask_inputs)}")
        mask_tensors = [self._convert_mask(mask, batch) for mask in mask_inputs]
        mask_argument = (
            {"masks": torch.cat([mask_tensors[0], resize(mask_tensors[1], *mask_tensors[0].shape[2:])], 1)}
            if mask_tensors
            else {}
        )
        inputs = {"pictures": batch, "styles": styles.contiguous(), **mask_argument}
        return self.infer_in_parts(self.forward, inputs).clamp(0, 1)

    def _convert_mask(self, mask: Image | Tensor, batch: Tensor) -> Tensor:
        """Return `mask` as (B, 1, H, W) in [0, 1], where B is the length of `batch`."""
        mask = self.as_batch(mask, "mask")[:, :1] if isinstance(mask, Image) else mask.detach().to(batch)
        if mask.ndim != 4 or mask.shape[1] != 1 or len(mask) not in (1, len(batch)):
            raise InvalidValueError(f"a mask must have the shape (1 or {len(batch)}, 1, H, W), got {tuple(mask.shape)}")
        require_unit_range(mask, "a mask")
        return mask.expand(len(batch), -1, -1, -1)

    def _create_domain_labels(self, name: str, count: int) -> Tensor:
        if name not in self.config.domains:
            raise UserError(f"unknown domain {name!r}; the model has {', '.join(self.config.domains)}")
        return torch.full((count,), self.config.domains.index(name), device=self.runtime.device)

    def _get_working_shape(self, height: int, width: int, size: int | None) -> tuple[int, int]:
        """Return a height and width with a short side of about `size`, rounded to the generator's stride."""
        stride = 1 << self.config.halvings
        self.require_size(size)
        scale = (size := size or self.config.size) / min(height, width)
        max_length = MAX_ASPECT_RATIO * size
        rows, columns = (round(min(length * scale, max_length) / stride) * stride for length in (height, width))
        if rows * columns > MAX_WORKING_PIXELS:
            raise InvalidValueError(
                f"the network takes at most {MAX_WORKING_PIXELS:,} pixels, and --size {size} gives {columns}x{rows}"
            )
        return rows, columns
