"""Parquet files, the Hub and streams. `datasets` resolves a Hub id in the working directory: it needs no mock."""

import itertools
import os
import pickle
import shutil
import subprocess
import sys
from collections import Counter

import datasets
import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel

from freqkit.data.loader import Feed
from freqkit.data.options import SourceOptions
from freqkit.data.sources.registry import open_source
from freqkit.data.tables import streaming as table_streaming
from freqkit.errors import UserError

with_and_without_streaming = pytest.mark.parametrize("streaming", [False, True])


@pytest.fixture
def write_repository(tmp_path, factory, monkeypatch):
    """Return a function that writes a repository as `push_to_hub` does. The ids of split k start at 100 k."""
    monkeypatch.chdir(tmp_path)

    def create(hub_id, splits, config="default", count=4, **options):
        card = f"---\nconfigs:\n- config_name: {config}\n  data_files:\n"
        for number, split in enumerate(splits):
            path = tmp_path / hub_id / config / f"{split}-00000-of-00001.parquet"
            factory.write_parquet(path, range(100 * number, 100 * number + count), **options)
            card += f"  - split: {split}\n    path: {config}/{split}-*\n"
        (tmp_path / hub_id / "README.md").write_text(card + "---\n")

    return create


@with_and_without_streaming
@pytest.mark.parametrize(
    ("name", "hub_id", "splits", "options"),
    [
        ("coco", "detection-datasets/coco", ["train", "val"], {"image_id": [1] * 4, "objects": [{"area": [1.0]}] * 4}),
        ("celeba-hq", "korexyz/celeba-hq-256x256", ["train", "validation"], {}),
        ("lsun-bedroom", "pcuenq/lsun-bedrooms", ["train", "test"], {}),
        ("lsun-church", "tglcourse/lsun_church_train", ["train", "test"], {"label": [0] * 4}),
        ("cifar10", "uoft-cs/cifar10", ["train", "test"], {"column": "img", "config": "plain_text"}),
        (
            "stl10",
            "jxie/stl10",
            ["unlabeled", "test", "train"],
            {"label": [-1] * 4, "features": {"label": ClassLabel(10)}},
        ),
        ("celeba", "flwrlabs/celeba", ["train", "valid", "test"], {"config": "img_align+identity+attr"}),
    ],
)
def test_short_names_give_their_training_and_held_out_splits(
    write_repository, reader, name, hub_id, splits, options, streaming
):
    write_repository(hub_id, splits, **options)
    source = open_source(name, SourceOptions(streaming=streaming))
    assert reader.read_ids(source) == [0, 1, 2, 3] and hub_id in source.describe()
    assert reader.read_ids(open_source(name, SourceOptions(streaming=streaming), held_out=True)) == [100, 101, 102, 103]


@pytest.mark.parametrize(
    ("name", "hub_id"), [("afhq", "huggan/AFHQ"), ("ffhq", "bitmind/ffhq-256"), ("wikiart", "huggan/wikiart")]
)
def test_a_short_name_with_one_split_holds_out_the_same_part_streamed_or_not(write_repository, reader, name, hub_id):
    write_repository(
        hub_id, ["train"], count=100, group=50, style=[0] * 100, features={"style": ClassLabel(names=["Cubism"])}
    )
    train, held_out, streamed_train, streamed_held_out = (
        reader.read_ids(open_source(name, SourceOptions(streaming=streaming), held_out=held_out))
        for streaming in (False, True)
        for held_out in (False, True)
    )
    assert 2 <= len(held_out) <= 10 and sorted(train + held_out) == list(range(100))
    assert (streamed_train, streamed_held_out) == (train, held_out)
    assert open_source(name, SourceOptions(split="train")).count == 100
    assert open_source(name).label_names == (("Cubism",) if name == "wikiart" else ())


def test_an_unreachable_hub_raises_a_one_line_error(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"^someone/images: no such path, and [^\n]*Hub[^\n]*$"):
        open_source("someone/images")


@with_and_without_streaming
def test_a_repository_of_loose_or_zipped_files(tmp_path, factory, reader, monkeypatch, streaming):
    monkeypatch.chdir(tmp_path)
    factory.write_directory(tmp_path / "pcuenq/lsun-bedrooms", ["train/0.png", "train/1.png"])
    (tmp_path / "uoft-cs/cifar10").mkdir(parents=True)
    shutil.make_archive("uoft-cs/cifar10/images", "zip", "pcuenq/lsun-bedrooms/train")
    for name in "lsun-bedroom", "cifar10":
        assert sorted(reader.read_ids(open_source(name, SourceOptions(streaming=streaming)))) == [0, 1]


