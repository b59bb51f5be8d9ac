"""A task's declaration, from which the commands that every task has are made."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, NoReturn

from freqkit.cli.command import Command
from freqkit.cli.demo import DEMO_DESCRIPTION, run_demo
from freqkit.cli.dispatch import main
from freqkit.cli.shared_flags import (
    DemoFlags,
    ExportFlags,
    Flags,
    ModelDirectoryFlags,
    ModelFlags,
    OutputFlags,
    ResultFileFlags,
    RuntimeFlags,
    SingleModelFlags,
)
from freqkit.config import CompareOptions
from freqkit.errors import UserError, require_extra

# A function, or its `module:name`, which is imported only when the command runs.
Implementation = Callable[..., Any] | str


@dataclass(frozen=True)
class Train:
    """Declares `train`.

    Args:
        function: Called as `function(config)`.
        description: The help text.
        presets: Configs by name. The first is the default.
        example: Arguments of a typical call, for `--help`.
    """

    function: Implementation
    description: str
    presets: Mapping[str, Any]
    example: str


@dataclass(frozen=True)
class Evaluate:
    """Declares `evaluate`, which prints the result as a table and writes it as JSON.

    Args:
        function: Returns a `Result`. Its positional arguments are the fields of `models`, any `search`, and `config`.
            Its keyword arguments are the fields of `flags` and `runtime`, except `overwrite`.
        description: The help text.
        config_class: The dataclass of `config`: data sources, sample counts and metrics.
        models: The flags that name the models.
        flags: The task's own flags.
        runtime: `RuntimeFlags` or a subclass.
        search_presets: For a task that optimizes at inference time, the presets of the further argument `search`.
    """

    function: Implementation
    description: str
    config_class: type
    models: type[ModelFlags] = SingleModelFlags
    flags: type[Flags] = Flags
    runtime: type[RuntimeFlags] = RuntimeFlags
    search_presets: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Compare:
    """Declares `compare`.

    Args:
        function: Writes the report. Its keyword arguments are `config`, the keys of `groups` and the fields of `flags`.
        description: The help text.
        example: Arguments of a typical call, for `--help`.
        groups: The dataclass of each further argument.
        flags: `OutputFlags` or a subclass.
        presets: The presets of `config`. By default, those of `train`.
    """

    function: Implementation
    description: str
    example: str
    groups: Mapping[str, type] = field(default_factory=lambda: {"comparison": CompareOptions})
    flags: type[OutputFlags] = OutputFlags
    presets: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Convert:
    """Declares `convert`, which writes a model directory.

    Args:
        function: Returns a `Model`. Its arguments are the checkpoint's location and, by keyword, the fields of `flags`.
        description: The help text.
        flags: The task's own flags.
        multiple_checkpoints: Pass a list of locations. Otherwise exactly one is required.
    """

    function: Implementation
    description: str
    flags: type[Flags] = Flags
    multiple_checkpoints: bool = False


@dataclass(frozen=True)
class Export:
    """Declares `export`, which writes an ONNX file.

    Args:
        function: Returns an `ExportGraph`. Its arguments are a model directory and, by keyword, the fields of `flags`.
        description: The help text.
        flags: The task's own flags.
    """

    function: Implementation
    description: str
    flags: type[Flags] = Flags


@dataclass(frozen=True, kw_only=True)
class TaskDeclaration:
    """The commands that every task has.

    Args:
        name: The executable's name.
        demo: Maps a model directory to the `freqkit.demo.Page` of the command `demo`.
    """

    name: str
    train: Train
    evaluate: Evaluate
    compare: Compare
    convert: Convert
    export: Export | None = None
    demo: Implementation | None = None

    @property
    def package(self) -> str:
        """The name of the task's Python package."""
        function = self.train.function
        return (function if isinstance(function, str) else function.__module__).partition(".")[0]

    def create_main(self, **inference_commands: Command) -> Callable[..., None]:
        """Return `main(arguments=None)` for these commands and the declared ones. `a_b` is spelled `a-b`."""
        commands = {name.replace("_", "-"): command for name, command in inference_commands.items()}

        def serve_demo(models: SingleModelFlags, flags: DemoFlags) -> None:
            assert self.demo
            from freqkit.models import find_model

            directory = find_model(models.model, self.package)
            page = _import_function(self.demo)(directory)
            displayed_arguments = [page.model_flag, models.model] if models.model else []
            run_demo(self.name, commands, page, flags, [page.model_flag, str(directory)], displayed_arguments)

        if self.demo:
            commands["demo"] = Command(serve_demo, description=DEMO_DESCRIPTION, package=self.package)

        def run_main(arguments: Sequence[str] | None = None) -> None:
            main(self.name, commands | self._create_commands(), arguments)

        return run_main

    def run_training_script(self) -> NoReturn:
        """Run `train` with `sys.argv` and exit, for `accelerate launch -m PACKAGE.train`."""
        self.create_main()(["train", *sys.argv[1:]])
        sys.exit()

    def _create_commands(self) -> dict[str, Command]:
        train, evaluate, compare, convert = self.train, self.evaluate, self.compare, self.convert
        package = self.package
        launch_hint = f"For several processes, use `accelerate launch -m {package}.train`."
        commands = {
            "train": Command(
                self._run_train,
                presets=train.presets,
                example=train.example,
                description=f"{train.description}\n\n{launch_hint}",
                package=package,
            ),
            "evaluate": Command(
                self._run_evaluate,
                presets=evaluate.search_presets,
                description=f"{evaluate.description}\n\nPrints a table, and writes it as JSON.",
                groups={
                    "evaluation": evaluate.config_class,
                    "models": evaluate.models,
                    "flags": evaluate.flags,
                    "runtime": evaluate.runtime,
                },
                package=package,
            ),
            "compare": Command(
                self._run_compare,
                presets=compare.presets or train.presets,
                example=compare.example,
                description=compare.description,
                groups={**compare.groups, "flags": compare.flags},
                package=package,
            ),
            "convert": Command(
                self._run_convert,
                positional="checkpoints",
                description=convert.description,
                groups={"flags": convert.flags},
                package=package,
            ),
        }
        if self.export:
            commands["export"] = Command(
                self._run_export,
                description=f"{self.export.description}\n\nThe file is checked in ONNX Runtime against the model.",
                groups={"flags": self.export.flags},
                package=package,
            )
        return commands

    def _run_export(self, output: ExportFlags, flags: Flags) -> None:
        assert self.export
        require_extra("export", "onnxscript", "onnxruntime")
        from freqkit.cli.export import run_export
        from freqkit.models import find_model

        directory, create_graph = find_model(output.model, self.package), _import_function(self.export.function)
        run_export(f"{self.name} export", create_graph, directory, output.out, output.overwrite, **vars(flags))

    def _run_train(self, config: Any) -> None:
        _import_function(self.train.function)(config)

    def _run_evaluate(
        self,
        models: ModelFlags,
        output: ResultFileFlags,
        flags: Flags,
        runtime: RuntimeFlags,
        evaluation: Any,
        config: Any = None,
    ) -> None:
        require_extra("eval", "torchmetrics")
        from freqkit.cli.evaluation import run_evaluation

        search = {"search": config} if config else {}
        arguments = [*vars(models).values(), *search.values(), evaluation]
        keywords = vars(flags) | {name: value for name, value in vars(runtime).items() if name != "overwrite"}
        run_evaluation(
            f"{self.name} evaluate",
            self.package,
            lambda: _import_function(self.evaluate.function)(*arguments, **keywords),
            evaluation,
            models.get_locations(),
            output.out,
            runtime.overwrite,
            precision=runtime.precision,
            **vars(flags),
            **search,
        )

    def _run_compare(self, flags: OutputFlags, **configs: Any) -> None:
        require_extra("eval", "torchmetrics", "matplotlib", "jinja2")
        _import_function(self.compare.function)(**configs, **vars(flags))

    def _run_convert(self, checkpoints: list[str], output: ModelDirectoryFlags, flags: Flags) -> None:
        if len(checkpoints) != 1 and not self.convert.multiple_checkpoints:
            raise UserError(f"convert expects exactly 1 CHECKPOINT, got {len(checkpoints)}: {checkpoints}")
        from freqkit.cli.conversion import run_conversion

        locations = checkpoints if self.convert.multiple_checkpoints else checkpoints[0]
        run_conversion(
            f"{self.name} convert",
            lambda: _import_function(self.convert.function)(locations, **vars(flags)),
            checkpoints,
            output.out,
            output.overwrite,
            **vars(flags),
        )


def _import_function(function: Implementation) -> Callable[..., Any]:
    return resolve_name(function) if isinstance(function, str) else function
