"""Extracts the model of one training step from a run's checkpoint."""

import json
import re
import shutil
import weakref
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from tempfile import mkdtemp

from freqkit.errors import UserError
from freqkit.models.directory_layout import CARD_FILE_NAME, CONFIG_FILE_NAME, WEIGHTS_FILE_NAME
from freqkit.models.weights import read_tensors, write_tensors

MAX_EXTRACTED_MODELS = 16


class _ExtractedModel:
    """A temporary model directory, deleted with this object or at exit."""

    def __init__(self, checkpoint: Path, model_directory: Path) -> None:
        tensors, metadata = read_tensors(checkpoint, lambda key: not key.startswith("optimizer/"))
        if "position" not in metadata:
            raise UserError(f"{checkpoint} is not a checkpoint of the run {model_directory.parent}")
        keys = _match_keys(read_tensors(model_directory / WEIGHTS_FILE_NAME)[0].keys(), tensors.keys(), checkpoint)
        root = mkdtemp(prefix="freqkit-")
        weakref.finalize(self, shutil.rmtree, root, ignore_errors=True)
        self.path = Path(root, f"step-{(step := json.loads(metadata['position'])['step'])}")
        write_tensors(self.path / WEIGHTS_FILE_NAME, {model_key: tensors[key] for model_key, key in keys.items()})
        shutil.copyfile(model_directory / CONFIG_FILE_NAME, self.path / CONFIG_FILE_NAME)
        if (model_directory / CARD_FILE_NAME).exists():
            card = (model_directory / CARD_FILE_NAME).read_bytes()
            (self.path / CARD_FILE_NAME).write_bytes(
                re.sub(rb"(?<=\nTrained for )[\d,]+", f"{step:,}".encode(), card, count=1)
            )


def extract_model(checkpoint: Path, model_directory: Path) -> Path:
    """Return a temporary model directory with the weights in `checkpoint` and the config of the run's model."""
    status = checkpoint.stat()
    return _extract_model(checkpoint, model_directory, (status.st_ino, status.st_mtime_ns, status.st_size)).path


@lru_cache(MAX_EXTRACTED_MODELS)
def _extract_model(checkpoint: Path, model_directory: Path, file_version: tuple[int, ...]) -> _ExtractedModel:
    return _ExtractedModel(checkpoint, model_directory)


def _match_keys(model_keys: Collection[str], checkpoint_keys: Collection[str], checkpoint: Path) -> dict[str, str]:
    """Map each key of the model to the checkpoint's. A tensor that is also a network's is stored only as that."""
    matches = {key: f"model/{key}" for key in model_keys if f"model/{key}" in checkpoint_keys}
    shared_keys, networks = set(model_keys) - matches.keys(), defaultdict(list)
    for key in checkpoint_keys:
        if network_key := re.fullmatch(r"network/(.+)/([^/]+)", key):
            networks[network_key[1]].append(network_key[2])
    # A network can be any submodule that has all of its keys. A matching name ranks first, and then more keys.
    candidates = defaultdict(list)
    for name, keys in networks.items():
        for prefix in {key.removesuffix(keys[0]) for key in shared_keys if f".{key}".endswith(f".{keys[0]}")}:
            if shared_keys.issuperset(prefix + key for key in keys):
                for key in keys:
                    rank = (f".{prefix}".endswith(f".{name}."), len(keys))
                    candidates[prefix + key].append((rank, f"network/{name}/{key}"))
    for key in sorted(shared_keys):
        ranked = sorted(candidates[key], reverse=True)
        if not ranked or (len(ranked) > 1 and ranked[0][0] == ranked[1][0]):
            raise UserError(f"{checkpoint} has no unique match for the model's tensor {key}")
        matches[key] = ranked[0][1]
    return matches
