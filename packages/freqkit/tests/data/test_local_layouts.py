"""Directories, zips, LMDBs and the CIFAR-10, STL-10 and CelebA downloads."""

import io
import json
import os
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import lmdb
import numpy as np
import pytest
import torchvision

from freqkit.data.options import SourceOptions
from freqkit.data.sources.registry import open_source
from freqkit.errors import UserError


@pytest.fixture(params=["directory", "zip", "wrapped zip"])
def write_tree(request, tmp_path, factory):
    """Return a function that writes a file tree as a directory or as a zip."""

    def write(names, extra=None):
        root = factory.write_directory(tmp_path / "set", names)
        for name, text in (extra or {}).items():
            (root / name).write_text(text)
        if request.param == "directory":
            return root
        archive_arguments = (root,) if request.param == "zip" else (tmp_path, "set")
        return shutil.make_archive(str(tmp_path / "set"), "zip", *archive_arguments)

    return write


def test_labels_and_splits_come_from_directory_names(write_tree, reader):
    names = ["train/dog/a.png", "train/cat/deep/b.JPG", "train/wild/c.png", "val/dog/d.png", "val/wild/e.png"]
    path = write_tree(
        [*names, "test/f.png", "preview.png", "train/cat/.g.png", "__MACOSX/train/h.png", "train/cat/i.txt"]
    )
    train, val = open_source(path), open_source(path, held_out=True)
    assert (train.split, reader.read_ids(train), train.labels.tolist()) == ("train", [1, 0, 2], [0, 1, 2])
    assert (val.split, reader.read_ids(val), val.labels.tolist()) == ("val", [3, 4], [1, 2])
    assert train.label_names == val.label_names == ("cat", "dog", "wild")
    assert train.describe().endswith(", train): 3 images, 3 labels (cat, dog, wild)") and "/" not in train.describe()
    assert reader.read_ids(open_source(path, SourceOptions(split="test"))) == [5]
    dogs = open_source(path, SourceOptions(label="dog"))
    assert (reader.read_ids(dogs), dogs.label_names, dogs.labels.tolist()) == ([0], ("dog",), [0])


@pytest.mark.parametrize(
    ("names", "training", "held_out", "labels"),
    [
        (["b/1.png", "a/2.png"], [1, 0], [1, 0], ("a", "b")),
        (["train2014/1.jpg", "train2017/2.jpg", "val2017/3.jpg", "test2017/4.jpg"], [1], [2], ()),
        (["train/bus/1.png", "train/train/2.png", "test/train/3.png"], [0, 1], [2], ("bus", "train")),
        (["1.png", "test/2.png"], [0], [1], ()),
        (["Training/1.png", "Validation/2.png"], [0], [1], ()),
        (["trainA/1.jpg", "trainB/2.jpg", "testA/3.jpg", "testB/4.jpg"], [0, 1], [2, 3], ("A", "B")),
        (["images1024x1024/00000/00000.png", "images1024x1024/01000/01000.png"], [0, 1], [0, 1], ()),
    ],
    ids=["nested", "coco", "class-called-train", "stray-test", "long-names", "cyclegan", "ffhq"],
)
def test_directory_layouts(write_tree, reader, names, training, held_out, labels):
    path = write_tree(names)
    assert reader.read_ids(open_source(path)) == training
    assert reader.read_ids(open_source(path, held_out=True)) == held_out
    assert open_source(path).label_names == labels


@pytest.mark.parametrize("classes", [[10, 2, 2], None])
def test_stylegan_labels_come_from_dataset_json(write_tree, classes):
    names = ["00000/img00000000.png", "00000/img00000001.png", "00001/img00001000.png"]
    labels = classes and list(zip(names, classes, strict=True))
    source = open_source(write_tree(names, {"dataset.json": json.dumps({"labels": labels})}))
    assert (source.label_names, source.labels.tolist()) == ((("2", "10"), [1, 0, 0]) if classes else ((), [0, 0, 0]))


def test_a_zip_with_odd_names_and_a_corrupt_member(tmp_path, factory, reader, caplog):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for number, name in enumerate(["./XXt/1.png", "b\\2.png", "b\\3.png"]):
            archive.writestr(name, factory.encode_image(number))
    data = (
        file.getvalue().replace(b"XXt", "ét".encode()).replace(factory.encode_image(2), factory.encode_image(2)[::-1])
    )
    (tmp_path / "a.ZIP").write_bytes(data)
    source = open_source(tmp_path / "a.ZIP")
    assert source.label_names == ("b", "ét") and reader.read_ids(source) == [1, 0]
    assert len(caplog.messages) == 1 and "b/3.png: cannot be extracted" in caplog.text


def test_a_single_image_is_a_source_and_paths_take_precedence_over_short_names(tmp_path, factory, reader, monkeypatch):
    monkeypatch.chdir(factory.write_directory(tmp_path, ["coco/a.png", "style.jpg", "style.download"]))
    assert [reader.read_ids(open_source(name)) for name in ("coco", "style.jpg", "style.download")] == [[0], [1], [2]]


