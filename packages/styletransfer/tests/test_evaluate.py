"""The `evaluate` and `compare` commands, and evaluation during training."""

import csv
import re
from pathlib import Path
from statistics import fmean

import pytest
import timm
import torch
from torchvision.models import vgg
from torchvision.transforms import Normalize

from freq_styletransfer import load
from freq_styletransfer.compare import format_interpolated_ssim
from freq_styletransfer.style_distance import StyleDistance
from freqkit.evaluation.result import Result
from freqkit.images import fit, read_image, to_tensor
from runs import assert_same_run, load_last_state, read_losses, write_mixed_modes


def test_evaluate_scores_every_held_out_pair(run_command, sources, capsys, monkeypatch, skimage_metrics):
    torch.manual_seed(0)
    vgg_layers = vgg.make_layers(vgg.cfgs["D"]).requires_grad_(False)  # VGG-16 without its classifier
    for layer in vgg_layers:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    monkeypatch.setattr(timm, "create_model", lambda name, **_: {"vgg16.tv_in1k": vgg_layers}[name])
    flags = ["--contents", 3, "--styles", 2, "--size", 32, "--precision", "fp32", "--device", "cpu", "--alpha", 0.9]
    run_command("evaluate", *sources, *flags, "--out", "scores.json")
    result = Result.load("scores.json")
    assert result.scores["style_distance"].metric.label == "Style distance (VGG-16)"
    assert "SSIM" in capsys.readouterr().out and "val" in result.protocol["split"]

    def read_held_out_images(source, names):
        return [to_tensor(fit(read_image(source / f"val/{name}.png"), 32)) for name in names]

    def iterate_moments(x):
        x = Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(x)
        for index, layer in enumerate(vgg_layers):
            x = layer(x)
            if index in (3, 8, 15, 22):  # relu1_2, relu2_2, relu3_3 and relu4_3
                yield torch.cat([x.mean((1, 2)), (x.var((1, 2), correction=0) + 1e-3).sqrt()])

    model, ssim, style_distance = load(device="cpu", precision="fp32"), [], []
    for content in read_held_out_images(sources[1], [0, 2, 4]):
        for style in read_held_out_images(sources[3], [0, 3]):
            output = model.stylize(content, style, 0.9)
            options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0, "data_range": 1}
            ssim.append(skimage_metrics.structural_similarity(output.numpy(), content.numpy(), **options))
            pairs = zip(iterate_moments(output), iterate_moments(style), strict=True)
            style_distance.append(
                fmean(float((actual - expected).norm() / expected.norm()) ** 2 for actual, expected in pairs)
            )
    assert result.scores["ssim"].samples == pytest.approx(ssim, abs=1e-3)
    assert result.scores["style_distance"].samples == pytest.approx(style_distance, rel=1e-3)


def test_tiny_style_encoder_neither_reads_nor_changes_the_random_state():
    image, moments = torch.rand(3, 16, 16), []
    for seed in (1, 2):
        state = torch.manual_seed(seed).get_state()
        moments.append(StyleDistance("tiny", torch.device("cpu")).compute_moments(image))
        assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(*moments, atol=0, rtol=0)


def test_evaluate_rejects_existing_output_and_unknown_metric(run_expecting_error, sources):
    Path("notes.json").write_text("{}")
    assert "overwritten" in run_expecting_error("evaluate", *sources, "--out", "notes.json")
    assert "unknown metric" in run_expecting_error("evaluate", *sources, "--metrics", "unknown")


def test_evaluation_during_training_leaves_weights_unchanged(run_command, sources):
    train_arguments = ["train", "--preset", "smoke", *sources, "--steps", 4]
    run_command(*train_arguments, "--out", "evaluated", "--evaluate_every", 2)
    run_command(*train_arguments, "--out", "plain")
    torch.testing.assert_close(load_last_state(Path("evaluated")), load_last_state(Path("plain")), atol=0, rtol=0)
    assert [
        row["step"] for row in read_losses(Path("evaluated")) if {"eval/ssim", "eval/style_distance-tiny"} < row.keys()
    ] == [
        2,
        4,
    ]


def test_evaluation_during_training_shows_progress_and_can_be_disabled(run_command, sources, capsys):
    train_arguments = ["train", "--preset", "smoke", *sources, "--steps", 1, "--evaluation.batch_size", 2]
    for interval in (1, 0):
        run_command(*train_arguments, "--out", f"every{interval}", "--evaluate_every", interval)
        assert bool(re.search(r"0/3 .* batches", capsys.readouterr().err)) == bool(interval)
        assert any("eval/ssim" in row for row in read_losses(Path(f"every{interval}"))) == bool(interval)


def test_grayscale_and_rgba_data_match_rgb_equivalents(run_command):
    for name in write_mixed_modes(Path()):
        flags = ["--content", name, "--style", name]
        run_command("train", "--preset", "smoke", *flags, "--out", f"{name}-run", "--steps", 2)
        run_command(
            "evaluate",
            *flags,
            "--contents",
            3,
            "--styles",
            3,
            "--size",
            32,
            "--style_encoder",
            "tiny",
            "--out",
            f"{name}.json",
        )
    assert_same_run(Path("mixed-run"), Path("plain-run"))
    assert Result.load("mixed.json").scores["ssim"] == Result.load("plain.json").scores["ssim"]
    flags = ["--preset", "smoke", "--content", "mixed", "--style", "mixed", "--steps", 1]
    run_command("compare", *flags, "--out", "report", "--variants", "none")
    assert Path("report/report.html").exists()


def test_compare_as_a_job_array_and_on_finished_runs(run_command, run_expecting_error, sources):
    settings = ["--preset", "smoke", *sources, "--steps", 2, "--alphas", 0.5, 1, "--contents", 2]
    compare_arguments = ["compare", *settings, "--out", "all", "--variants", "none", "wdig:50", "--seeds", 0, 1]
    run_command(*compare_arguments, "--only", 3)
    assert [path.name for path in Path("all").iterdir()] == ["wdig-50-seed1"]
    with pytest.raises(SystemExit):
        run_command(*compare_arguments, "--report_only")
    run_command(*compare_arguments)

    baseline, wdig, other_seed = (
        read_losses(Path("all", name))[0] for name in ("none-seed1", "wdig-50-seed1", "none-seed0")
    )
    assert wdig["style"] == pytest.approx(baseline["style"], rel=1e-3) and other_seed["style"] != baseline["style"]
    assert wdig["total_loss"] == pytest.approx(baseline["total_loss"] + 50 * wdig["frequency"], rel=1e-3)
    assert {row[0] for row in csv.reader(Path("all/table.csv").read_text().splitlines()[1:])} == {"none", "wdig:50"}
    assert "equal style distance" in Path("all/report.html").read_text(encoding="utf-8")

    run_command("compare", *settings, "--out", "two", "--runs", "all/none-seed0", "all/wdig-50-seed0/model")
    assert "all/none-seed0" in Path("two/report.html").read_text(encoding="utf-8")
    assert "unknown variant 'wdgi'" in run_expecting_error("compare", *settings, "--out", "x", "--variants", "wdgi")
    with pytest.raises(SystemExit):
        run_command(*compare_arguments, "--report_only", "--style_weight", 3)
    assert "from 0 to 3" in run_expecting_error(*compare_arguments, "--only", 4)


def test_curve_is_not_extrapolated():
    points = [(1.0, 0.2, "1"), (3.0, 0.4, "0.5")]
    assert format_interpolated_ssim(2, points) == "0.300" and "ends" in format_interpolated_ssim(4, points)
