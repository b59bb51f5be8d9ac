import logging
import os
import sys
from dataclasses import dataclass, field

import pytest

from freqkit import cli
from freqkit.config import Adam, CompareOptions, TrainConfig


@dataclass(frozen=True, kw_only=True)
class Config(TrainConfig):
    data: str = ""
    optimizer: Adam = field(default_factory=Adam)


PRESETS = {"first": Config(steps=5), "second": Config(steps=6, seed=6, batch_size=6, optimizer=Adam(lr=0.5))}


def parse_arguments(*arguments):
    recorded_calls = []

    def record_arguments(config: Config, comparison: CompareOptions):
        recorded_calls.append((config, comparison))

    cli.main("tool", {"job": cli.Command(record_arguments, presets=PRESETS)}, ["job", *map(str, arguments)])
    return recorded_calls[0]


def test_flags_override_file_and_file_overrides_preset(tmp_path):
    (tmp_path / "a.yaml").write_text("steps: 7\nseed: 7\n")
    config, _ = parse_arguments("--steps", 8, "--config", tmp_path / "a.yaml", "--preset", "second")
    assert (config.steps, config.seed, config.batch_size, config.optimizer.lr) == (8, 7, 6, 0.5)
    assert parse_arguments()[0] == PRESETS["first"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_config_file_encodings_and_newlines(tmp_path, encoding, newline):
    text = "# comment\npreset: second\ndata: café 2024\ndry_run: yes\noptimizer:\n  lr: 1e-4  \n  betas: [0, 0.99]\n\n"
    (tmp_path / "a.yaml").write_text(text, encoding=encoding, newline=newline)
    flags = ["--preset", "second", "--data", "café 2024", "--dry_run", "--optimizer.lr", 0.0001]
    assert parse_arguments("--config", tmp_path / "a.yaml") == parse_arguments(*flags, "--optimizer.betas", 0, 0.99)


def test_printed_config_round_trips(tmp_path, capsys):
    flags = ["--preset", "second", "--data", "2024", "--max_time", "1:30:00", "--trackers", "wandb", "--init", "a: b"]
    with pytest.raises(SystemExit, match="0"):
        parse_arguments(*flags, "--print_config")
    (tmp_path / "a.yaml").write_text(capsys.readouterr().out)
    assert parse_arguments("--config", tmp_path / "a.yaml") == parse_arguments(*flags)


@pytest.mark.parametrize("values", [["none", "wdig:10"], ["none,wdig:10"], ["[none, wdig:10]"]])
def test_list_flag_spellings(values):
    _, comparison = parse_arguments("--variants", *values, "--seeds=3", "--only", 1)
    assert comparison == CompareOptions(variants=("none", "wdig:10"), seeds=(3,), only=1)


@pytest.mark.parametrize(
    ("arguments", "file_text", "expected_message"),
    [
        (["--preset", "third"], "", "unknown preset 'third'; choose from first, second"),
        (["--stepz", 3], "", "--stepz"),
        (["--steps", "many"], "", "steps"),
        (["--steps", 0], "", "--steps must be at least 1"),
        (["--optimizer.lr", -1], "", "--optimizer.lr must be at least 0"),
        (["--max_time", "soon"], "", "--max_time"),
        (["--config", "absent.yaml"], "", "absent.yaml"),
        ([], "optimizer:\n  shedule: cosine", "'optimizer.shedule'; did you mean optimizer.schedule?"),
        ([], "steps: many", "steps"),
        ([], "steps: 1\nsteps: 2", "steps"),
        ([], "data:", "'data' has no value"),
        ([], "optimizer.lr: 1\noptimizer: {lr: 2}", "'optimizer.lr' is given twice"),
        ([], "data: [a, b]", "'data' expects a single value"),
        ([], 'data: "a\\0b"', "expects text or numbers"),
        ([], "steps: !!int many", "not valid YAML"),
        pytest.param([], "data: " + "[" * 1000, "nested too deeply", id="nested"),
        pytest.param([], "#" * 100_001, "limit of 100,000 bytes", id="large"),
        ([], "steps: [", "not valid YAML"),
        ([], "- steps", "key: value"),
        ([], "data: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_invalid_input_prints_one_error_line(tmp_path, capsys, arguments, file_text, expected_message):
    (tmp_path / "a.yaml").write_text(file_text)
    with pytest.raises(SystemExit, match="1"):
        parse_arguments("--config", tmp_path / "a.yaml", *arguments)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and expected_message in line


def test_aliases_and_merge_keys_are_expanded(tmp_path):
    (tmp_path / "a.yaml").write_text("steps: &steps 7\noptimizer:\n  <<: {lr: 0.5, soap: on}\n  warmup_steps: *steps\n")
    assert parse_arguments("--config", tmp_path / "a.yaml")[0] == Config(
        steps=7, optimizer=Adam(lr=0.5, soap=True, warmup_steps=7)
    )


@pytest.mark.parametrize("text", ["~", "#1", "a: b", "[a]", "{a}", "*a", "010", "off", "nan", "caf\udce9"])
def test_string_flag_is_not_converted(text):
    config, comparison = parse_arguments("--init", text, "--data", text, "--runs", text, text)
    assert (config.init, config.data, comparison.runs) == (text, text, (text, text))


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["job", "--print_config"]])
def test_closed_pipe_exits_silently(arguments, monkeypatch, capsys):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        with pytest.raises(SystemExit, match="141"):
            cli.main("tool", {"job": cli.Command(lambda config: None, presets=PRESETS)}, arguments)
    assert capsys.readouterr().err == ""


def test_version_names_the_installed_packages(capsys):
    import torch

    cli.main("tool", {}, ["--version"])
    assert f"torch {torch.__version__.partition('+')[0]}" in capsys.readouterr().out


def test_dataclass_parameters_become_prefixed_or_flat_flags():
    recorded_calls = []

    def record_arguments(optimizer: Adam, runtime: cli.RuntimeFlags, count: int = 1):
        recorded_calls.append((optimizer, runtime, count))

    flags = ["--optimizer.lr", "0.5", "--device", "cpu", "--overwrite", "--count", "2"]
    cli.main("tool", {"job": cli.Command(record_arguments)}, ["job", *flags])
    assert recorded_calls == [(Adam(lr=0.5), cli.RuntimeFlags(device="cpu", overwrite=True), 2)]


@pytest.mark.parametrize(("help_flag", "shows_every_flag"), [("--help", False), ("-h", False), ("--help_all", True)])
def test_help_shows_common_flags_and_help_all_every_flag(help_flag, shows_every_flag, capsys):
    command = cli.Command(lambda config: None, presets=PRESETS, example="--data images")
    with pytest.raises(SystemExit, match="0"):
        cli.main("tool", {"job": command}, ["job", "--preset", "second", help_flag])
    help_text = capsys.readouterr().out
    assert "  --data " in help_text and "  --steps " in help_text and "default: 6" in help_text
    assert ("--optimizer.lr" in help_text) == shows_every_flag
    assert ("tool job --data images" in help_text) != shows_every_flag


def test_log_records_are_printed_once_and_the_logger_is_restored(capsys):
    logger = logging.getLogger("freqkit")

    def log_messages():
        logger.info("started")
        logger.warning("skipped %s", "caf\udce9")

    expected_state = list(logger.handlers), logger.level, logger.propagate
    cli.main("tool", {"job": cli.Command(log_messages, package="freqkit")}, ["job"])
    assert capsys.readouterr().err == "started\nwarning: skipped caf\\udce9\n"
    assert (logger.handlers, logger.level, logger.propagate) == expected_state
