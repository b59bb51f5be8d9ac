"""A directory named like a split is never a label, and its images stay in that split."""

import json
import random
import shutil

import pytest

from freqkit.data.file_trees.tree_splits import select_split_images
from freqkit.data.options import Request, SourceOptions
from freqkit.data.sources.registry import open_source
from freqkit.data.splits import Role, choose_split
from freqkit.errors import UserError
from freqkit.filesystem import get_sort_key

CLASSES = ("cat", "dog")
SPELLINGS = [
    ("training_set", "test_set"),
    ("train", "dev"),
    ("Training Set", "Validation Set"),
    ("TRAIN", "eval"),
    ("trainset", "testset"),
    ("train-data", "held-out"),
    ("TrainImages", "ValidImages"),
    ("images_train", "images_holdout"),
    ("train_256", "val_256"),
    ("train", "test1"),
    ("seg_train", "seg_test"),
    ("DIV2K_train_HR", "DIV2K_valid_HR"),
]
LAYOUTS = [
    "{split}/{label}",
    "{label}/{split}",
    "set/v2/{split}/{label}",
    "{split}/{split}/{label}",
    "{label}/x/{split}",
]


def raise_file_not_found(name):
    raise FileNotFoundError(name)


def get_labelled_paths(paths, **options):
    """Return the label name of each selected path."""
    _, selected, labels = select_split_images(sorted(paths, key=get_sort_key), Request(**options), raise_file_not_found)
    names = [labels.names[value] if labels.names and value >= 0 else None for value in labels.values]
    return dict(zip(selected, names, strict=True))


def create_split(layout, split):
    return {f"{layout.format(split=split, label=label)}/{index}.png": label for label in CLASSES for index in range(3)}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_splits_in_any_spelling_at_any_depth(layout):
    for training_name, held_out_name in SPELLINGS:
        training, held_out = create_split(layout, training_name), create_split(layout, held_out_name)
        for stray in [], ["preview.png"], ["docs/teaser.png"]:
            paths = [*training, *held_out, *stray]
            assert get_labelled_paths(paths) == training
            assert get_labelled_paths(paths, held_out=True) == held_out


@pytest.mark.parametrize(
    ("training", "held_out", "ignored"),
    [
        ({"cat/train": "cat", "dog/Training": "dog"}, {"cat/val": "cat", "dog/validation": "dog"}, []),
        ({"cat/train": "cat", "dog/train": "dog"}, {"dog/test": "dog"}, []),
        ({"cat_train": "cat", "dog_train": "dog"}, {"cat_test": "cat", "dog_test": "dog"}, []),
        ({"train_A": "A", "train_B": "B"}, {"test_A": "A"}, []),
        ({"cat": "cat", "dog": "dog"}, {"val/cat": "cat", "val/dog": "dog"}, []),
        ({"cat": "cat", "dog": "dog"}, {"cat/test": "cat", "dog/test": "dog"}, []),
        ({"train/cat": "cat", "train/dog": "dog"}, {"train/val/cat": "cat"}, ["test"]),
        ({"dev/train/cat": "cat", "dev/train/dog": "dog"}, {"dev/test/cat": "cat"}, []),
        ({"train1/cat": "cat", "train2/dog": "dog"}, {"test/train/cat": "cat"}, []),
        ({"train/cat": "cat", "train/dog": "dog"}, {"val/cat/a": "cat", "val/cat/b": "cat"}, []),
        ({"train": None}, {"my_test": None}, []),
        ({"train": None}, {"val": None}, ["train_masks", "val_masks", "samples", "masks/train", "masks/val"]),
        ({"train_test_split/train": None}, {"train_test_split/test": None}, []),
        ({"train/bus": "bus", "train/train": "train"}, {"test/bus": "bus", "test/train": "train"}, []),
    ],
    ids=lambda directories: "+".join(directories),
)
def test_irregular_layouts(training, held_out, ignored):
    def create_paths(directories):
        return {f"{directory}/{index}.png": label for directory, label in directories.items() for index in range(3)}

    paths = [*create_paths(training), *create_paths(held_out), *create_paths(dict.fromkeys(ignored))]
    assert get_labelled_paths(paths) == create_paths(training)
    assert get_labelled_paths(paths, held_out=True) == create_paths(held_out)


