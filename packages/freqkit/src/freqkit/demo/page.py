"""The declaration of a page: its controls, and the commands that their values select. Imports no Gradio."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

EXAMPLE_DIRECTORY = Path(__file__).with_name("examples")
PHOTOS, PAINTINGS, FLOWERS = (
    tuple(EXAMPLE_DIRECTORY / f"{name}.jpg" for name in names)
    for names in (
        ("cat", "astronaut", "sunflower"),
        ("starry_night", "young_woman_sewing", "ecce_agnus_dei"),
        ("daisy", "sunflower", "rose", "tulip", "dandelion"),
    )
)

# A subcommand and its arguments. A `Path` is relative to the directory in which the page stores its inputs.
type Arguments = list[str | Path]


@dataclass(frozen=True)
class ImageInput:
    """An upload. Its value is a relative `Path`, or None if it is optional and empty.

    Args:
        label: The text above the control.
        examples: Images to choose from. Unless the input is optional, the first is its initial value.
        optional: Whether the tab's commands can run without it.
    """

    label: str
    examples: Sequence[Path]
    optional: bool = False


@dataclass(frozen=True)
class Mask:
    """A canvas over the `ImageInput` named `image`. Its value is a relative `Path`, or None if nothing is painted."""

    label: str
    image: str


@dataclass(frozen=True)
class Slider:
    """A number from `minimum` to `maximum`. It is an integer if `step` is."""

    label: str
    minimum: float
    maximum: float
    value: float
    step: float = 0.05


@dataclass(frozen=True)
class Choice:
    """One of `options`, initially `value` or else the first. An option None is shown as `any`."""

    label: str
    options: Sequence[str | None]
    value: str | None = None


@dataclass(frozen=True)
class Checkbox:
    """A boolean."""

    label: str
    value: bool = False


type Control = ImageInput | Mask | Slider | Choice | Checkbox

SEED = Slider("Seed", 0, 100, 0, step=1)


@dataclass(frozen=True)
class Tab:
    """One set of controls, and its result.

    Args:
        title: The tab's name.
        controls: The controls by name.
        create_commands: Maps the controls' values, by name, to the commands to run. The last one also gets `--out`,
            and must write one image for each of `outputs`. Files that the others write are kept for the same uploads.
        outputs: The labels of those images, in the order of their file names.
    """

    title: str
    controls: Mapping[str, Control]
    create_commands: Callable[..., Sequence[Arguments]]
    outputs: Sequence[str] = ("Result",)


@dataclass(frozen=True)
class Page:
    """A playground. `model_flag` is the flag by which its commands take the model."""

    title: str
    description: str
    tabs: Sequence[Tab]
    model_flag: str = "--model"


def create_arguments(command: str, *inputs: Path, **flags: object) -> Arguments:
    """Return the arguments of `command`. A flag that is None or False is omitted, and a list gives several values.

    Example:
        >>> create_arguments("sample", grid=True, label=None, weights=[0.1 + 0.2, 1.0])
        ['sample', '--grid', '--weights', '0.3', '1']
    """
    arguments: Arguments = [command, *inputs]
    for name, value in flags.items():
        if value is not None and value is not False:
            values = [] if value is True else value if isinstance(value, list) else [value]
            arguments += [f"--{name}", *map(_format_value, values)]
    return arguments


def _format_value(value: object) -> str | Path:
    return value if isinstance(value, Path) else f"{value:g}" if isinstance(value, float) else str(value)