@with_and_without_streaming
def test_parquet_splits_come_from_file_names(tmp_path, factory, reader, streaming):
    root, options = tmp_path / "set [v2]", SourceOptions(streaming=streaming)
    for number, name in enumerate(["data/train-00000-of-00002", "data/train-00001-of-00002", "data/test-0"]):
        factory.write_parquet(root / f"{name}.parquet", [number])
    factory.write_directory(root, ["preview.png"])
    source = open_source(root, options)
    assert (reader.read_ids(source), source.count) == ([0, 1], 2)
    assert reader.read_ids(open_source(root, options, held_out=True)) == [2]
    assert reader.read_ids(open_source(root / "data/test-0.parquet", options)) == [2]
    assert open_source(shutil.copytree(root, tmp_path / "copy"), options).fingerprint == source.fingerprint
    factory.write_parquet(root / "data/train-00001-of-00002.parquet", [7])
    assert open_source(root, options).fingerprint != source.fingerprint


def test_a_cloned_repository_follows_its_card(tmp_path, factory, reader):
    for number, name in enumerate(["small", "large"]):
        factory.write_parquet(tmp_path / name / "train.parquet", [number])
    card = "".join(f"- config_name: {name}\n  data_files: {name}/*\n" for name in ("small", "large"))
    (tmp_path / "README.md").write_text(f"---\nconfigs:\n{card}---\n")
    assert reader.read_ids(open_source(tmp_path, SourceOptions(config="large"))) == [1]


def test_a_metadata_parquet_file_does_not_hide_image_files(tmp_path, factory, reader):
    pq.write_table(
        pa.table({"file_name": ["a.png"]}), factory.write_directory(tmp_path, ["a.png"]) / "metadata.parquet"
    )
    assert reader.read_ids(open_source(tmp_path)) == [0]


@with_and_without_streaming
def test_plain_parquet_with_bad_rows(tmp_path, factory, reader, caplog, streaming):
    cells = [factory.encode_image(0), None, factory.encode_image(2), b"junk", factory.encode_image(4)]
    pq.write_table(pa.table({"id": range(5), "jpg": cells}), tmp_path / "a.parquet")
    assert reader.read_ids(open_source(tmp_path, SourceOptions(streaming=streaming))) == [0, 2, 4]
    assert len(caplog.messages) == 2 and "row 1" in caplog.messages[0] and "row 3" in caplog.messages[1]


def test_a_url_in_a_row_is_not_fetched(tmp_path, factory, reader, caplog):
    cells = [{"bytes": factory.encode_image(0), "path": None}, {"bytes": None, "path": "https://example.invalid/a.png"}]
    pq.write_table(pa.table({"image": cells}), tmp_path / "a.parquet")
    assert reader.read_ids(open_source(tmp_path)) == [0] and "row 1: the row holds no image" in caplog.text


@pytest.fixture
def labeled_parquet(tmp_path, factory):
    columns = {"label": [1, 0, 1], "artist": ["monet", "monet", "durer"], "Male": [True, False, False], "n": [10, 2, 2]}
    features = {"label": ClassLabel(names=["dog", "cat", "cow"])}
    return factory.write_parquet(tmp_path / "a.parquet", range(3), features=features, score=[0.5] * 3, **columns)


@pytest.mark.parametrize(
    ("column", "names", "labels"),
    [
        (None, ("dog", "cat", "cow"), [1, 0, 1]),
        ("artist", ("durer", "monet"), [1, 1, 0]),
        ("Male", ("not_Male", "Male"), [1, 0, 0]),
        ("n", ("2", "10"), [1, 0, 0]),
    ],
)
def test_labels_come_from_any_column_and_can_be_filtered(labeled_parquet, reader, column, names, labels):
    source = open_source(labeled_parquet, SourceOptions(label_column=column))
    assert (source.label_names, source.labels.tolist()) == (names, labels)
    for streaming in False, True:
        filtered = open_source(labeled_parquet, SourceOptions(label_column=column, label=names[1], streaming=streaming))
        assert reader.read_ids(filtered) == [number for number in range(3) if labels[number]]


@with_and_without_streaming
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_column": "img"}, "no column 'img'; try image"),
        ({"image_column": "artist"}, "does not hold images"),
        ({"label_column": "score"}, "does not hold classes"),
        ({"label": "fox"}, "no label 'fox'; try dog, cat, cow"),
        ({"label": "cow"}, "no images found with the label 'cow'"),
    ],
)
def test_inapplicable_options_raise_an_error(labeled_parquet, options, message, streaming):
    with pytest.raises(UserError, match=message):
        open_source(labeled_parquet, SourceOptions(streaming=streaming, **options))


