"""The options of `accelerate launch`, through the environment that Accelerate's own code builds for them."""

import os
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import yaml
from accelerate.commands import launch
from accelerate.commands.config import config_args
from accelerate.utils import launch as launch_utils

from freqkit.errors import UserError
from freqkit.runtime import get_distributed_context, get_launcher_overrides


@pytest.fixture
def set_launcher(monkeypatch, tmp_path):
    """Return a function that sets the environment and parent command line of `accelerate launch OPTIONS`."""

    def apply_options(options):
        arguments = [*options.split(), "train.py"]
        namespace, *_ = launch._validate_launch_command(launch.launch_command_parser().parse_args(arguments))
        if namespace.use_deepspeed:
            namespace.deepspeed_fields_from_accelerate_config = ""
            environment = launch_utils.prepare_deepspeed_cmd_env(namespace)[1]
        elif namespace.multi_gpu or namespace.use_fsdp or namespace.use_megatron_lm:
            environment = launch_utils.prepare_multi_gpu_env(namespace)
        else:
            environment = launch_utils.prepare_simple_launcher_cmd_env(namespace)[1]
        os.environ.update(environment)
        monkeypatch.setattr(psutil.Process, "cmdline", lambda _: ["accelerate", "launch", *arguments])

    for module in (launch, config_args):
        monkeypatch.setattr(module, "default_config_file", str(tmp_path / "default_config.yaml"))
    monkeypatch.setattr(launch_utils, "is_port_in_use", lambda _: False)
    monkeypatch.setattr(launch_utils, "is_fp8_available", lambda: True)
    with patch.dict(os.environ):
        yield apply_options


@pytest.mark.parametrize(
    ("options", "precision", "compile"),
    [
        ("", "auto", "auto"),
        ("--mixed_precision bf16", "bf16", "auto"),
        ("--mixed-precision=no --dynamo_backend no", "fp32", False),
        ("--dynamo_backend inductor --gradient_accumulation_steps 1", "auto", True),
    ],
)
def test_supported_options_are_applied_and_recorded(train, set_launcher, monkeypatch, options, precision, compile):
    monkeypatch.setattr("torch.compile", lambda function, **_: function)
    set_launcher(options)
    recorded = yaml.safe_load((train(steps=1, precision="auto") / "config.yaml").read_text())
    assert (recorded["precision"], recorded["compile"]) == (precision, compile)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--mixed_precision fp16", "mixed_precision=fp16 is not supported"),
        ("--mixed_precision fp8", "mixed_precision=fp8 is not supported"),
        ("--mixed_precision bf16", "contradicts --precision fp32"),
        ("--gradient_accumulation_steps 4", "gradient_accumulation_steps=4 .*--micro_batch"),
        ("--gradient_clipping 1.0", "gradient_clipping=1.0"),
        ("--dynamo_backend eager", "dynamo_backend=eager"),
        ("--dynamo_backend inductor --dynamo_mode max-autotune", "dynamo_mode=max-autotune"),
        ("--dynamo_backend inductor --dynamo_use_fullgraph", "dynamo_use_fullgraph"),
        ("--use_fsdp", "use_fsdp"),
        ("--use_deepspeed", "use_deepspeed"),
        ("--use_megatron_lm", "use_megatron_lm"),
    ],
)
def test_unsupported_options_are_rejected(train, set_launcher, tmp_path, options, message):
    set_launcher(options)
    with pytest.raises(UserError, match=message):
        train()
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("launcher_options", ["", "--multi_gpu --num_processes 2"])
@pytest.mark.parametrize(
    ("file_settings", "expected"),
    [
        (None, {}),
        ({"mixed_precision": "no"}, {}),
        ({"mixed_precision": "no", "dynamo_config": {"dynamo_backend": "NO"}}, {}),
        ({"mixed_precision": "bf16"}, {"precision": "bf16"}),
        ({"mixed_precision": "no", "dynamo_config": {"dynamo_backend": "INDUCTOR"}}, {"compile": True}),
    ],
)
def test_accelerates_defaults_do_not_override_auto(set_launcher, launcher_options, file_settings, expected):
    if file_settings:
        defaults = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "NO", "num_processes": 1}
        Path(launch.default_config_file).write_text(yaml.safe_dump(defaults | file_settings))
    set_launcher(launcher_options)
    assert get_launcher_overrides({"precision": "auto", "compile": "auto"}) == expected


def test_a_failed_run_is_recorded_for_the_exit_handler(train, monkeypatch):
    monkeypatch.setattr(get_distributed_context(), "_has_failed", False)
    with pytest.raises(UserError):
        train(data="absent")
    assert get_distributed_context()._has_failed
