"""Scores are exact or raise an error, reflect the current images, and state which images those are."""

import math
import os
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from freqkit.data.options import SourceOptions
from freqkit.data.sources.registry import open_source
from freqkit.errors import UserError
from freqkit.evaluation.evaluator import Evaluation
from freqkit.evaluation.extractors import Extractor
from freqkit.evaluation.inputs import EvaluationInputs, get_held_out_options, get_training_options
from freqkit.evaluation.metrics.pixel import compute_ssim
from runs import create_image, write_images


def get_result(evaluation):
    return evaluation.result(split="none", resize="none")


def test_ssim_of_flat_images_is_their_luminance_term():
    x = torch.arange(255).view(-1, 1, 1, 1).expand(-1, 3, 16, 16) / 255
    actual, a, b = compute_ssim(x, x + 1 / 255), np.arange(255) / 255, np.arange(1, 256) / 255
    assert actual.numpy() == pytest.approx((2 * a * b + 1e-4) / (a**2 + b**2 + 1e-4), abs=1e-7)
    assert round(float(actual[250]), 5) == 0.99999


def test_psnr_is_finite_and_counts_exact_outputs():
    references, evaluation = torch.full((24, 3, 8, 8), 0.5), Evaluation(["psnr"])
    evaluation.add(range(24), torch.cat([references[:23] + 0.1, references[23:]]), references)
    result = get_result(evaluation)
    assert result["psnr"] == pytest.approx((23 * 20 + 100) / 24) and result.scores["psnr"].interval
    assert result.protocol["exact outputs"] == 1 and "1 of 24 outputs equal their references" in result.table()


@pytest.mark.parametrize(("scale", "offset"), [(2, -1), (255, 0), (math.nan, 0)])
def test_references_and_real_images_outside_the_unit_range_are_rejected(
    create_images, create_tiny_extractor, scale, offset
):
    images = create_images(4) * scale + offset
    with pytest.raises(ValueError, match=r"references must lie in \[0, 1\]"):
        Evaluation(["mse"]).add(range(4), create_images(4), images)
    with pytest.raises(ValueError, match=r"real images must lie in \[0, 1\]"):
        Evaluation(["fid"], create_tiny_extractor()).add_real(range(4), images)


def test_a_nan_among_a_tasks_own_values_is_an_error(create_images):
    evaluation = Evaluation([])
    evaluation.add([0, 1], create_images(2), style_loss=[1.0, math.nan])
    with pytest.raises(UserError, match="style_loss values contain NaN"):
        get_result(evaluation)


@pytest.mark.parametrize("layout", ["directory", "zip", "stl"])
def test_an_edit_that_keeps_sizes_and_mtimes_gives_new_features(tmp_path, create_tiny_extractor, create_images, layout):
    prototype, directory = Evaluation(["fid"], create_tiny_extractor()), tmp_path / "real"
    directory.mkdir()
    images = [create_image(96, 96, seed) for seed in range(100)]

    def write_and_score(indices):
        for index in indices:
            images[index].save(directory / f"{index:03}.bmp")
            os.utime(directory / f"{index:03}.bmp", (1e9, 1e9))
        if layout == "stl":
            (directory / "unlabeled_X.bin").write_bytes(b"".join(np.asarray(image).T.tobytes() for image in images))
        evaluation = prototype.fresh()
        evaluation.add(range(4), create_images(4))
        path = shutil.make_archive(directory, "zip", directory) if layout == "zip" else directory
        evaluation.add_source(open_source(path), 16, limit=6)
        return get_result(evaluation)

    before, unsampled_indices = write_and_score(range(100)), [1, 2, 4, 5]
    for index in unsampled_indices:
        images[index] = Image.new("RGB", (96, 96))
    after = write_and_score(unsampled_indices)
    assert after["fid"] != before["fid"]
    assert after.protocol["real pixel checksum"] != before.protocol["real pixel checksum"]


def test_cached_features_are_not_shared_between_devices(
    create_tiny_extractor, create_images, feature_cache, monkeypatch
):
    evaluation, names = Evaluation(["fid"], create_tiny_extractor()), iter(["T4", "H100", "T4"])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: next(names))
    monkeypatch.setattr(evaluation, "_extract_real_features", lambda _: {"features": torch.zeros(4, 1)})
    for device in "cpu", "mps", "cuda:0", "cuda:1", "cuda:2":
        monkeypatch.setattr(evaluation, "_device", torch.device(device))
        evaluation.add_real(range(4), create_images(4))
    assert len(list(feature_cache.iterdir())) == 4


def test_tf32_is_off_inside_metrics_only(create_tiny_extractor, create_images, monkeypatch, request):
    def get_flags():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    def record_flags(function):
        return lambda *arguments, **options: (flags.append(get_flags()), function(*arguments, **options))[1]

    evaluation, flags = Evaluation(["kid"], create_tiny_extractor()), []
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "allow_tf32", matmul.allow_tf32))
    matmul.allow_tf32 = True
    monkeypatch.setattr(Extractor, "__call__", record_flags(Extractor.__call__))
    monkeypatch.setattr(torch, "mm", record_flags(torch.mm))
    evaluation.add(range(4), create_images(4))
    evaluation.add_real(range(4), create_images(4, seed=1))
    get_result(evaluation)
    assert len(flags) > 2 and set(flags) == {(False, False)} and get_flags() == (True, True)


@pytest.mark.parametrize(
    ("directory", "source", "model_card", "expected"),
    [
        ("set/train", "set", "", "are training images"),
        ("set/train", "set/train", "", "are training images"),
        ("set/train/cat", "set/train/cat", "", "are training images"),
        ("set/cat", "set", "", "may be training images"),
        ("set/val", "set", "- data, at 8 px: set (folder, val): 2 images", "model card lists that split"),
        ("set/val", "set", "- data, at 8 px: set (folder, train): 2 images", None),
        ("set/test_set", "set/test_set", "", None),
    ],
)
def test_inputs_that_are_not_held_out_are_flagged(tmp_path, directory, source, model_card, expected):
    write_images(tmp_path / directory, 2)
    warnings = EvaluationInputs.load(str(tmp_path / source), SourceOptions(), 2, 8).get_warnings(model_card)
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


def test_the_split_all_carries_over_between_training_and_evaluation():
    assert get_held_out_options(SourceOptions(split="all"), SourceOptions()).split == "all"
    assert get_held_out_options(SourceOptions(split="train"), SourceOptions()).split is None
    assert [get_training_options(SourceOptions(split=split)).split for split in ("all", "val")] == ["all", None]


def test_huge_counts_are_capped_by_the_source_or_rejected(tmp_path):
    source = write_images(tmp_path / "val", 2)
    assert EvaluationInputs.load(source, SourceOptions(), 10**9, 8).names == ["0.png", "1.png"]
    with pytest.raises(UserError, match="limit of 32 GiB"):
        EvaluationInputs.load(source, SourceOptions(), 2, 10**9)
    with pytest.raises(UserError, match="at most 10,000,000 samples"):
        Evaluation([]).batches(10**9, 1)