def test_the_fingerprint_depends_only_on_the_content(tmp_path, factory):
    root = factory.write_directory(tmp_path / "set", [f"é{number:03}.png" for number in range(100)])
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / "notes.txt").write_text("no image")
    (copy / "é050.png").rename(copy / "e\u0301050.png")  # NFD, as on macOS
    fingerprints = [open_source(root).fingerprint]
    assert open_source(copy).fingerprint == fingerprints[0]
    for change in [
        lambda: (root / "é001.png").write_bytes(factory.encode_image(7)),
        lambda: (root / "é000.png").write_bytes(factory.encode_image(0)[::-1]),  # the same size
        lambda: (root / "new.png").write_bytes(factory.encode_image(0)),
        lambda: (root / "é002.png").unlink(),
    ]:
        change()
        fingerprints.append(open_source(root).fingerprint)
    assert len(set(fingerprints)) == len(fingerprints)


def test_images_are_limited_then_sharded_and_a_broken_image_is_logged_once(tmp_path, factory, reader, caplog):
    factory.write_directory(tmp_path, [f"{number}.png" for number in range(10)])
    (tmp_path / "3.png").write_bytes(b"")
    source = open_source(tmp_path)
    assert [(index, name) for index, name, _ in source.images(7, rank=1, world=2)] == [(1, "1.png"), (5, "5.png")]
    assert reader.read_ids(source) == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert len(caplog.messages) == 1 and "3.png: not an image" in caplog.text


def write_lmdb(path, entries, subdir=True):
    with lmdb.open(str(path), subdir=subdir) as environment, environment.begin(write=True) as transaction:
        for key, value in entries.items():
            transaction.put(key.encode(), value)
    return path


def test_lsun_lmdb(tmp_path, factory, reader):
    write_lmdb(tmp_path / "church_outdoor_train_lmdb", {"f3a": factory.encode_image(0), "09c": factory.encode_image(1)})
    val = write_lmdb(tmp_path / "church_outdoor_val_lmdb", {"aaa": factory.encode_image(2)})
    first, second = open_source(tmp_path), open_source(tmp_path)
    assert reader.read_ids(first) == reader.read_ids(second) == [1, 0]
    assert (
        reader.read_ids(open_source(tmp_path, held_out=True)) == reader.read_ids(open_source(val / "data.mdb")) == [2]
    )
    assert reader.read_training_ids(first, 3, workers=2) == reader.read_training_ids(first, 3)


def test_stylegan2_pytorch_lmdb_selects_one_size(tmp_path, factory):
    entries = {
        f"{size}-{number:05}": factory.encode_image(number, (size, size)) for size in (8, 16) for number in range(3)
    }
    write_lmdb(tmp_path, entries | {"length": b"3"})
    for config, side_length in (None, 16), ("8", 8):
        assert [image.width for *_, image in open_source(tmp_path, SourceOptions(config)).images()] == [side_length] * 3


def test_ddgan_lmdb_is_raw_and_in_numeric_order(tmp_path, factory, reader):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 5, 5, 3), np.uint8)
    write_lmdb(tmp_path / "train.lmdb", {str(number): image.tobytes() for number, image in enumerate(pixels)})
    write_lmdb(tmp_path / "validation.lmdb", {str(number): factory.encode_image(number) for number in range(11)})
    assert np.array_equal([image for *_, image in open_source(tmp_path).images()], pixels)
    assert reader.read_ids(open_source(tmp_path, held_out=True)) == list(range(11))


def test_unreadable_lmdbs_report_the_cause(tmp_path, factory, monkeypatch):
    with pytest.raises(UserError, match=r"pyarrow\.deserialize"):
        open_source(write_lmdb(tmp_path / "512.lmdb", {"0": b"x", "__len__": b"x"}, subdir=False))
    truncated = write_lmdb(tmp_path / "cut", {str(number): bytes(9000) for number in range(50)})
    os.truncate(truncated / "data.mdb", 100_000)
    with pytest.raises(UserError, match="truncated"):
        open_source(truncated)
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with pytest.raises(UserError, match=r"freqkit\[lmdb\]"):
        open_source(truncated)


def matches_oracle(source, oracle):
    actual = [(np.asarray(image).tolist(), source.labels[index]) for index, _, image in source.images()]
    return actual == [(np.asarray(image).tolist(), label) for image, label in oracle]


def create_python2_pickle(pixels, labels):
    """Return a batch with the opcodes of the published files, in which every string is bytes."""

    def encode_string(value):
        return pickle.BINSTRING + len(value).to_bytes(4, "little") + value

    dtype = (
        b"cnumpy\ndtype\n"
        + encode_string(b"u1")
        + b"K\0K\1\x87R(K\3"
        + encode_string(b"|")
        + b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
    )
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + encode_string(b"b") + b"\x87R"
    array += b"(K\1K%cM\0\x0c\x86" % len(pixels) + dtype + b"\x89" + encode_string(pixels.tobytes()) + b"tb"
    return (
        b"\x80\2}("
        + encode_string(b"data")
        + array
        + encode_string(b"labels")
        + b"]("
        + b"".join(b"K%c" % n for n in labels)
        + b"eu."
    )


