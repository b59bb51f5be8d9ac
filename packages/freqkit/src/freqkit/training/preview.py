"""Sample grids, and the evaluation mode in which they are rendered."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from PIL.Image import Image
from torch import Tensor, nn

from freqkit.images import create_grid, to_images
from freqkit.models import Model
from freqkit.training.batch_iterator import load_fixed_images
from freqkit.training.draws import generate_draws
from freqkit.training.task import Batch, Task


@contextmanager
def use_eval_mode(model: nn.Module) -> Iterator[None]:
    """Enter evaluation mode and `no_grad`, so that no running statistic changes. Restore each module's mode after."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def load_preview_inputs(task: Task, device: torch.device) -> dict[str, Tensor]:
    """Return the batch that every preview of `task` is rendered from."""
    inputs = generate_draws(task.preview.draws, task.preview.columns, device, "preview")
    for name, feed in task.feeds.items():
        inputs[name], inputs[f"{name}_labels"] = (
            x.to(device) for x in load_fixed_images(feed, task.preview.columns, name)
        )
    return inputs


def render_preview_grid(task: Task, model: Model, inputs: Batch, chunk_size: int) -> Image:
    """Render the grid `chunk_size` columns at a time, so that it needs no more memory than a training step."""
    chunks = []
    with use_eval_mode(model):
        for start in range(0, task.preview.columns, chunk_size):
            rows = task.preview.render(model, {name: x[start : start + chunk_size] for name, x in inputs.items()})
            chunks.append(torch.stack([row.float().cpu().nan_to_num() for row in rows]))
    return create_grid([to_images(row) for row in torch.cat(chunks, dim=1)])
