"""Embedding a mark in each output format, and detecting later edits."""

import hashlib
import json
import random

import pytest
import torch
from PIL import Image, ImageSequence
from safetensors import safe_open

from freqkit.errors import UserError
from freqkit.filesystem import IMAGE_FORMATS
from freqkit.filesystem.marks import Mark, read_mark, write_marked
from freqkit.images import save_image
from freqkit.inference import save_frames
from freqkit.inference.writing import write_image
from freqkit.models import write_tensors
from runs import create_image

IMAGE_SUFFIXES = [*IMAGE_FORMATS, ".JPEG"]
TEXT_SUFFIXES = [".json", ".html", ".md", ".tex", ".csv"]


def write_content(path):
    if path.suffix in IMAGE_SUFFIXES:
        save_image(create_image(30, 20), path)
    elif path.suffix == ".safetensors":
        write_tensors(path, {"x": torch.arange(100.0)})
    else:
        path.write_text(json.dumps({"values": list(range(100))}) + "\n")


def create_marks():
    """Return settings of many lengths, for the formats' padding and block sizes, with characters that end comments."""
    generator = random.Random(0)
    texts = ["".join(generator.choices('a"\\}\n%é猫', k=length)) for length in (*range(8), 100, 1000)]
    return [Mark("task command", {"text": text + "--><b>"}, {"model": "0123"}) for text in texts]


def decode_frames(path):
    with Image.open(path) as image:
        return [frame.convert("RGBA").tobytes() for frame in ImageSequence.Iterator(image)]


@pytest.mark.parametrize("suffix", [*IMAGE_SUFFIXES, *TEXT_SUFFIXES, ".safetensors"])
def test_a_mark_round_trips_and_leaves_the_content_readable(tmp_path, suffix):
    unmarked, marked = tmp_path / f"unmarked{suffix}", tmp_path / f"marked{suffix}"
    write_content(unmarked)
    assert read_mark(unmarked) is None
    for mark in create_marks():
        with write_marked(marked, mark, durable=False) as temporary_path:
            temporary_path.write_bytes(unmarked.read_bytes())
        assert read_mark(marked) == mark and not read_mark(marked).is_modified
        if suffix in IMAGE_SUFFIXES:
            assert decode_frames(marked) == decode_frames(unmarked)
        elif suffix == ".safetensors":
            with safe_open(marked, "pt") as file:
                assert torch.equal(file.get_tensor("x"), torch.arange(100.0))
                assert json.loads(file.metadata()["mark"])["settings"] == mark.settings
        elif suffix == ".json":
            assert json.loads(marked.read_text())["mark"]["settings"] == mark.settings
        else:
            assert marked.read_text().startswith(unmarked.read_text()) and "<b>" not in marked.read_text()


@pytest.mark.parametrize(("suffix", "key"), [(".png", "Comment"), (".jpg", "comment")])
def test_mark_is_readable_as_a_standard_comment(reserve_path, tmp_path, suffix, key):
    path = tmp_path / f"image{suffix}"
    (tmp_path / "input").write_bytes(b"abc")
    guard = reserve_path(path, settings={"weights": "/home/alice/vgg.pth"}, inputs={"image": tmp_path / "input"})
    write_image(guard, create_image(30, 20), path)
    record = json.loads(Image.open(path).info[key])
    assert record["settings"] == {"weights": "vgg.pth"}
    assert record["inputs"] == {"image": hashlib.sha256(b"abc").hexdigest()[:16]}


@pytest.mark.parametrize("suffix", [".webp", ".gif"])
def test_a_marked_animation_keeps_its_frames(reserve_path, tmp_path, suffix):
    path = tmp_path / f"animation{suffix}"
    save_frames(reserve_path(path), [create_image(30, 20, seed) for seed in range(3)], path)
    assert len(decode_frames(path)) == 4 and not read_mark(path).is_modified


@pytest.mark.parametrize("suffix", [*IMAGE_SUFFIXES, *TEXT_SUFFIXES, ".safetensors"])
def test_a_damaged_or_edited_file_is_refused(reserve_path, tmp_path, suffix):
    path, generator = tmp_path / f"file{suffix}", random.Random(0)
    with reserve_path(path).open_output(path) as temporary_path:
        write_content(temporary_path)
    reserve_path(path)
    data = path.read_bytes()
    truncated_files = [data[: generator.randrange(len(data))] for _ in range(10)]
    for changed_data in [b"", data + b"\n", generator.randbytes(100), data[:-1] + b"?", *truncated_files]:
        path.write_bytes(changed_data)
        with pytest.raises(UserError, match="--overwrite"):
            reserve_path(path)
