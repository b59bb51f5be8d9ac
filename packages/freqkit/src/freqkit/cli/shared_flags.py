"""The flags that several commands share. A command takes the smallest class that has the flags it needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from freqkit.config import Compile, Precision, Range

# The choices of `--format`: suffixes in `freqkit.filesystem.output_formats`.
ImageFormatName = Literal["png", "jpg", "webp"]
AnimationFormatName = Literal[ImageFormatName, "gif"]


@dataclass(frozen=True, kw_only=True)
class Flags:
    """Base class of dataclasses whose fields become flags without a prefix."""


@dataclass(frozen=True, kw_only=True)
class OutputFlags(Flags):
    """For a command that writes files.

    Args:
        overwrite: Replace existing files that this command did not write from the same inputs.
    """

    overwrite: bool = False


@dataclass(frozen=True, kw_only=True)
class DeviceFlags(OutputFlags):
    """For a command that runs a network in float32.

    Args:
        device: auto, cpu, cuda, cuda:N or mps.
    """

    device: str = "auto"


@dataclass(frozen=True, kw_only=True)
class RuntimeFlags(DeviceFlags):
    """For a command that runs a network.

    Args:
        precision: auto is bf16 where the hardware supports it.
    """

    precision: Precision = "auto"


@dataclass(frozen=True, kw_only=True)
class CompileFlags(RuntimeFlags):
    """For a command that can compile its network.

    Args:
        compile: Use torch.compile, which takes about a minute. On CUDA, auto compiles for thousands of iterations.
    """

    compile: Compile = "auto"


@dataclass(frozen=True, kw_only=True)
class ModelFlags(Flags):
    """Base class of the flags that name the models for `evaluate`: each field is a location or None."""

    def get_locations(self) -> dict[str, str | Path | None]:
        """Return the location of each model by its flag's name. None for the first is the bundled model."""
        return dict(vars(self))


@dataclass(frozen=True, kw_only=True)
class SingleModelFlags(ModelFlags):
    """For a task with one model.

    Args:
        model: A model directory, a run directory or a Hub id. By default, the bundled model.
    """

    model: str | None = None


@dataclass(frozen=True, kw_only=True)
class ResultFileFlags(Flags):
    """For `evaluate`.

    Args:
        out: The JSON file to write.
    """

    out: str = "evaluation.json"


@dataclass(frozen=True, kw_only=True)
class ModelDirectoryFlags(OutputFlags):
    """For `convert`.

    Args:
        out: The model directory to write.
    """

    out: str


@dataclass(frozen=True, kw_only=True)
class ExportFlags(SingleModelFlags, OutputFlags):
    """For `export`.

    Args:
        out: The .onnx file to write.
    """

    out: str


@dataclass(frozen=True, kw_only=True)
class DemoFlags(Flags):
    """For `demo`.

    Args:
        port: The port to listen on. By default, the first free one from 7860.
        device: auto, cpu, cuda, cuda:N or mps.
    """

    port: Annotated[int, Range(1, 65_535)] | None = None
    device: str = "auto"