@pytest.fixture
def create_stream(tmp_path, factory):
    def create(numbers, group, **options):
        columns = {"label": [(n or 0) % 2 for n in numbers], "features": {"label": ClassLabel(names=["even", "odd"])}}
        path = factory.write_parquet(tmp_path / "a.parquet", numbers, group=group, **columns)
        return open_source(path, SourceOptions(streaming=True, **options))

    return create


@pytest.mark.parametrize("group", [6, 24, 48], ids=["8-shards", "2-shards", "1-shard"])
@pytest.mark.parametrize("workers", [0, 2])
def test_processes_and_workers_share_each_epoch_of_a_stream(create_stream, reader, group, workers, monkeypatch):
    def iterate_in_process(create_iterator, worker_count):  # Each spawned worker would import `datasets`.
        iterators = [create_iterator(index, max(worker_count, 1)) for index in range(max(worker_count, 1))]
        yield from map(next, itertools.cycle(iterators))

    monkeypatch.setattr("freqkit.data.loader.iterate_round_robin", iterate_in_process)
    source = pickle.loads(pickle.dumps(create_stream(range(48), group)))
    ranks = [
        reader.read_training_ids(source, 24, places=positions, workers=workers) for positions in (range(2), range(2, 4))
    ]
    first, second = (ranks[0][half] + ranks[1][half] for half in (slice(24), slice(24, 48)))
    assert sorted(first) == sorted(second) == list(range(48)) and first != second


def test_a_stream_gives_labels_and_shards_for_evaluation(create_stream, reader):
    source = create_stream(range(20), 6)
    images, labels = reader.read_batches(Feed(source, 8), 5)
    assert ((images[..., 0, 0, 0] * 255).round() % 2 == labels).all()
    assert reader.read_ids(source, 12, rank=1, world=3) == [1, 4, 7, 10]


@pytest.mark.parametrize("label", [None, "odd"], ids=["known-length", "unknown-length"])
def test_a_stream_resumes_near_its_position_without_reading_earlier_shards(create_stream, reader, monkeypatch, label):
    monkeypatch.setattr(table_streaming, "SHUFFLE_BUFFER_SIZE", 4)
    source = create_stream(range(200), 20, label=label)
    assert source.count == (None if label else 200)
    uninterrupted, resumed = (
        reader.read_training_ids(source, 80)[4 * 63 :],
        reader.read_training_ids(source, 17, start=63),
    )
    assert (Counter(uninterrupted[:40]) - Counter(resumed[:40])).total() <= 2 * table_streaming.SHUFFLE_BUFFER_SIZE
    open_counter, iterate_tables = itertools.count(), table_streaming.TableStream._iterate_tables
    monkeypatch.setattr(
        table_streaming.TableStream,
        "_iterate_tables",
        lambda self, shard: (next(open_counter), iterate_tables(self, shard))[1],
    )
    reader.read_training_ids(source, 1, start=10**9)
    assert next(open_counter) <= 6


def test_a_stream_skips_a_broken_row_and_stops_if_most_are(create_stream, reader, caplog):
    assert set(reader.read_training_ids(create_stream([0, None, 2, 3], 2), 6, workers=2)) == {0, 2, 3}
    assert len(caplog.messages) == 1
    with pytest.raises(UserError, match="most of its images are broken"):
        reader.read_training_ids(create_stream([0, None, None, None], 2), 6)


PROXY_SCRIPT = """
import os, threading
from http.server import BaseHTTPRequestHandler, HTTPServer

class RefusingProxy(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_response_only(403)
        self.end_headers()

proxy = HTTPServer(("127.0.0.1", 0), RefusingProxy)
threading.Thread(target=proxy.serve_forever, daemon=True).start()
address = f"127.0.0.1:{proxy.server_port}"
os.environ |= {"https_proxy": f"http://user:secret@{address}", "no_proxy": "", "HF_ENDPOINT": f"https://{address}"}

from freqkit.data.sources import open_source
from freqkit.errors import UserError

for _ in range(2):  # The second time, the proxy's port is closed.
    try:
        open_source("someone/images")
    except UserError as error:
        print(error)
    proxy.shutdown()
    proxy.server_close()
"""


def test_a_refusing_proxy_raises_a_one_line_error_without_retries(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    command, environment = [sys.executable, "-c", PROXY_SCRIPT], environment | {"HF_HOME": str(tmp_path)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=240)
    forbidden, closed = process.stdout.splitlines()
    assert "from the Hub: 403 Forbidden" in forbidden and "refused" in closed
    assert process.stderr == "" and "secret" not in process.stdout
