"""The base class of models, model directories, and third-party checkpoints."""

from typing import TYPE_CHECKING

from freqkit.lazy import export_lazily

if TYPE_CHECKING:
    from freqkit.models.base import Model
    from freqkit.models.cards import complete_card, create_conversion_card, get_card_description
    from freqkit.models.directory_layout import CARD_FILE_NAME, CONFIG_FILE_NAME, WEIGHTS_FILE_NAME
    from freqkit.models.export import ExportGraph, GraphInput, export_to_onnx
    from freqkit.models.file_diagnosis import identify_family
    from freqkit.models.hub import HubOptions, download_from_hub
    from freqkit.models.lookup import find_model, is_hub_id, read_architecture
    from freqkit.models.model_cache import ModelCache
    from freqkit.models.preprocessing import accept_paths_and_lists
    from freqkit.models.serialization import read_loss_networks
    from freqkit.models.third_party_checkpoints import (
        fetch_checkpoint,
        read_third_party_checkpoint,
        wrap_checkpoint_errors,
    )
    from freqkit.models.unpickling import load_restricted
    from freqkit.models.url_downloads import download_from_url
    from freqkit.models.weights import copy_state_strictly, read_tensors, write_tensors

export_lazily(__name__)
