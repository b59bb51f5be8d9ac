"""Applies the options of `accelerate launch` to a command, or rejects them. This module imports no torch."""

import argparse
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from freqkit.errors import UserError

_DATA_PARALLEL_ADVICE = "each process holds the whole model; use --multi_gpu, and --micro_batch to save memory"
_COMPILE_ADVICE = "only --dynamo_backend inductor with its default options is"

# For each launcher option: its environment variable, the values that are accepted, and the advice for any other.
_OPTIONS = {
    "use_deepspeed": ("ACCELERATE_USE_DEEPSPEED", ("false",), _DATA_PARALLEL_ADVICE),
    "use_fsdp": ("ACCELERATE_USE_FSDP", ("false",), _DATA_PARALLEL_ADVICE),
    "use_megatron_lm": ("ACCELERATE_USE_MEGATRON_LM", ("false",), _DATA_PARALLEL_ADVICE),
    "use_parallelism_config": ("ACCELERATE_USE_PARALLELISM_CONFIG", ("false",), _DATA_PARALLEL_ADVICE),
    "mixed_precision": ("ACCELERATE_MIXED_PRECISION", ("no", "bf16"), "choose bf16 or no"),
    "gradient_accumulation_steps": (
        "ACCELERATE_GRADIENT_ACCUMULATION_STEPS",
        ("1",),
        "pass the global --batch_size and a smaller --micro_batch to train instead",
    ),
    "gradient_clipping": ("ACCELERATE_GRADIENT_CLIPPING", ("none",), "the trainer does not clip gradients"),
    "dynamo_backend": ("ACCELERATE_DYNAMO_BACKEND", ("no", "inductor"), _COMPILE_ADVICE),
    "dynamo_mode": ("ACCELERATE_DYNAMO_MODE", ("default",), _COMPILE_ADVICE),
    "dynamo_use_fullgraph": ("ACCELERATE_DYNAMO_USE_FULLGRAPH", ("false",), _COMPILE_ADVICE),
    "dynamo_use_dynamic": ("ACCELERATE_DYNAMO_USE_DYNAMIC", ("false",), _COMPILE_ADVICE),
    "dynamo_use_regional_compilation": ("ACCELERATE_DYNAMO_USE_REGIONAL_COMPILATION", ("false",), _COMPILE_ADVICE),
}
# For each setting: the launcher option that overrides it, and the setting's value for each of the option's.
_SETTINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "precision": ("mixed_precision", {"no": "fp32", "bf16": "bf16"}),
    "compile": ("dynamo_backend", {"no": False, "inductor": True}),
}


def get_launcher_overrides(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that the launcher's options assign to `precision` and `compile`, if `settings` has those keys.

    Raises:
        UserError: An option is not supported, or contradicts a setting that is not `auto`.
    """
    options = _read_options()
    for name, value in options.items():
        _, accepted_values, advice = _OPTIONS[name]
        if value not in accepted_values:
            raise UserError(f"accelerate's option {name}={value} is not supported: {advice}")
    overrides = {}
    for setting, (name, setting_values) in _SETTINGS.items():
        if setting in settings and name in options:
            overrides[setting] = setting_values[options[name]]
            if settings[setting] not in ("auto", overrides[setting]):
                raise UserError(
                    f"accelerate's option {name}={options[name]} contradicts --{setting} {settings[setting]}"
                )
    return overrides


def _read_options() -> dict[str, str]:
    exported = {name: os.environ.get(variable, "").lower() for name, (variable, *_) in _OPTIONS.items()}
    # Accelerate exports "no" by default too, and `accelerate config` writes it, so it must not override `auto`.
    options = {name: value for name, value in exported.items() if value not in ("", "no")}
    return options | _read_command_line() if exported["mixed_precision"] else options


def _read_command_line() -> dict[str, str]:
    """Return the options that the environment omits: an explicit "no", and two that only DeepSpeed receives."""
    import psutil

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("mixed_precision", "dynamo_backend", "gradient_accumulation_steps", "gradient_clipping"):
        parser.add_argument(f"--{name}", f"--{name.replace('_', '-')}", nargs="?", type=str.lower)
    arguments = []
    with suppress(psutil.Error):
        arguments = psutil.Process(os.getppid()).cmdline()
    return {name: value for name, value in vars(parser.parse_known_args(arguments)[0]).items() if value}
