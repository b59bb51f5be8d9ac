import json
import math
import pickle
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from freqkit.data.sources.registry import open_source
from freqkit.errors import UserError
from freqkit.evaluation.evaluator import Evaluation
from freqkit.evaluation.extractors import Extractor, load_extractor
from freqkit.evaluation.metrics import METRICS, Metric
from freqkit.evaluation.metrics.definitions import FeatureMetric, PixelMetric
from freqkit.evaluation.result import Result
from freqkit.images import to_image, to_tensor

DISTRIBUTION_METRICS = ["fid", "kid", "is", "precision", "recall"]


def get_result(evaluation, **protocol):
    return evaluation.result(split="held out", resize="none at all", protocol=protocol)


def score_against_real(options, outputs, real, metrics=DISTRIBUTION_METRICS):
    evaluation = Evaluation(metrics, options)
    evaluation.add(range(len(outputs)), outputs)
    if isinstance(real, torch.Tensor):
        evaluation.add_real(range(len(real)), real)
    else:
        evaluation.add_source(real, 32, batch_size=4)
    return get_result(evaluation)


@pytest.fixture
def extracted_batch_sizes(monkeypatch):
    """Record the size of each batch that an extractor receives."""
    sizes, call = [], Extractor.__call__
    monkeypatch.setattr(Extractor, "__call__", lambda self, images: sizes.append(len(images)) or call(self, images))
    return sizes


def test_a_result_states_its_protocol_and_warns_of_small_counts(create_tiny_extractor, create_images):
    result = score_against_real(create_tiny_extractor(), create_images(6), create_images(9, seed=1))
    table = result.table()
    for expected in (
        "samples: 6",
        "real images: 9",
        "split: held out",
        "resize: none at all",
        "extractor: test_resnet",
    ):
        assert expected in table
    assert "extractor resize: 160x160" in table
    assert "warning: 6 samples and 9 real images are few (FID needs 10,000" in table
    assert all("(test_resnet weights" in score.metric.label for score in result.scores.values())
    assert all("test_resnet" in key for key in result.scalars())
    assert (len(result.scores["precision"].samples), len(result.scores["recall"].samples)) == (6, 9)


def test_the_recommended_sample_count_gives_no_warning(create_tiny_extractor, create_images, monkeypatch):
    monkeypatch.setitem(METRICS, "kid", replace(METRICS["kid"], recommended_sample_count=20))
    assert (
        score_against_real(create_tiny_extractor(), create_images(20), create_images(20, seed=1), ["kid"]).warnings
        == []
    )


def test_a_new_metric_needs_only_a_registry_entry(create_tiny_extractor, create_images, monkeypatch):
    max_error = PixelMetric(Metric("max_error", "Max error"), lambda x, y: (x - y).abs().amax((1, 2, 3)))
    real_count = FeatureMetric(Metric("real_count", "Real count"), lambda x, y, _: torch.full([len(x)], len(y)), 100)
    monkeypatch.setitem(METRICS, "max_error", max_error)
    monkeypatch.setitem(METRICS, "real_count", real_count)
    evaluation = Evaluation(["max_error", "real_count"], create_tiny_extractor())
    evaluation.add(range(4), torch.full((4, 3, 8, 8), 0.25), torch.zeros(4, 3, 8, 8))
    evaluation.add_real(range(5), create_images(5))
    result = get_result(evaluation)
    assert (result["max_error"], result["real_count"]) == (0.25, 5)
    assert "Real count needs 100" in result.warnings[0]


def test_a_collapsed_model_has_precision_and_no_recall(create_tiny_extractor, create_images):
    real = create_images(12)
    result = score_against_real(create_tiny_extractor(), real[:1] + 0.01 * create_images(5, seed=1), real)
    assert result["precision"] == 1
    assert result["recall"] < 0.2


def test_timm_features_follow_the_models_own_preprocessing(create_tiny_extractor, create_images):
    options, image = create_tiny_extractor(), to_image(create_images(1, size=(200, 200))[0])
    model = timm.create_model("test_resnet", checkpoint_path=options.extractor_weights).eval()
    config = model.pretrained_cfg
    resized = to_tensor(image.resize(config["input_size"][1:], Image.Resampling.BICUBIC))
    x = ((resized - torch.tensor(config["mean"])[:, None, None]) / torch.tensor(config["std"])[:, None, None])[None]
    features, logits = load_extractor(options, torch.device("cpu"))(to_tensor(image)[None])
    assert (logits - model(x)).norm() < 0.01 * logits.norm()
    assert (features - model.forward_features(x).mean((2, 3))).norm() < 0.01 * features.norm()


def test_real_features_are_cached_by_pixels_and_weights(
    create_tiny_extractor, create_images, extracted_batch_sizes, feature_cache
):
    options, outputs, real = create_tiny_extractor(), create_images(4), create_images(7, seed=1)
    first = score_against_real(options, outputs, real, ["fid"])
    assert score_against_real(options, outputs, real.clone(), ["fid"]) == first
    assert extracted_batch_sizes == [4, 7, 4]
    (file,) = feature_cache.iterdir()
    file.write_bytes(file.read_bytes()[:100])
    assert score_against_real(options, outputs, real, ["fid"]) == first
    score_against_real(create_tiny_extractor(seed=1), outputs, real, ["fid"])
    real[3, 0, 0, 0] = 0
    score_against_real(options, outputs, real, ["fid"])
    assert extracted_batch_sizes[3:] == [4, 7] * 3


