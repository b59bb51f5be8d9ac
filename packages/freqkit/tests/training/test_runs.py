"""Run directories: resuming, validation, and protection against data loss."""

import errno
import json
import os
import shutil
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import toy_gan
from freqkit.config.settings import Adam
from freqkit.errors import UserError
from freqkit.runtime import resolve_runtime
from freqkit.training.run_directory import RunDirectory
from freqkit.training.task import Preview
from permissions import make_read_only
from runs import assert_same_run, create_image, list_checkpoints, load_last_state, read_files, read_losses
from simulated_graph import SimulatedGraph


def create_build_with_fault(step, transform):
    """Return a `build` whose generator phase applies `transform` to its losses in this launch's `step`-th step."""

    def build(config, device):
        task, steps = toy_gan.create_task(config, device), iter(range(1, 10**6))
        *other_phases, last_phase = task.phases

        def compute_losses(batch):
            losses = last_phase.losses(batch)
            return transform(losses) if next(steps) == step else losses

        return replace(task, phases=[*other_phases, replace(last_phase, losses=compute_losses)])

    return build


def test_a_run_directory_contains_the_documented_files(train):
    run = train(save_every=2, keep_checkpoints=2)
    names = {path.name for path in run.iterdir() if not path.name.startswith(".")}
    assert names == {"config.yaml", "run.json", "checkpoints", "model", "samples", "metrics.jsonl", "data_files.json"}
    assert [path.name for path in list_checkpoints(run)] == ["step-000000006.safetensors", "step-000000008.safetensors"]
    assert [row["step"] for row in read_losses(run) if "r1" in row] == [1, 4, 7]
    card = (run / "model/README.md").read_text()
    assert "8 steps of batch 4" in card and "10 images" in card


@pytest.mark.parametrize("optimizer", [toy_gan.Config.optimizer, Adam(soap=True)], ids=["adam", "soap"])
def test_resuming_is_exact(train, optimizer):
    train("interrupted", steps=2, optimizer=optimizer)
    train("interrupted", steps=5, save_every=1, workers=1, optimizer=optimizer)
    assert_same_run(train("interrupted", optimizer=optimizer), train("uninterrupted", optimizer=optimizer))


def test_steps_after_the_last_checkpoint_are_logged_once(train):
    run = train("interrupted", save_every=4)
    list_checkpoints(run)[-1].unlink()
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 9, "rea')
    assert_same_run(train("interrupted"), train("uninterrupted"))


def test_a_finished_run_is_not_modified(train):
    original_files = read_files(train())
    assert read_files(train()) == original_files
    assert read_files(train(steps=3)) == original_files


def test_moved_data_and_a_moved_run_resume(train, data, tmp_path):
    train("old", steps=3).rename(tmp_path / "new")
    assert_same_run(train("new", data=str(shutil.copytree(data, tmp_path / "moved"))), train("uninterrupted"))


def test_another_experiment_is_rejected_with_the_differing_fields(train, data, tmp_path):
    original_files = read_files(train())
    with pytest.raises(UserError, match=r"seed \(0 -> 1\), optimizer.lr \(0.002 -> 0.1\)$"):
        train(seed=1, steps=20, optimizer=replace(toy_gan.Config.optimizer, lr=0.1))
    other_data = shutil.copytree(data, tmp_path / "other")
    create_image(12, 12).save(other_data / "one more.png")
    with pytest.raises(UserError, match=r"--data has changed \(added one more.png\)"):
        train(data=str(other_data))
    assert read_files(tmp_path / "run") == original_files


def test_a_field_that_a_later_release_adds_takes_its_default(train):
    path = train(steps=2) / "run.json"
    record = json.loads(path.read_text())
    del record["experiment"]["dropout"]
    path.write_text(json.dumps(record))
    assert len(read_losses(train())) == 8


