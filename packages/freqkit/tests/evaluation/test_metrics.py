"""Each metric against an independent computation."""

from inspect import getfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from scipy import linalg, special, stats
from scipy.spatial.distance import cdist
from torchmetrics.functional.image import lpips as torchmetrics_lpips

from freqkit.evaluation.evaluator import Evaluation
from freqkit.evaluation.metrics import distribution
from freqkit.evaluation.metrics.band_errors import compute_band_errors
from freqkit.evaluation.metrics.pixel import compute_mse
from freqkit.evaluation.options import MetricOptions
from freqkit.evaluation.sharding import SampleSharder


def create_features(count, width=12, seed=0, shift=0.0):
    mixing = np.random.default_rng(99).normal(size=(width, width)) / width**0.5
    return (np.random.default_rng(seed).normal(shift, 1 + shift, (count, width)) @ mixing).astype("float32")


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(distribution, "MAX_TILE_SIZE", 1000)


@pytest.mark.parametrize("size", [(11, 11), (32, 32), (45, 23)])
def test_paired_metrics_agree_with_scikit_image(create_images, size, skimage_metrics):
    references = create_images(3, size=size)
    outputs = 0.8 * references + 0.2 * torch.rand(references.shape, generator=torch.Generator().manual_seed(1))
    evaluation = Evaluation(["ssim", "psnr", "mse", "mae"])
    evaluation.add(range(3), outputs, references)
    scores = evaluation.result(split="test", resize="none").scores
    for index, (x, y) in enumerate(zip(outputs.double().numpy(), references.double().numpy(), strict=True)):
        expected = {
            "ssim": skimage_metrics.structural_similarity(
                x, y, channel_axis=0, data_range=1, gaussian_weights=True, use_sample_covariance=False
            ),
            "psnr": skimage_metrics.peak_signal_noise_ratio(y, x, data_range=1),
            "mse": skimage_metrics.mean_squared_error(x, y),
            "mae": np.abs(x - y).mean(),
        }
        assert {name: score.samples[index] for name, score in scores.items()} == pytest.approx(expected, rel=5e-5)


@pytest.mark.parametrize(("name", "taps"), [("alex", (1, 4, 7, 9, 11)), ("vgg", (3, 8, 15, 22, 29))])
def test_lpips_agrees_with_its_formula(tmp_path, monkeypatch, create_images, name, taps):
    torch.manual_seed(0)
    with torch.device("meta"):
        model = torchvision.models.get_model({"alex": "alexnet", "vgg": "vgg16"}[name])
    layers = model.features.to_empty(device="cpu").requires_grad_(False)
    for parameter in layers.parameters():
        parameter.normal_(0, (2 / parameter[0].numel()) ** 0.5 if parameter.ndim > 1 else 0.01)
    torch.save(layers.state_dict(prefix="features."), tmp_path / "weights.pth")
    # This file is part of an installed library, and is as trusted as its code.
    linear_file = Path(getfile(torchmetrics_lpips)).parent / "lpips_models" / f"{name}.pth"
    linear = torch.load(linear_file, map_location="cpu", weights_only=False)

    outputs, references = create_images(2, 1, (40, 33)), create_images(2, 2, (40, 33))
    evaluation = Evaluation(["lpips"], MetricOptions(lpips=name, lpips_weights=tmp_path / "weights.pth"))
    evaluation.add([0, 1], outputs, references)
    score = evaluation.result(split="test", resize="none").scores["lpips"]

    imagenet = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    expected = 0
    for index, tap in enumerate(taps):
        x, y = (torch.nn.functional.normalize(layers[: tap + 1](imagenet(z))) for z in (outputs, references))
        expected += (linear[f"lin{index}.model.1.weight"] * (x - y) ** 2).sum(1).mean((1, 2))
    assert score.samples == pytest.approx(expected.tolist(), rel=1e-4)
    assert score.metric.label.startswith(f"LPIPS ({name} weights ")


def test_fid_agrees_with_scipy():
    x, y = create_features(5000, shift=0.3), create_features(300, seed=1)
    a, b = np.cov(x.T), np.cov(y.T)
    expected = np.sum((x.mean(0, float) - y.mean(0, float)) ** 2) + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)
    assert distribution.compute_fid(torch.tensor(x), torch.tensor(y)).mean() == pytest.approx(expected, rel=1e-9)


