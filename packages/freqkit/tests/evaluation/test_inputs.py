from freqkit.data.options import SourceOptions
from freqkit.evaluation.inputs import EvaluationInputs
from runs import create_image


def test_inputs_are_evenly_spaced_and_skip_broken_images(tmp_path, caplog):
    for index in range(19):
        create_image(8, 8, index).save(tmp_path / f"{index:02}.png")
    (tmp_path / "00.png").write_bytes(b"")
    assert EvaluationInputs.load(str(tmp_path), SourceOptions(), 4, 8).names == ["01.png", "04.png", "09.png", "14.png"]
    assert "00.png" in caplog.text and "no validation or test split" in caplog.text
    assert len(EvaluationInputs.load(str(tmp_path), SourceOptions(), 50, 8).images) == 18