def test_classes_that_contain_a_split_word_are_labels():
    expected = {f"{name}/0.png": name for name in ("bullet_train", "test_tube", "val_kilmer", "contest", "unlabeled")}
    assert get_labelled_paths(expected) == expected


def test_a_lone_train_directory_below_the_labels_is_no_split():
    expected = {f"{name}/0.png": name.partition("/")[0] for name in ("animals/cat", "vehicles/bus", "vehicles/train")}
    assert get_labelled_paths(expected) == expected


def test_loose_images_beside_no_training_split_are_trained_on():
    loose = ["a.png", "b.png"]
    assert list(get_labelled_paths([*loose, *create_split("test/{label}", None)])) == loose
    assert len(get_labelled_paths([*loose, *create_split("unlabeled/{label}", None)])) == 8


def test_held_out_directories_never_reach_training_in_random_trees():
    generator, held_out_names, accepted_count = random.Random(0), {"val", "Test", "dev", "test_set"}, 0
    names = ["train", "training_set", "cat", "dog", "images", *sorted(held_out_names)]
    for _ in range(500):
        directories = {tuple(generator.choices(names, k=generator.randint(1, 3))) for _ in range(4)} | {("train",)}
        try:
            selected = get_labelled_paths(["/".join([*parts, "0.png"]) for parts in directories])
        except UserError as error:
            assert "--data_options.split" in str(error)
            continue
        accepted_count += 1
        assert selected and not held_out_names & {part for path in selected for part in path.split("/")}
    assert accepted_count > 250


@pytest.mark.parametrize(
    "directories", [["bus", "car", "train"], ["cat/train", "cat/test", "dog"], ["train/cat", "extra/cat", "extra/dog"]]
)
def test_an_ambiguous_layout_raises_an_error_that_names_the_split_flag(tmp_path, factory, directories):
    names = [f"{directory}/{index}.png" for directory in directories for index in range(2)]
    factory.write_directory(tmp_path, names)
    with pytest.raises(UserError, match=r"^[^\n]*unclear layout[^\n]*--style_options\.split to train [^\n]* to all"):
        open_source(tmp_path, flag="style")
    assert open_source(tmp_path, SourceOptions(split="all")).list_item_names() == sorted(names)
    assert open_source(tmp_path, SourceOptions(split="train")).list_item_names() == [n for n in names if "train" in n]


def test_a_class_named_train_in_a_split_that_is_the_source(tmp_path, factory):
    source = open_source(factory.write_directory(tmp_path / "train", ["bus/0.png", "car/0.png", "train/0.png"]))
    assert (source.label_names, source.role) == (("bus", "car", "train"), Role.TRAIN)


@pytest.mark.parametrize("held_out", ["dev", "eval", "validation_hard", "holdout", "testmini"])
def test_declared_splits_in_any_spelling(held_out):
    assert choose_split(["train", held_out], Request(held_out=True)) == held_out
    assert choose_split(["train", held_out], Request()) == "train"


def test_a_requested_split_matches_another_spelling_but_not_another_year():
    assert choose_split(["train", "validation"], Request(split="val")) == "validation"
    with pytest.raises(UserError, match="no split 'val2014'"):
        choose_split(["train", "val2017"], Request(split="val2014"))


def test_parquet_files_and_zips_named_like_splits(tmp_path, factory, reader):
    for number, name in enumerate(["training_set", "dev"]):
        factory.write_parquet(tmp_path / "tables" / f"{name}.parquet", [number])
        factory.write_parquet(tmp_path / "nested" / name / "train-00000-of-00001.parquet", [number])
        shutil.make_archive(tmp_path / "zips" / name, "zip", factory.write_directory(tmp_path / name, [f"{name}.png"]))
    for name in "tables", "nested":
        assert [reader.read_ids(open_source(tmp_path / name, held_out=flag)) for flag in (False, True)] == [[0], [1]]
    assert open_source(tmp_path / "zips").list_item_names() == ["training_set.png"]
    assert open_source(tmp_path / "zips", held_out=True).list_item_names() == ["dev.png"]


