"""A sample depends only on the seed, the step and its batch position; workers exit with their parent."""

import itertools
import multiprocessing
import os
import pickle
import random
import select
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from freqkit.data import crops, device_cache
from freqkit.data.loader import Feed, batches
from freqkit.data.sampling import SamplingSchedule
from freqkit.data.sources.registry import open_source
from freqkit.data.workers import iterate_round_robin
from freqkit.errors import UserError

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs process groups")


@pytest.fixture(scope="module")
def mixed_directory(tmp_path_factory):
    """Noise of many shapes and modes in two classes, with one truncated JPEG."""
    root, generator = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0)
    for number in range(13):
        image = Image.fromarray(generator.integers(0, 256, (*generator.integers(20, 90, 2), 4), np.uint8))
        path = root / "ab"[number % 2] / f"{number}.{'png' if number % 3 == 2 else 'jpg'}"
        path.parent.mkdir(exist_ok=True)
        image.convert(["RGB", "L", "RGBA"][number % 3]).save(path)
    os.truncate(root / "a" / "6.jpg", 700)
    return root


@pytest.fixture(params=["on-device", "not-cacheable", "over-budget"])
def feed(request, mixed_directory, monkeypatch):
    if request.param == "not-cacheable":
        monkeypatch.setattr(crops, "MAX_CACHED_BYTES", 0)
    if request.param == "over-budget":
        monkeypatch.setattr(device_cache, "MAX_CACHED_BYTES", 0)
    return Feed(open_source(mixed_directory), 12, 16, flip=True)


def are_equal(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def test_samples_do_not_depend_on_workers_processes_or_the_start(feed, reader):
    images, labels = expected = reader.read_batches(feed, 16)
    assert images.shape == (16, 4, 3, 12, 12) and (images.dtype, labels.dtype) == (torch.float32, torch.int64)
    assert are_equal(reader.read_batches(feed, 16, workers=3), expected)
    for positions in range(1), range(1, 4):
        assert are_equal(reader.read_batches(feed, 16, places=positions), (images[:, positions], labels[:, positions]))
    for start in range(16):  # The first step is always decoded, so this compares cached crops with decoded ones.
        assert are_equal(reader.read_batches(feed, 1, start=start), (images[start, None], labels[start, None]))
    for other in {"seed": 1}, {"name": "style"}:
        assert not torch.equal(reader.read_batches(feed, 1, **other)[0], images[:1])


def test_a_small_set_stops_reading_its_files(tmp_path, factory):
    source = open_source(factory.write_directory(tmp_path / "set", [f"{number}.png" for number in range(4)]))
    options = {"name": "", "seed": 0, "batch_size": 4, "places": range(4), "start": 0, "workers": 2}
    loader = batches(Feed(source, 8), device=torch.device("cpu"), **options)
    next(loader)
    assert len(multiprocessing.active_children()) == 2
    next(loader)
    shutil.rmtree(tmp_path / "set")
    assert (next(loader)[0][:, 0, 0, 0] * 255).round().sort().values.tolist() == [0, 1, 2, 3]
    assert not multiprocessing.active_children()


def test_each_epoch_is_a_new_permutation_with_its_labels(tmp_path, factory, reader):
    source = open_source(factory.write_directory(tmp_path, [f"{number % 3}/{number}.png" for number in range(10)]))
    epochs = np.reshape(reader.read_training_ids(source, 10, start=10**12), (4, 10))
    assert (np.sort(epochs) == np.arange(10)).all() and len(np.unique(epochs, axis=0)) == 4
    assert reader.read_batches(Feed(source, 8), 10, start=10**12)[1].flatten().tolist() == (epochs.ravel() % 3).tolist()


@pytest.mark.parametrize("is_cacheable", [True, False])
def test_crops_are_windows_of_the_resized_image_at_every_offset(tmp_path, reader, monkeypatch, is_cacheable):
    monkeypatch.setattr(crops, "MAX_CACHED_BYTES", crops.MAX_CACHED_BYTES * is_cacheable)
    pixels = np.random.default_rng(0).integers(64, 192, (25, 35, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    resized = torch.nn.functional.interpolate(
        torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255, (10, 14), mode="bicubic", antialias=True
    )
    windows = resized[0].unfold(1, 8, 1).unfold(2, 8, 1).permute(1, 2, 0, 3, 4).flatten(0, 1)
    for flip, expected in (False, windows), (True, torch.cat([windows, windows.flip(-1)])):
        images = reader.read_batches(Feed(open_source(tmp_path), 8, 10, flip), 4, batch_size=100)[0].flatten(0, 1)
        error, nearest = (images[:, None] - expected).abs().flatten(2).amax(2).min(1)
        assert error.max() < 1.5 / 255 and len(nearest.unique()) == len(expected)


def test_an_extreme_aspect_ratio_is_center_cropped(tmp_path, reader):
    strip = np.zeros((2, 20_000), np.uint8)
    strip[:, 9980:10_020] = 255
    Image.fromarray(strip).save(tmp_path / "a.png")
    assert (reader.read_batches(Feed(open_source(tmp_path), 64), 3)[0] == 1).all()


def test_global_random_state_is_unchanged(feed, reader):
    def get_rng_states():
        return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))

    before = get_rng_states()
    reader.read_batches(feed, 6, workers=1)
    assert get_rng_states() == before


@pytest.mark.parametrize("start", [0, 5])
def test_a_broken_image_is_logged_once_over_epochs_workers_and_processes(mixed_directory, reader, caplog, start):
    for positions in range(2), range(2, 4):
        reader.read_batches(Feed(open_source(mixed_directory), 12), 20, places=positions, start=start, workers=2)
    assert len(caplog.messages) == 1 and "a/6.jpg: truncated" in caplog.text


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 30), st.integers(1, 4), st.integers(1, 5), st.integers(0, 50))
def test_exactly_one_process_is_the_first_reader_of_an_image(count, world_size, local_batch_size, start):
    schedules = [
        SamplingSchedule(
            "", 0, world_size * local_batch_size, range(rank * local_batch_size, (rank + 1) * local_batch_size), start
        )
        for rank in range(world_size)
    ]
    reads = [
        (i, schedule)
        for step in range(start, start + 2 * count)
        for schedule in schedules
        for i in schedule.get_indices(step, count)
    ]
    for index, first in dict(reversed(reads)).items():
        assert [schedule for schedule in schedules if schedule.is_first_reader(index, count)] == [first]


