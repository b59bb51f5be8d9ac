"""One task's model directories in another's commands. The import linter keeps the packages apart."""

import json

import freq_inversion.cli
import freqencoder.cli
from runs import write_images


def test_a_generator_that_freqencoder_trained_inverts_an_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_images(tmp_path / "data")
    freqencoder.cli.main(["train", "--preset", "smoke", "--data", data, "--out", "run"])
    errors = []
    for steps in ("0", "50"):
        freq_inversion.cli.main(
            ["invert", f"{data}/0.png", "--preset", "smoke", "--generator", "run", "--steps", steps, "--out", steps]
        )
        errors.append(json.loads((tmp_path / steps / "0.json").read_text())["mse"])
    assert errors[1] < errors[0] / 2
