"""Two processes give the result of one. Run as a script, this file is one of the two."""

import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from freqkit.data.sources.registry import open_source
from freqkit.evaluation.evaluator import Evaluation
from freqkit.evaluation.metrics import distribution
from freqkit.evaluation.options import MetricOptions
from freqkit.evaluation.result import Result
from freqkit.images import to_image
from runs import run_in_two_processes

CASES = {"uneven": (11, 2), "one-idle": (5, 8)}  # samples, batch size


def run_evaluation(directory, weights, count, batch_size, delay_seconds=0):
    outputs, references = torch.load(directory / "images.pt")
    metrics = ["ssim", "psnr", "mse", "mae", "fid", "kid", "is", "precision", "recall"]
    evaluation = Evaluation(metrics, MetricOptions("timm:test_resnet", weights))
    evaluation.add_source(open_source(str(directory / "real")), 32)
    for batch in evaluation.batches(count, batch_size):
        time.sleep(delay_seconds)
        evaluation.add(
            batch, outputs[batch], references[batch], clusters={"style": [i % 3 for i in batch]}, sample_index=batch
        )
    return evaluation.result(split="test", resize="none")


def test_two_processes_give_the_result_of_one(tmp_path, create_tiny_extractor, create_images):
    weights = create_tiny_extractor().extractor_weights
    torch.save([create_images(11), create_images(11, seed=1)], tmp_path / "images.pt")
    (tmp_path / "real").mkdir()
    for index, image in enumerate(create_images(9, seed=2)):
        to_image(image).save(tmp_path / "real" / f"{index}.png")
    run_in_two_processes(__file__, tmp_path, weights)

    for case, sizes in CASES.items():
        expected = run_evaluation(tmp_path, weights, *sizes)
        first, second = (Result.load(tmp_path / f"{case}-{rank}.json") for rank in range(2))
        assert first == second
        assert first.indices == list(range(sizes[0]))
        assert (first.protocol, first.clusters) == (expected.protocol, expected.clusters)
        assert first.band_errors == pytest.approx(expected.band_errors)
        for name, score in expected.scores.items():
            assert first.scores[name].samples == pytest.approx(score.samples, rel=1e-4, abs=1e-6), name
            assert first.scores[name].interval == pytest.approx(score.interval, rel=1e-4, abs=1e-6), name


if __name__ == "__main__":
    from accelerate import PartialState

    state = PartialState(cpu=True)
    directory, weights = map(Path, sys.argv[1:])
    distribution.MAX_TILE_SIZE = 20  # so that both processes get tiles
    run_evaluation(directory, weights, *CASES["uneven"]).save(directory / f"uneven-{state.process_index}.json")
    # The idle process must outwait the time-out of the group that training uses.
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.5))
    run_evaluation(directory, weights, *CASES["one-idle"], delay_seconds=2).save(
        directory / f"one-idle-{state.process_index}.json"
    )
    dist.destroy_process_group()
