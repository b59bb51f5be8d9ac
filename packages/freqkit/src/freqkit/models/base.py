"""The base class of every task's model. Each of its jobs is implemented in another module of this subpackage."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self, Unpack

import torch
from PIL.Image import Image
from torch import Tensor

from freqkit.config import Compile, Precision
from freqkit.errors import InvalidValueError
from freqkit.images import fit, fit_tensor
from freqkit.models.batching import map_over_chunks
from freqkit.models.cards import complete_card, read_card
from freqkit.models.directory_layout import WEIGHTS_FILE_NAME
from freqkit.models.hub import HubOptions, upload_model
from freqkit.models.inference_cache import InferenceCache
from freqkit.models.lookup import find_model
from freqkit.models.model_cache import load_through_cache
from freqkit.models.preprocessing import convert_to_batch
from freqkit.models.serialization import (
    compute_fingerprint,
    convert_to_half,
    create_header,
    load_model,
    read_loss_networks,
    write_model_files,
)
from freqkit.nn import WeightCache, use_weight_cache
from freqkit.runtime import (
    CapturedFunction,
    ConversionAwareModule,
    Runtime,
    require_finite,
    resolve_runtime,
    trim_heap_for_new_shapes,
)


class Model(ConversionAwareModule):
    """A network that is built from a config dataclass, and saved together with it.

    A child module can be a `Model` too, if its config is the field of the same name. Its class can then load it alone
    from the parent's directory.

    Attributes:
        Config: The config's dataclass.
        architecture: The name in `config.json`. It is independent of the class name, which may change.
        pipeline_tag: The task's name on the Hub, for the card.
        usage: Lines of Python that use the loaded `model`, for the card.
        fast: Whether `infer` on a CPU caches transformed weights, and uses Winograd's convolution where it is faster.
        card: Markdown that states the origin and the licence of the weights.
        precision: The precision of inference. The weights stay in float32.

    Examples:
        >>> from dataclasses import dataclass
        >>> @dataclass
        ... class MixerConfig:
        ...     channels: int = 1
        >>> class Mixer(Model):
        ...     Config, architecture = MixerConfig, "Mixer"
        ...
        ...     def __init__(self, config):
        ...         super().__init__(config)
        ...         self.conv = torch.nn.Conv2d(3, config.channels, 1)
        ...
        ...     def forward(self, images):
        ...         return self.conv(images)
        >>> with TemporaryDirectory() as directory:
        ...     Mixer(MixerConfig(channels=2)).save_pretrained(directory)
        ...     model = Mixer.from_pretrained(directory, device="cpu")
        >>> model.infer(model.forward, images=model.as_batch(torch.rand(3, 8, 8), "image")).shape
        torch.Size([1, 2, 8, 8])
    """

    Config: ClassVar[type]
    architecture: ClassVar[str]
    pipeline_tag: ClassVar[str] = "image-to-image"
    usage: ClassVar[str] = ""
    fast = True

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.card = ""
        self.precision: Precision = "auto"
        self._loss_networks: tuple[str, ...] = ()
        self._compile: Compile | None = False
        self._repeats = 1
        self._inference_cache = InferenceCache()

    @property
    def runtime(self) -> Runtime:
        """The runtime settings for the weights' current device, `precision` and the last `optimize` call."""
        return resolve_runtime(next(self.parameters()).device, self.precision, self._compile, self._repeats)

    @property
    def loss_networks(self) -> tuple[str, ...]:
        """The frozen networks on whose features the drifting loss trained this model or one of its parts."""
        models = (module for module in self.modules() if isinstance(module, Model))
        return tuple(dict.fromkeys(name for model in models for name in model._loss_networks))

    def record_loss_networks(self, names: Iterable[str]) -> None:
        """Add `names` to `loss_networks`, which `save_pretrained` stores."""
        self._loss_networks += tuple(names)

    def to(self, *arguments: Any, **keywords: Any) -> Self:
        """As `nn.Module.to`, except that a 16-bit dtype sets `precision` to auto, and the weights stay in float32.

        That is bf16 where the hardware has it. Weights in float16 would overflow in the normalizations, and are slow
        on a CPU. Inference calls take tensors of any floating-point dtype.
        """

        def replace_dtype(value: Any) -> Any:
            if value is torch.float16 or value is torch.bfloat16:
                self.precision = "auto"
                return torch.float32
            return value

        return super().to(*map(replace_dtype, arguments), **{key: replace_dtype(x) for key, x in keywords.items()})

    def half(self) -> Self:
        """Select 16-bit inference where the hardware has it, and return the model. See `to`."""
        return self.to(torch.float16)

    def bfloat16(self) -> Self:
        """As `half`."""
        return self.to(torch.bfloat16)

    def optimize(self, compile: Compile | None = None, repeats: int = 1) -> Self:
        """Enable compilation and, on CUDA, graph capture for `infer`, and return the model.

        Compiling takes about a minute, once for each input size.

        Args:
            compile: None compiles if torch.compile works on the device. With True a failure is an error, and False
                disables both. "auto" enables only what saves time over `repeats` calls.
            repeats: The expected number of calls with one input size.
        """
        if compile not in (True, False, "auto", None):
            raise InvalidValueError(f"compile must be True, False, 'auto' or None, got {compile!r}")
        self._compile, self._repeats = compile, repeats
        self._inference_cache.clear_derived()
        return self

    def infer(self, method: Callable[..., Tensor], *, fuse: bool = True, **inputs: Tensor) -> Tensor:
        """Return `method(**inputs)`, computed without gradients, in `precision`, and as `optimize` requested.

        Args:
            method: A method of this model, from tensors to one tensor.
            fuse: Whether to compile `method` as a whole. Compilation unrolls loops, so a method that has one passes
                False, and calls `fused` on the loop's body.
            **inputs: Tensors on the model's device.

        Raises:
            InvalidValueError: The output contains NaN or infinity.
        """
        runtime, function = self.runtime, self.fused(method) if fuse else method
        if runtime.capture:
            key = (CapturedFunction, method.__name__, runtime.bf16)
            function = self.derived(key, partial(CapturedFunction, function))
        uses_cache = self.fast and runtime.device.type == "cpu"
        cache = self.derived(WeightCache, lambda: WeightCache(self.parameters())) if uses_cache else None
        with torch.no_grad(), runtime.autocast(), use_weight_cache(cache):
            output = function(**inputs)
        if runtime.device.type == "cpu":
            trim_heap_for_new_shapes(tuple(x.shape for x in inputs.values()))
        require_finite(output, f"the output of {self.architecture}")
        return output

    def infer_in_parts(self, method: Callable[..., Tensor], batch: Mapping[str, Tensor], **shared: Tensor) -> Tensor:
        """Call `infer` on chunks of `batch` that fit the device, and return the concatenated outputs.

        Args:
            method: As for `infer`.
            batch: The inputs to split. The first has shape (B, C, H, W). One whose length is not B is not split.
            **shared: Inputs that every call receives whole.
        """
        return map_over_chunks(lambda **chunk: self.infer(method, fuse=True, **chunk, **shared), batch, self.runtime)

    def fingerprint(self) -> str:
        """Return the first 16 hex digits of the SHA-256 of `architecture` and the state dict."""
        return compute_fingerprint(self.architecture, self.state_dict())

    def as_batch(self, picture: Image | Tensor, name: str) -> Tensor:
        """Validate an image argument, and return it as (B, 3, H, W) with the model's device and dtype.

        Args:
            picture: A PIL image, or floats in [0, 1] of shape (3, H, W) or (B, 3, H, W).
            name: The argument's name in error messages.
        """
        return convert_to_batch(picture, name, next(self.parameters()))

    def as_squares(self, picture: Image | Tensor, name: str, size: int) -> Tensor:
        """Return the centre squares of `as_batch(picture, name)`, resized to (B, 3, size, size)."""
        # A PIL image is downscaled first, so that no full-size tensor is allocated.
        return fit_tensor(self.as_batch(fit(picture, size) if isinstance(picture, Image) else picture, name), size)

    def fused[T](self, function: Callable[..., T]) -> Callable[..., T]:
        """Return `function`, compiled if `optimize` enabled compilation."""
        return self._inference_cache.get_compiled(function) if self.runtime.compile else function

    def derived[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """Return `make()`, cached under `key` until a weight is moved or replaced, or the training mode changes.

        Use it for values that refer to the weights' addresses, such as CUDA graphs. `make` runs without gradients.
        """
        return self._inference_cache.get_derived(self, key, make)

    def _before_conversion(self) -> None:
        self._inference_cache.clear_derived()

    def __getstate__(self) -> dict[str, Any]:
        # Compiled functions and CUDA graphs can be neither pickled nor copied.
        return super().__getstate__() | {"_inference_cache": InferenceCache()}

    @classmethod
    @torch.inference_mode(False)
    def from_pretrained(
        cls,
        name: str | Path | None = None,
        *,
        device: str | torch.device = "auto",
        precision: Precision = "auto",
        **hub_options: Unpack[HubOptions],
    ) -> Self:
        """Load a model, and return it in evaluation mode.

        Args:
            name: A model directory, a run directory, one of a run's checkpoints, or a Hub id. None or `bundled`
                is the model that is bundled with this class's package.
            device: The device of the weights. "auto" selects a GPU if there is one.
            precision: The precision of inference.
            **hub_options: `revision`, `token`, `subfolder` and `local_files_only`, as in `huggingface_hub`.

        Raises:
            UserError: The model is missing, damaged, or of another architecture.
        """
        runtime = resolve_runtime(device, precision)
        directory = find_model(name, cls.__module__, **hub_options)

        def load() -> Any:
            model = load_model(directory, cls, cls.Config, cls.architecture)
            model.card, model.precision = read_card(directory), precision
            model.record_loss_networks(read_loss_networks(directory))
            return model.to(runtime.device).eval()

        return load_through_cache((id(cls), directory, runtime.device, precision), directory / WEIGHTS_FILE_NAME, load)

    def save_pretrained(self, folder: str | Path, *, half: bool = False) -> None:
        """Write the config, the weights and the card as a model directory.

        Args:
            folder: The output directory. A model in it is replaced, except for a card that was edited. It may be a
                clone of a new Hub repository, whose metadata is kept.
            half: Store the weights in float16.
        """
        tensors = convert_to_half(self.state_dict()) if half else self.state_dict()
        parts = {name: child.architecture for name, child in self.named_children() if isinstance(child, Model)}
        header = create_header(self.architecture, self.config, parts, self.loss_networks)
        card = self.card or complete_card(f"# {self.architecture}\n", type(self), "unknown")
        write_model_files(folder, header, tensors, card)

    def push_to_hub(self, repo_id: str, *, private: bool = True, token: str | None = None) -> None:
        """Upload the model directory to the Hugging Face Hub.

        Args:
            repo_id: The repository, which is created if it does not exist.
            private: Whether a new repository is private.
            token: An access token. By default, the one from `hf auth login`.
        """
        with TemporaryDirectory() as directory:
            self.save_pretrained(directory)
            upload_model(directory, repo_id, private, token)