@pytest.mark.filterwarnings("ignore:.*(numpy.core|align)")
def test_cifar_matches_torchvision(tmp_path, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    python_directory, binary_directory = tmp_path / "py" / "cifar-10-batches-py", tmp_path / "cifar-10-batches-bin"
    python_directory.mkdir(parents=True)
    binary_directory.mkdir()
    generator = np.random.default_rng(0)
    for number, name in enumerate([f"data_batch_{n}" for n in range(1, 6)] + ["test_batch"]):
        pixels, labels = generator.integers(0, 256, (2, 3072), np.uint8), [number, 9]
        resaved = pickle.dumps({"data": pixels, "labels": labels}, protocol=number)
        (python_directory / name).write_bytes(resaved if number >= 2 else create_python2_pickle(pixels, labels))
        np.column_stack([labels, pixels]).astype(np.uint8).tofile(binary_directory / f"{name}.bin")
    (python_directory / "batches.meta").write_bytes(pickle.dumps({"label_names": []}))
    for path in python_directory, python_directory.parent, binary_directory:
        for held_out in False, True:
            assert matches_oracle(
                open_source(path, held_out=held_out),
                torchvision.datasets.CIFAR10(python_directory.parent, not held_out),
            )
    assert open_source(python_directory, SourceOptions(label="truck")).count == 5


def test_a_cifar_pickle_cannot_run_code(tmp_path):
    class CodePayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": CodePayload(), "labels": [0]}))
    with pytest.raises(UserError, match=r"refusing a pickle that imports .*mkdir"):
        open_source(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_stl_matches_torchvision(tmp_path, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.stl10, "check_integrity", lambda *_: True)
    directory, generator = tmp_path / "stl10_binary", np.random.default_rng(0)
    directory.mkdir()
    for split in "train", "test", "unlabeled":
        (directory / f"{split}_X.bin").write_bytes(generator.bytes(2 * 3 * 96 * 96))
    for split in "train", "test":
        (directory / f"{split}_y.bin").write_bytes(bytes([10, 4]))
    assert matches_oracle(
        open_source(tmp_path, SourceOptions(split="train")), torchvision.datasets.STL10(tmp_path, "train")
    )
    assert matches_oracle(open_source(directory, held_out=True), torchvision.datasets.STL10(tmp_path, "test"))
    assert matches_oracle(
        open_source(directory), [(image, 0) for image, _ in torchvision.datasets.STL10(tmp_path, "unlabeled")]
    )
    assert open_source(directory, SourceOptions(label="cat")).rows.tolist() == [1]
    os.truncate(directory / "unlabeled_X.bin", 30_000)
    with pytest.raises(UserError, match=r"unlabeled_X\.bin is truncated"):
        open_source(directory)


@pytest.mark.parametrize("zipped", [False, True])
def test_celeba_has_its_splits_and_attributes(tmp_path, factory, reader, zipped):
    root = factory.write_directory(tmp_path / "celeba", [f"img_align_celeba/{n}.jpg" for n in range(4)])
    (root / "list_eval_partition.txt").write_bytes(b"0.jpg 0\r\n1.jpg 0\r\n2.jpg 1\r\n3.jpg 2\r\n")
    (root / "list_attr_celeba.txt").write_text("4\nMale Smiling \n0.jpg  1 -1\n1.jpg -1  1\n2.jpg 1 1\n3.jpg 1 1\n")
    if zipped:
        shutil.make_archive(str(root / "img_align_celeba"), "zip", root, "img_align_celeba")
        shutil.rmtree(root / "img_align_celeba")
    source = open_source(root, SourceOptions(label_column="Smiling"))
    assert (reader.read_ids(source), source.labels.tolist()) == ([0, 1], [0, 1])
    assert source.label_names == ("not_Smiling", "Smiling")
    assert reader.read_ids(open_source(tmp_path, held_out=True)) == [2]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("", {}, "is empty"),
        ("nowhere", {}, "nowhere: no such file or directory"),
        ("set/nowhere", {}, "set/nowhere: no such file or directory"),
        ("cifar-10", {}, "did you mean the short name cifar10"),
        ("empty", {}, "empty: no images found"),
        ("a.tar", {}, "a.tar: not an image, a zip"),
        ("a.zip", {}, "a.zip: cannot be read"),
        ("a.parquet", {}, "a.parquet is truncated"),
        ("a.lmdb", {}, "a.lmdb: cannot be read"),
        ("set", {"label": "cow"}, "no label 'cow'; try cat, dog"),
        ("set", {"split": "val"}, "no split 'val'; the source has no splits"),
        ("set", {"label_column": "artist"}, "no columns"),
    ],
)
def test_invalid_input_raises_a_one_line_error(tmp_path, factory, monkeypatch, source, options, message):
    monkeypatch.chdir(factory.write_directory(tmp_path, ["set/cat/a.png", "set/dog/b.png", "empty/.hidden.png"]))
    for name in "a.tar", "a.zip", "a.parquet", "a.lmdb":
        Path(name).write_text("<html>\n404\n</html>")
    with pytest.raises(UserError, match=rf"^[^\n]*{message}[^\n]*$"):
        open_source(source, SourceOptions(**options))
