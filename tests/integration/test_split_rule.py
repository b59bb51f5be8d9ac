"""Every task trains on the training split only, and its scores say which model and images they are of."""

import json
import shutil
from dataclasses import fields
from importlib import import_module

import pytest
from PIL import Image

from freqkit.data.source_types import IndexedSource
from freqkit.evaluation.result import Result
from runs import create_image
from task_table import DOMAINS, TASKS

pytestmark = pytest.mark.usefixtures("feature_cache")
every_task = pytest.mark.parametrize("task_name", TASKS)

# A path template, with the names of the training and the held-out split.
LAYOUTS = [
    ("{split}/{domain}", "training_set", "test_set"),
    ("{domain}/{split}", "train", "test"),
    ("{split}/{domain}", "train", "dev"),
]
# cwdiffusion has no inputs; as in its paper, its real images are the training split.
TASKS_WITH_INPUTS = [name for name in TASKS if name != "cwdiffusion"]


def write_split(root, template, split, suffix="png", image_count=3):
    for domain_index, domain in enumerate(DOMAINS):
        directory = root / template.format(split=split, domain=domain)
        directory.mkdir(parents=True)
        for index in range(image_count):
            create_image(40, 40, (len(split), domain_index, index)).save(directory / f"{split}-{index}.{suffix}")
    return root


@pytest.fixture
def pop_splits_read(monkeypatch):
    """Return a function that gives the splits of the images read since its last call."""
    splits, get_record = set(), IndexedSource.get_record

    def record_split(self, index):
        record = get_record(self, index)
        splits.add(record.name.rpartition("/")[2].partition("-")[0])
        return record

    monkeypatch.setattr(IndexedSource, "get_record", record_split)
    return lambda: {splits.pop() for _ in range(len(splits))}


def run_evaluation(smoke_runs, task_name, output_path, *arguments, **template_fields):
    smoke_runs.run_command(task_name, "evaluate", "--out", output_path, *arguments, **template_fields)
    return Result.load(output_path)


@every_task
@pytest.mark.parametrize(("template", "training", "held_out"), LAYOUTS)
def test_splits_do_not_cross(smoke_runs, tmp_path, capsys, pop_splits_read, task_name, template, training, held_out):
    model, data = smoke_runs.get_run(task_name), tmp_path / "data"
    for split in training, held_out:
        write_split(data, template, split, image_count=4)
    create_image(40, 40).save(data / "preview.png")
    pop_splits_read()
    smoke_runs.run_command(task_name, "train", "--out", tmp_path / "run", "--dry_run", "true", data=data)
    assert pop_splits_read() == {training}
    assert f"data (folder, {training}): 8 images, 2 labels (blue, red)" in capsys.readouterr().err
    result = run_evaluation(smoke_runs, task_name, tmp_path / "result.json", data=data, model=model)
    assert (held_out in pop_splits_read()) == (task_name in TASKS_WITH_INPUTS)
    assert not any("training images" in warning for warning in result.warnings)


@every_task
@pytest.mark.parametrize("command", ["train", "evaluate", "compare"])
def test_an_ambiguous_layout_is_refused(smoke_runs, tmp_path, run_expecting_error, task_name, command):
    for split in "train", "extra":
        write_split(tmp_path / "data", "{split}/{domain}", split)
    arguments = smoke_runs.get_arguments(task_name, command, data=tmp_path / "data")
    line = run_expecting_error(TASKS[task_name].main, [*arguments, "--out", tmp_path / "out"])
    assert f"--{'content' if task_name == 'styletransfer' else 'data'}_options.split to train" in line


@every_task
def test_a_result_identifies_its_model_and_images(smoke_runs, tmp_path, extractor_flags, task_name):
    model = shutil.copytree(smoke_runs.get_run(task_name), tmp_path / "my_run")
    data = write_split(tmp_path / "data?token=secret", "{split}/{domain}", "train", "bmp", image_count=4)
    arguments = ["--metrics", "fid", *extractor_flags, *["--count", 8] * (task_name == "inversion")]
    arguments += {"translation": ["--sources", 4], "styletransfer": ["--contents", 8]}.get(task_name, [])
    before = run_evaluation(smoke_runs, task_name, tmp_path / "before.json", *arguments, data=data, model=model)
    Image.new("RGB", (40, 40)).save(data / "train/blue/train-0.bmp")
    after = run_evaluation(smoke_runs, task_name, tmp_path / "after.json", *arguments, data=data, model=model)

    assert "training images" in before.table()
    assert any("are training images" in warning for warning in before.warnings) == (task_name in TASKS_WITH_INPUTS)
    assert "fingerprint" in before.protocol["model"] and before.protocol["model location"] == "my_run"
    assert after.protocol["model"] == before.protocol["model"] and after.protocol != before.protocol
    fid_name = next(name for name in before.scores if name.startswith("fid"))
    assert after[fid_name] != before[fid_name]
    text = json.dumps(before.protocol) + " ".join(before.warnings)
    assert "secret" not in text and str(tmp_path.parent) not in text


@every_task
def test_numeric_evaluation_options_work_or_are_refused(smoke_runs, tmp_path, capsys, task_name):
    evaluation_config = import_module(f"{TASKS[task_name].package}.config").EvaluationConfig()
    names = [
        field.name
        for field in fields(evaluation_config)
        if field.name == "batch_size" or type(getattr(evaluation_config, field.name)) is int
    ]
    assert len(names) >= 2
    for name in set(names) - {"seed"}:
        for value in 0, -1, 10**9:
            arguments = [*smoke_runs.get_arguments(task_name, "evaluate"), f"--{name}={value}"]
            capsys.readouterr()
            try:
                TASKS[task_name].main([*arguments, "--out", tmp_path / f"{name}.json"])
            except SystemExit:
                (line,) = capsys.readouterr().err.splitlines()
                assert name in line
            else:
                assert value > 0 and Result.load(tmp_path / f"{name}.json").scores