@pytest.mark.parametrize(
    ("name", "content"),
    [("dataset.json", '{"images": []}'), ("dataset.json", "{"), ("meta.parquet", "cut"), ("code.zip", "cut")],
)
def test_an_unrelated_file_does_not_change_the_source(tmp_path, factory, name, content):
    expected = open_source(factory.write_directory(tmp_path, create_split("{label}", None)))
    (tmp_path / name).write_text(content)
    actual = open_source(tmp_path)
    assert (actual.describe(), actual.fingerprint) == (expected.describe(), expected.fingerprint)


def test_a_preview_image_changes_no_label_and_hides_no_zip(tmp_path, factory):
    wrapped = create_split("data/{label}", None)
    assert get_labelled_paths([*wrapped, "preview.png"]) == wrapped | {"preview.png": None}
    sharded = ["00000/00000.png", "00000/00001.png", "01000/01000.png", "teaser.png"]
    assert get_labelled_paths(sharded) == dict.fromkeys(sharded)
    shutil.make_archive(tmp_path / "download" / "set", "zip", factory.write_directory(tmp_path / "set", wrapped))
    assert open_source(factory.write_directory(tmp_path / "download", ["preview.png"])).label_names == CLASSES


@pytest.mark.parametrize(
    ("names", "expected_names"),
    [
        (["00000/ash.png", "00000/birch.png", "00000/cedar.png"], ("0", "1")),
        (["ash.png", "birch.png", "cedar.png"], ("0", "1")),
        (["a/0.png", "a/1.png", "b/2.png"], ("0", "1")),
        (["cat/0.png", "dog/1.png", "dog/2.png"], CLASSES),
    ],
)
def test_dataset_json_labels_any_file_names(tmp_path, factory, names, expected_names):
    labels = {"labels": list(zip(names, [0, 1, 1], strict=True))}
    (factory.write_directory(tmp_path / "set", names) / "dataset.json").write_text(json.dumps(labels), "utf-8-sig")
    for path in tmp_path, tmp_path / "set", shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set"):
        source = open_source(path)
        assert (source.label_names, source.labels.tolist()) == (expected_names, [0, 1, 1])


def test_a_damaged_dataset_json_of_numbered_directories_is_an_error(tmp_path, factory):
    (factory.write_directory(tmp_path, ["00000/ash.png"]) / "dataset.json").write_text('{"labels": [["00000/a')
    with pytest.raises(UserError, match=r"dataset\.json has no valid list of labels"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    ("names", "split", "legacy_fingerprint"),
    [
        (["train/cat/0.png", "train/dog/1.png", "val/cat/2.png", "preview.png"], None, "306a42c0df82eeee"),
        (["trainA/0.png", "trainB/1.png", "testA/2.png"], None, "4743d515c2e0d1e1"),
        (["0.png", "2020/jan/1.png", "2020/feb/2.png"], None, "c75c1b90b286cf93"),
        (["00000/00000.png", "01000/01000.png", "teaser.png"], None, "8644ca4649f0b488"),
        (["bus/0.png", "car/1.png", "train/2.png"], "all", "009f193238d20ae9"),
        (["training_set/cat/0.png", "test_set/cat/1.png"], "all", "136b9daefda1a8c7"),
    ],
)
def test_fingerprints_of_release_0_1_are_recognised(tmp_path, names, split, legacy_fingerprint):
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)  # Not a PNG, whose bytes would depend on the encoder's version.
    assert open_source(tmp_path, SourceOptions(split=split)).has_fingerprint(legacy_fingerprint)
    (tmp_path / names[0]).write_text("another image")
    assert not open_source(tmp_path, SourceOptions(split=split)).has_fingerprint(legacy_fingerprint)


def test_a_description_has_no_query_string_or_absolute_path(tmp_path, factory):
    labels = ["/home/me/cats", "https://me:secret@host/dogs?token=secret"]
    assert (
        "(cats, https://host/dogs)"
        in open_source(factory.write_parquet(tmp_path / "a.parquet", [0, 1], label=labels)).describe()
    )
    description = open_source(factory.write_directory(tmp_path / "set?token=secret", ["0.png"])).describe()
    assert description == "set (folder): 1 image"