def test_fid_with_fewer_samples_than_features():
    x, y = (z.astype(float) for z in (create_features(7, 64, shift=0.3), create_features(10, 64, seed=1)))
    a, b = ((z - z.mean(0)) / (len(z) - 1) ** 0.5 for z in (x, y))
    expected = np.sum((x.mean(0) - y.mean(0)) ** 2) + np.sum(a**2) + np.sum(b**2) - 2 * linalg.svdvals(a @ b.T).sum()
    assert distribution.compute_fid(torch.tensor(x), torch.tensor(y)).mean() == pytest.approx(expected, rel=1e-7)
    assert distribution.compute_fid(torch.tensor(x), torch.tensor(x)).mean() == pytest.approx(0, abs=1e-7)
    collapsed = torch.tensor(x[:1]).repeat(7, 1)
    assert distribution.compute_fid(collapsed, torch.tensor(y)).mean() == pytest.approx(
        np.sum((x[0] - y.mean(0)) ** 2) + np.sum(b**2)
    )


def test_kid_agrees_with_brute_force(small_tiles):
    x, y = create_features(41, shift=0.3), create_features(67, seed=1)

    def compute_mean_kernel(a, b):
        pairs = ((p, q) for i, p in enumerate(a) for j, q in enumerate(b) if a is not b or i != j)
        return np.mean([(float(p @ q) / 12 + 1) ** 3 for p, q in pairs])

    expected = compute_mean_kernel(x, x) + compute_mean_kernel(y, y) - 2 * compute_mean_kernel(x, y)
    assert distribution.compute_kid(torch.tensor(x), torch.tensor(y), SampleSharder()).mean() == pytest.approx(
        expected, rel=1e-5
    )


def test_inception_score_agrees_with_scipy():
    logits = 2 * create_features(150)
    p = special.softmax(logits.astype(float), axis=1)
    expected = np.exp(stats.entropy(p, p.mean(0), axis=1).mean())
    assert distribution.compute_inception_score(torch.tensor(logits)).mean() == pytest.approx(expected, rel=1e-9)


def test_precision_and_recall_agree_with_brute_force(small_tiles):
    x, y = create_features(83, shift=0.3), create_features(120, seed=1)
    for compute, points, manifold in ((distribution.compute_precision, x, y), (distribution.compute_recall, y, x)):
        radii = np.sort(cdist(manifold, manifold), axis=1)[:, 3]
        expected = (cdist(points, manifold) <= radii).any(1)
        assert 0 < expected.mean() < 1
        assert compute(torch.tensor(x), torch.tensor(y), SampleSharder()).tolist() == list(expected)


@pytest.mark.parametrize("name", ["fid", "kid", "is"])
def test_per_sample_values_predict_the_spread_of_the_score(name):
    real = torch.tensor(create_features(500, seed=1000))
    function = {
        "fid": lambda x: distribution.compute_fid(x, real),
        "kid": lambda x: distribution.compute_kid(x, real, SampleSharder()),
        "is": distribution.compute_inception_score,
    }[name]
    runs = torch.stack([function(torch.tensor(create_features(190, seed=seed, shift=0.3))) for seed in range(150)])
    assert runs.std(1).mean() / 190**0.5 == pytest.approx(runs.mean(1).std().item(), rel=0.2)


@pytest.mark.parametrize(("period", "band"), [(256, 0), (128, 1), (32, 3), (25.6, 3), (8, 5), (2, 6)])
def test_a_wave_falls_in_its_band(period, band):
    wave = torch.cos(2 * torch.pi * torch.arange(256) / period).expand(1, 3, 20, 256)
    for error in (wave, wave.transpose(2, 3)):
        expected = [error.square().mean().item() * (index == band) for index in range(7)]
        assert compute_band_errors(error, torch.zeros_like(error))[0].tolist() == pytest.approx(expected, abs=1e-5)


def test_bands_add_up_to_the_mse():
    x, y = torch.rand(2, 4, 3, 37, 50, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(compute_band_errors(x, y).sum(1), compute_mse(x, y))
