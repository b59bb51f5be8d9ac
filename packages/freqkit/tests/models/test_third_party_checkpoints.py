"""Reading pickled checkpoints."""

from pathlib import Path

import pytest
import torch

from freqkit.errors import UserError
from freqkit.models import read_third_party_checkpoint


@pytest.mark.parametrize("zipped", [True, False])
def test_loading_a_checkpoint_executes_no_code(tmp_path, zipped):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"a": Payload()}, tmp_path / "payload.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(UserError, match="plain tensors"):
        read_third_party_checkpoint(str(tmp_path / "payload.pth"))
    assert not (tmp_path / "ran").exists()