def test_a_moved_source_hits_the_feature_cache(
    create_tiny_extractor, create_images, extracted_batch_sizes, tmp_path, capsys
):
    options, outputs, images = create_tiny_extractor(), create_images(5), list(map(to_image, create_images(6, seed=1)))
    (directory := tmp_path / "real").mkdir()
    for index, image in enumerate(images):
        image.save(directory / f"{index}.png")
    first = score_against_real(options, outputs, open_source(str(directory)), ["fid"])
    assert "real images" in capsys.readouterr().err
    moved = directory.rename(tmp_path / "moved")
    assert score_against_real(options, outputs, open_source(str(moved)), ["fid"]).scores == first.scores
    assert extracted_batch_sizes == [5, 4, 2, 5]
    assert score_against_real(options, outputs, torch.stack(list(map(to_tensor, images))))["fid"] == pytest.approx(
        first["fid"], 1e-4
    )
    images[0].save(moved / "5.png")
    assert score_against_real(options, outputs, open_source(str(moved)), ["fid"])["fid"] != first["fid"]


def test_an_unwritable_cache_is_ignored(create_tiny_extractor, create_images, tmp_path):
    (tmp_path / "cache").write_text("a file where the directory should be")
    assert score_against_real(create_tiny_extractor(), create_images(4), create_images(4, seed=1), ["fid"])["fid"] > 0


def test_evaluation_preserves_rng_state_and_ignores_autocast(create_tiny_extractor, create_images):
    def get_rng_states():
        return torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state()), random.getstate()

    options, outputs, real = create_tiny_extractor(), create_images(5), create_images(6, seed=1)
    before = get_rng_states()
    with torch.autocast("cpu"):
        autocast_result = score_against_real(options, outputs.clone().requires_grad_(), real)
    assert get_rng_states() == before
    assert autocast_result == score_against_real(options, outputs, real)


def test_batches_show_progress(capsys):
    assert list(Evaluation([]).batches(5, 2)) == [range(2), range(2, 4), range(4, 5)]
    assert "0/3" in capsys.readouterr().err


def test_custom_values_clusters_and_timing(create_images, monkeypatch):
    clock = iter([0, 9, 10, 11, 20, 22, 30, 30.1])  # a slow first batch, and a short last one
    monkeypatch.setattr(Evaluation, "_read_clock", lambda _: next(clock))
    evaluation, reused_buffer = (
        Evaluation([Metric("accuracy", "Accuracy", higher_is_better=True)]),
        torch.zeros(2).double(),
    )
    for batch in ([4, 5], [0, 1], [2, 3], [6]):
        with evaluation.timed():
            outputs = create_images(len(batch))
        losses = reused_buffer[: len(batch)].copy_(torch.tensor(batch))
        evaluation.add(batch, outputs, clusters={"content": [i // 4 for i in batch]}, style_loss=losses, accuracy=batch)
    result = get_result(evaluation)
    assert result.scores["style_loss"].samples == list(range(7))
    assert result.scores["style_loss"].interval == (1.5, 5)  # the means of the two clusters
    assert [(score.metric.label, score.metric.higher_is_better, score.value) for score in result.scores.values()] == [
        ("Accuracy", True, 3),
        ("Style loss", False, 3),
        ("Seconds per batch of 2", False, 2),
    ]
    assert "only 2 distinct content inputs" in result.warnings[0]


def test_identical_images_are_saved_as_strict_json(create_images, tmp_path):
    evaluation = Evaluation(["psnr", "mse"])
    evaluation.add([0, 1], create_images(2), create_images(2), clusters={"content": [0, 1]})
    result = get_result(evaluation, alpha=0.5)
    result.save(tmp_path / "result.json")
    json.loads((tmp_path / "result.json").read_text(), parse_constant=pytest.fail)
    assert Result.load(tmp_path / "result.json") == result
    assert result.scalars() == {"eval/mse": 0, "eval/psnr": 100}


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format_version": 2}'])
def test_loading_an_invalid_result_file_raises(tmp_path, text):
    (tmp_path / "result.json").write_text(text)
    with pytest.raises(UserError, match="cannot read"):
        Result.load(tmp_path / "result.json")


def test_invalid_metrics_and_samples_are_rejected(create_tiny_extractor, create_images):
    with pytest.raises(UserError, match="unknown metric 'sim'; choose from ssim, psnr"):
        Evaluation(["sim"])
    with pytest.raises(UserError, match="no samples"):
        get_result(Evaluation(["mse"]))
    with pytest.raises(UserError, match="no reference"):
        Evaluation(["mse"]).add([0], create_images(1))
    with pytest.raises(UserError, match="at least 11x11"):
        Evaluation(["ssim"]).add([0], *[create_images(1, size=(10, 40))] * 2)
    with pytest.raises(UserError, match="at least 4 of each, got 5 samples and 3 real images"):
        score_against_real(create_tiny_extractor(), create_images(5), create_images(3))
    with pytest.raises(UserError, match="1 of 5 outputs hold NaN"):
        score_against_real(
            create_tiny_extractor(), create_images(5).index_fill(0, torch.tensor(2), math.nan), create_images(5)
        )


def test_a_sample_is_never_counted_twice(create_images):
    evaluation = Evaluation([])
    evaluation.add([0, 1], create_images(2))
    evaluation.add([2, 1], create_images(2))
    with pytest.raises(ValueError, match="sample 1 was added twice"):
        get_result(evaluation)


def test_libraries_are_imported_only_when_a_metric_needs_them():
    script = (
        "import sys, freqkit.evaluation.options; assert 'torch' not in sys.modules;"
        "from freqkit.evaluation.evaluator import Evaluation; Evaluation(['psnr']);"
        "assert not {'timm', 'torchmetrics', 'torch_fidelity', 'matplotlib'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
