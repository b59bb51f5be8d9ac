"""Batching, writing and error handling in `BatchInferenceRunner`."""

from pathlib import Path

import pytest
from PIL import Image, ImageOps

from freqkit.errors import UserError
from freqkit.filesystem.overwrite import OutputGuard
from freqkit.images import read_reduced
from freqkit.inference.batch_inference import BatchInferenceRunner, InferenceInput
from freqkit.inference.output_paths import assign_output_paths
from freqkit.runtime.devices import resolve_runtime
from runs import create_image, read_files


def invert_batch(batch):
    return [ImageOps.invert(item.image) for item in batch]


def create_guard(outputs):
    guard = OutputGuard("test")
    guard.reserve_paths({path: {"image": Path(file)} for file, paths in outputs.items() for path in paths})
    return guard


def process_files(outputs, infer_batch=invert_batch, size=None, variant_count=1):
    def read_input(file):
        image = read_reduced(file, size)
        return InferenceInput(file, image, image.size)

    BatchInferenceRunner(read_input, infer_batch, variant_count, resolve_runtime("cpu")).write_files(
        create_guard(outputs), outputs
    )


def test_no_input_is_overwritten(write_inputs, tmp_path):
    write_inputs("in/x.png", "other/x.jpg")
    (tmp_path / "link").symlink_to("in")
    with pytest.raises(UserError, match="is an input"):
        create_guard(assign_output_paths(["in"], "link", [".png"]))
    guard = OutputGuard("test", inputs={"style": Path("in/x.png")}, overwrite=True)
    with pytest.raises(UserError, match="is an input"):
        guard.reserve_paths({Path("in/x.png"): {"image": Path("other/x.jpg")}})


def test_invalid_files_are_logged_and_the_others_are_written(write_inputs, tmp_path, caplog):
    valid_names = write_inputs(*(f"{index}.png" for index in range(11)))
    (tmp_path / "text.png").write_text("hello")
    with pytest.raises(UserError, match="2 of 13 files failed"):
        process_files(assign_output_paths(["text.png", *valid_names, "absent.png"], "out", [".png"]))
    assert "text.png" in caplog.text and "absent.png" in caplog.text
    assert len(read_files(tmp_path / "out")) == 11
    for name in valid_names:
        assert Image.open(f"out/{name}").tobytes() == ImageOps.invert(Image.open(name)).tobytes()


def test_failed_write_does_not_stop_the_other_files(write_inputs, tmp_path, caplog):
    outputs = assign_output_paths(write_inputs(*(f"{index}.png" for index in range(10))), "out", [".png"])
    outputs[Path("0.png")] = [Path("out/0.xyz")]
    with pytest.raises(UserError, match="1 of 10 files failed; the others were written"):
        process_files(outputs)
    assert len(read_files(tmp_path / "out")) == 9 and "out/0.xyz" in caplog.text


def test_error_reports_that_all_files_failed(write_inputs):
    with pytest.raises(UserError, match=r"2 of 2 files failed$"):
        process_files(assign_output_paths(["absent.png", "missing.png"], "out", [".png"]))


@pytest.mark.parametrize("stem", ["x" * 130, "猫" * 43])
def test_long_names_are_shortened_and_stay_unique(write_inputs, tmp_path, stem):
    outputs = assign_output_paths(write_inputs(f"{stem}.png"), "out", [f"_{stem}-a.png", f"_{stem}-b.png"])
    process_files(outputs, lambda batch: invert_batch(batch) * 2, variant_count=2)
    written_names = [path.name for path in read_files(tmp_path / "out")]
    assert len(written_names) == 2 and all(name.startswith(stem) and name.endswith(".png") for name in written_names)


def test_size_never_upscales(write_inputs):
    outputs = assign_output_paths(write_inputs("x.png"), "out", [".png"])
    for size, expected in [(10, (15, 10)), (50, (30, 20))]:
        process_files(outputs, size=size)
        assert Image.open("out/x.png").size == expected


def test_running_out_of_memory_names_the_size_option(write_inputs):
    with pytest.raises(UserError, match=r"x\.png: out of memory.*--size"):
        process_files(assign_output_paths(write_inputs("x.png"), "out", [".png"]), lambda *_: bytearray(2**60))


def test_inputs_are_batched_by_size_and_matched_to_their_results(tmp_path):
    shapes, batches = [(256, 128), (128, 256), (256, 128), (512, 512), (9, 9)], []
    for index in range(20):
        create_image(*shapes[index % 5], index).save(tmp_path / f"{index:02}.png")

    def infer_batch(batch):
        batches.append([item.image.size for item in batch])
        return [*invert_batch(batch), *(ImageOps.mirror(item.image) for item in batch)]

    outputs = assign_output_paths([tmp_path], tmp_path / "out", ["_a.png", "_b.png"])
    process_files(outputs, infer_batch, variant_count=2)
    for file, paths in outputs.items():
        for path, transform in zip(paths, (ImageOps.invert, ImageOps.mirror), strict=True):
            assert Image.open(path).tobytes() == transform(Image.open(file)).tobytes()
    assert all(len(set(batch)) == 1 for batch in batches)
    assert {batch[0]: max(len(b) for b in batches if b[0] == batch[0]) for batch in batches}.items() >= {
        ((256, 128), 4),
        ((512, 512), 1),
        ((9, 9), 4),
    }


def test_ranks_divide_the_files(write_inputs, tmp_path, monkeypatch):
    outputs = assign_output_paths(write_inputs("a.png", "b.png", "c.png"), "out", [".png"])
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, expected_count in enumerate([2, 3]):
        monkeypatch.setenv("RANK", str(rank))
        process_files(outputs)
        assert len(read_files(tmp_path / "out")) == expected_count


def test_grid_omits_an_invalid_file(write_inputs, tmp_path):
    (tmp_path / "text.png").write_text("hello")
    runner = BatchInferenceRunner(
        lambda file: InferenceInput(file, read_reduced(file, None), (30, 20)), invert_batch, 1, resolve_runtime("cpu")
    )
    guard = create_guard({"text.png": [tmp_path / "grid.png"]})
    with pytest.raises(UserError, match="1 of 3 files failed"):
        runner.write_grid(guard, ["text.png", *write_inputs("a.png", "b.png")], [], 30, tmp_path / "grid.png")
    assert Image.open("grid.png").size == (2 * 32, 2 * 22)


def test_large_masks_make_a_batch_smaller(write_inputs):
    batches, masks = [], [Image.new("L", (512, 512))]

    def infer_batch(batch):
        batches.append(len(batch))
        return invert_batch(batch)

    runner = BatchInferenceRunner(
        lambda file: InferenceInput(file, read_reduced(file, None), (30, 20), masks),
        infer_batch,
        1,
        resolve_runtime("cpu"),
    )
    outputs = assign_output_paths(write_inputs("a.png", "b.png"), "out", [".png"])
    runner.write_files(create_guard(outputs), outputs)
    assert batches == [1, 1]


def test_file_writers_replace_batching_and_share_the_failure_count(write_inputs, tmp_path):
    def fail():
        raise UserError("damaged video")

    outputs = assign_output_paths([*write_inputs("a.png"), "b.mp4", "c.mp4"], "out", [".png"])
    runner = BatchInferenceRunner(
        lambda file: InferenceInput(file, read_reduced(file, None), (30, 20)), invert_batch, 1, resolve_runtime("cpu")
    )
    with pytest.raises(UserError, match="1 of 3 files failed"):
        runner.write_files(create_guard(outputs), outputs, {Path("b.mp4"): fail, Path("c.mp4"): Path("out/c").touch})
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.png", "c"]