def test_a_directory_with_unrelated_files_is_rejected(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.yaml").write_text("user content")
    with pytest.raises(UserError, match=r"would overwrite its config\.yaml"):
        train()
    assert (tmp_path / "run/config.yaml").read_text() == "user content"


def test_a_model_without_checkpoints_is_not_overwritten(train):
    shutil.rmtree(train() / "checkpoints")
    with pytest.raises(UserError, match="--init"):
        train()


@pytest.mark.parametrize("name", [".", "checkpoints", "model", "samples"])
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_read_only_directory_is_rejected_before_the_task_is_built(train, name, dry_run):
    with make_read_only(train(steps=1) / name), pytest.raises(UserError, match="cannot write to the directory"):
        train(build=None, dry_run=dry_run)


def test_an_edited_model_card_is_preserved(train):
    card = train(steps=1) / "model/README.md"
    assert "Trained for 2 steps" in (train(steps=2) / "model/README.md").read_text()
    card.write_text("My notes.\n")
    train(steps=4, save_every=1)
    assert card.read_text() == "My notes.\n"


def test_a_truncated_checkpoint_is_renamed_and_excluded_from_keep_checkpoints(train):
    newest = list_checkpoints(train(save_every=4))[-1]
    newest.write_bytes(newest.read_bytes()[:1000])
    names = [path.name for path in list_checkpoints(train(steps=5, keep_checkpoints=1))]
    assert names == ["step-000000005.safetensors", "step-000000008.safetensors.damaged"]


def test_changed_files_are_named(train, data, tmp_path):
    directory = shutil.copytree(data, tmp_path / os.fsdecode(b"data\xe9"))
    run = train(data=str(directory), steps=1)
    toy_gan.main(["--config", run / "config.yaml", "--steps", 2])
    for index in range(5):
        (directory / f"{index}.png").unlink()
    create_image(30, 30).save(directory / "9.png")
    with pytest.raises(UserError, match=r"removed 0.png, 1.png, 2.png and 2 more; modified 9.png\)"):
        train(data=str(directory))
    (run / "data_files.json").unlink()
    with pytest.raises(UserError, match=r"it is now .* 5 images.*--accept_changed_data"):
        train(data=str(directory))


def test_a_run_stores_no_credentials_and_distinguishes_redacted_paths(train, tmp_path):
    url = "https://user:secret@127.0.0.1/g.pt?token=secret"

    def build(config, device):
        task = toy_gan.create_task(replace(config, init=None), device)
        task.model.card = f"Converted from `{url}`."
        return task

    run = train(build=build, init=url, steps=1)
    assert not [path for path, content in read_files(run).items() if b"secret" in content]
    assert "`https://127.0.0.1/g.pt`" in (run / "model/README.md").read_text()
    toy_gan.main(["--config", run / "config.yaml", "--steps", 2])
    train(init=url, steps=3)
    train("paths", build, init=str(tmp_path / "a/model"), steps=1)
    with pytest.raises(UserError, match="Differs: init"):
        train("paths", init=str(tmp_path / "b/model"))


def test_a_second_launch_is_rejected(train, tmp_path):
    with RunDirectory(tmp_path / "run").acquire_lock(), pytest.raises(UserError, match="in use"):
        train()


def test_max_time_saves_and_stops(train):
    assert RunDirectory(train(max_time=0)).saved_step == 1
    assert toy_gan.Config(max_time="1:02:03").max_seconds == 3723


@pytest.mark.parametrize(
    "corrupt_loss",
    [lambda loss: loss * torch.nan, lambda loss: loss + (0 * loss).sqrt()],
    ids=["loss", "only its gradient"],
)
def test_divergence_overwrites_nothing(train, corrupt_loss):
    run = train(steps=2, keep_checkpoints=1)
    original_files = read_files(run / "checkpoints") | read_files(run / "model")
    with pytest.raises(UserError, match="diverged by step 3"):
        train(
            build=create_build_with_fault(1, lambda losses: {k: corrupt_loss(x) for k, x in losses.items()}),
            save_every=1,
            log_every=99,
        )
    assert read_files(run / "checkpoints") | read_files(run / "model") == original_files


def test_a_full_disk_leaves_the_last_checkpoint_intact(train, monkeypatch):
    run, write_bytes = train(steps=2, keep_checkpoints=1), Path.write_bytes
    original_files = read_files(run / "checkpoints") | read_files(run / "model")

    def raise_disk_full(path, data):
        write_bytes(path, data[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(Path, "write_bytes", raise_disk_full)
        train(keep_checkpoints=1)
    assert read_files(run / "checkpoints") | read_files(run / "model") == original_files
    assert_same_run(train(), train("uninterrupted"))


def test_out_of_memory_names_the_flag_and_writes_no_run_record(train, tmp_path):
    with pytest.raises(UserError, match=r"out of memory.*--micro_batch below 4"):
        train(build=create_build_with_fault(1, lambda _: torch.empty(2**60, dtype=torch.uint8)))
    assert len(read_losses(train(batch_size=2))) == 8


def test_a_dry_run_takes_a_step_and_writes_nothing(train, caplog):
    with caplog.at_level("INFO", "freqkit"):
        run = train(dry_run=True, evaluate_every=5)
    assert not run.exists()
    assert "10 images" in caplog.text and "r1" in caplog.text and "eval/brightness" in caplog.text


def test_a_dry_run_reaches_every_phase_of_the_run(train):
    calls = Counter()

    def build(config, device):
        task = toy_gan.create_task(config, device)
        last_phase = task.phases[-1]
        schedules = {"lazy": {"every": 160}, "late": {"start": 901, "every": 7}, "unreached": {"start": 1000}}
        phases = [
            replace(
                last_phase,
                name=name,
                losses=lambda batch, name=name: calls.update([name]) or last_phase.losses(batch),
                **schedule,
            )
            for name, schedule in schedules.items()
        ]
        return replace(task, phases=phases)

    train(build=build, dry_run=True, steps=1000)
    assert calls == {"lazy": 1, "late": 1}


def test_a_dry_run_replays_every_phase(train, monkeypatch):
    replayed_graphs = set()

    class RecordingGraph(SimulatedGraph):
        def replay(self, inputs):
            replayed_graphs.add(self)
            return super().replay(inputs)

    monkeypatch.setattr("freqkit.runtime.capture.CudaGraph", RecordingGraph)
    monkeypatch.setattr(
        "freqkit.training.run.resolve_runtime",
        lambda *args, **kwargs: replace(resolve_runtime(*args, **kwargs), capture=True),
    )
    train(steps=1)
    replayed_graphs.clear()
    train(dry_run=True)  # It resumes at a step that has no penalty.
    assert len(replayed_graphs) == 3


def test_fine_tuning_starts_from_init_and_resumes_after_its_deletion(train):
    base, frozen_optimizer = train("base"), Adam(lr=0)
    tuned = train("tuned", init=str(base), steps=1, optimizer=frozen_optimizer)
    key = "model/layers.0.weight"
    assert torch.equal(load_last_state(tuned)[key], load_last_state(base)[key])
    shutil.rmtree(base)
    card = (train("tuned", init=str(base), steps=2, optimizer=frozen_optimizer) / "model/README.md").read_text()
    assert card.count("Trained for") == 2 and "> Trained for 8 steps" in card


def test_tensorboard_gets_the_losses_of_every_launch(train):
    train(steps=3, trackers=("tensorboard",))
    run = train(trackers=("tensorboard",))
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("fake")
    assert [event.value for event in events] == pytest.approx([row["fake"] for row in read_losses(run)])


def test_a_failed_preview_loses_no_step(train, tmp_path):
    def build_with_failing_preview(config, device):
        return replace(toy_gan.create_task(config, device), preview=Preview(lambda *_: bytearray(2**60)))

    with pytest.raises(UserError, match="out of memory"):
        train(build=build_with_failing_preview)
    assert RunDirectory(tmp_path / "run").saved_step == 8


def test_a_run_inside_its_data_is_rejected(train, data, tmp_path):
    with pytest.raises(UserError, match="inside --data"):
        train("data/run", data=str(shutil.copytree(data, tmp_path / "data")))


def test_a_users_copy_of_a_checkpoint_is_neither_resumed_nor_deleted(train):
    (checkpoint,) = list_checkpoints(train(steps=2))
    copy = Path(shutil.copy(checkpoint, checkpoint.with_name("step-best.safetensors")))
    train(steps=4, keep_checkpoints=1)
    assert RunDirectory(train(keep_checkpoints=1)).saved_step == 8 and copy.exists()


def test_a_run_resumes_with_its_networks_declared_in_another_order(train):
    def build_reordered(config, device):
        task = toy_gan.create_task(config, device)
        return replace(task, networks=dict(reversed(task.networks.items())))

    train("interrupted", steps=3)
    assert_same_run(train("interrupted", build_reordered), train("uninterrupted"))


def test_a_pickled_checkpoint_is_not_executed(train, tmp_path):
    class PicklePayload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (checkpoint,) = list_checkpoints(train(steps=2))
    torch.save({"a": PicklePayload()}, checkpoint)
    with pytest.raises(UserError, match=f"cannot read .*{checkpoint.name}"):
        train()
    assert not (tmp_path / "ran").exists()


def test_a_compiled_run_saves_unprefixed_keys_and_resumes_eagerly(train, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    run, eager = train(compile=True, steps=1), train("eager", compile=False, steps=2)
    assert load_last_state(run).keys() == load_last_state(eager).keys()
    toy_gan.Generator.from_pretrained(run, device="cpu")
    torch.testing.assert_close(load_last_state(train(compile=False, steps=2)), load_last_state(eager))