@pytest.mark.parametrize(("count", "valid_count"), [(1, 0), (5, 2), (300, 0), (300, 60)])
def test_a_mostly_broken_source_stops_the_run(tmp_path, factory, reader, caplog, count, valid_count):
    factory.write_directory(tmp_path, [f"{number}.png" for number in range(valid_count)])
    for number in range(valid_count, count):
        (tmp_path / f"{number}.png").write_bytes(b"")
    with pytest.raises(UserError, match=r"^[^\n]*most of its images are broken, such as \d+\.png: not an image[^\n]*$"):
        reader.read_training_ids(open_source(tmp_path), 30, workers=2)
    with pytest.raises(UserError, match="most of its images are broken"):
        reader.read_ids(open_source(tmp_path))
    assert not multiprocessing.active_children() and (valid_count or not caplog.messages)


def test_a_source_with_one_third_broken_images_is_accepted(tmp_path, factory, reader):
    factory.write_directory(tmp_path, [f"{number}.png" for number in range(300)])
    for number in range(0, 300, 3):
        (tmp_path / f"{number}.png").write_bytes(b"")
    assert set(reader.read_training_ids(open_source(tmp_path), 150)) == {number for number in range(300) if number % 3}


def test_enlarging_images_logs_one_warning(tmp_path, factory, reader, caplog):
    source = open_source(factory.write_directory(tmp_path, ["a.png", "b.png"]))
    reader.read_batches(Feed(source, 8), 3)
    assert not caplog.messages
    for _ in range(2):
        reader.read_batches(Feed(source, 16), 3, places=range(2))
    reader.read_batches(Feed(open_source(tmp_path), 16), 3, places=range(2, 4))  # another process
    assert len(caplog.messages) == 1 and "smaller than 16 px" in caplog.text
    with pytest.raises(UserError, match=r"load_size \(8\), got 16"):
        Feed(source, 16, 8)


@pytest.mark.parametrize("layout", ["directory", "zip", "parquet"])
def test_spawned_workers_give_the_same_batches(tmp_path, factory, reader, monkeypatch, layout):
    path = factory.write_directory(tmp_path / "set", [f"{number}.png" for number in range(9)])
    if layout == "zip":
        path = shutil.make_archive(str(path), "zip", path)
    if layout == "parquet":
        path = factory.write_parquet(tmp_path / "set.parquet", range(9))
    source = open_source(path)
    expected = reader.read_training_ids(source, 2)
    assert reader.read_training_ids(source, 2, workers=2) == expected
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none=False: "spawn")
    assert reader.read_training_ids(source, 2, workers=1) == expected


def test_a_worker_that_dies_or_fails_does_not_hang_its_parent():
    assert list(iterate_round_robin(range, 1)) == [0]
    with pytest.raises(RuntimeError, match="not iterable"):
        next(iterate_round_robin(max, 1))
    items = iterate_round_robin(itertools.count, 2)
    next(items)
    multiprocessing.active_children()[0].kill()
    with pytest.raises(UserError, match="a data worker died"):
        list(items)
    assert not multiprocessing.active_children()


TRAINER_SCRIPT = """
import itertools, multiprocessing, signal, sys
from freqkit.data.workers import iterate_round_robin

multiprocessing.set_start_method(sys.argv[1])
items = iterate_round_robin(itertools.count, 2)
next(items)
for number in signal.SIGINT, signal.SIGTERM:
    signal.signal(number, lambda *_: None)
print(flush=True)
sys.stdin.readline()
print(sum(itertools.islice(items, 5000)))
"""


@pytest.fixture(params=["fork", "spawn", "forkserver"])
def trainer(request):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", TRAINER_SCRIPT, request.param]
    with subprocess.Popen(command, **pipes, text=True, start_new_session=True) as process:
        process.stdout.readline()
        yield process
        process.kill()


@requires_posix
def test_workers_ignore_group_signals_and_exit_with_their_parent(trainer):
    os.killpg(trainer.pid, signal.SIGINT)
    os.killpg(trainer.pid, signal.SIGTERM)
    assert trainer.communicate("\n", timeout=60) == (f"{sum(range(5001))}\n", "")


@requires_posix
def test_workers_die_when_their_parent_is_killed(trainer):
    trainer.kill()
    # The workers keep the write end of this pipe open until they exit.
    assert select.select([trainer.stdout], [], [], 60)[0] and trainer.stdout.read() == ""
