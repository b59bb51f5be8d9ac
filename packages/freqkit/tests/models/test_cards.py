"""Saving a model updates a generated card, and keeps an edited one."""

from pathlib import Path

import pytest
import torch

from freqkit.models.cards import read_card
from freqkit.models.serialization import write_model_files


def save_model(directory, card):
    write_model_files(directory, {"format_version": 1, "architecture": "Test"}, {"x": torch.ones(1)}, card)


@pytest.mark.parametrize("edit", [lambda text: "My card\n", lambda text: "My notes\n" + text], ids=["new", "extended"])
def test_an_edited_card_is_kept(tmp_path, caplog, edit):
    for card in ("step 1\n", "step 2\n"):
        save_model(tmp_path, card)
        assert read_card(tmp_path) == card
    card_path = tmp_path / "README.md"
    card_path.write_text(edited_text := edit(card_path.read_text()))
    for card in ("step 3\n", "step 4\n"):
        save_model(tmp_path, card)
    assert card_path.read_text() == edited_text and "README.md was edited" in caplog.text
    save_model(tmp_path, extended_card := read_card(tmp_path) + "More\n")
    assert read_card(tmp_path) == extended_card


def test_an_unmarked_card_of_the_first_release_is_updated(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path(tmp_path, "config.json").write_text('{"format_version": 1, "architecture": "Test"}')
    Path(tmp_path, "README.md").write_text("step 1\n")
    save_model("~", "step 2\n")
    assert read_card(tmp_path) == "step 2\n"
