"""Data sets on the Hugging Face Hub."""

from dataclasses import replace
from pathlib import Path

import datasets
from datasets.naming import camelcase_to_snakecase
from huggingface_hub import HfApi

from freqkit.data.catalog import CatalogEntry
from freqkit.data.options import Request
from freqkit.data.source_types import Source
from freqkit.data.splits import Role, choose_split
from freqkit.data.tables.table_source import create_table_source
from freqkit.errors import UserError, get_first_line

HUB_TIMEOUT_SECONDS = 30


def open_hub(name: str, entry: CatalogEntry, request: Request) -> Source:
    """Open the requested split of the data set `entry.hub_id`, as a source called `name`."""
    request = entry.apply_defaults(request)
    try:
        _require_reachable(entry.hub_id)
        splits = datasets.load_dataset(entry.hub_id, request.config, streaming=request.streaming)
    except Exception as error:
        raise UserError(
            f"no such path, and {entry.hub_id} cannot be loaded from the Hub: {get_first_line(error)}"
        ) from error
    split = choose_split(list(map(str, splits)), request)
    dataset = splits[split]
    row_count = getattr((dataset.info.splits or {}).get(split), "num_examples", 0) or None
    held_out = request.held_out if entry.needs_held_out_subset and len(splits) == 1 and request.split is None else None
    if held_out is not None:
        split = f"{split}, {'the' if held_out else 'without the'} held-out part"
    source = create_table_source(
        name, "Hub" if name == entry.hub_id else f"Hub {entry.hub_id}", split, dataset, row_count, request, held_out
    )
    return source if held_out is None else replace(source, implied_role=Role.VALIDATION if held_out else Role.TRAIN)


def _require_reachable(dataset_id: str) -> None:
    """Raise at once if there is no local copy and the Hub does not answer; `datasets` would retry for half a minute."""
    owner, _, name = dataset_id.partition("/")
    cache_directory = Path(datasets.config.HF_DATASETS_CACHE, f"{owner}___{camelcase_to_snakecase(name)}")
    if not cache_directory.is_dir() and not Path(dataset_id).is_dir():
        HfApi(datasets.config.HF_ENDPOINT).dataset_info(dataset_id, timeout=HUB_TIMEOUT_SECONDS, expand=["sha"])
