"""Sources of uniform images whose colour encodes an id, so that a test can identify each image that it reads."""

import io
import socket

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from freqkit.data.loader import Feed, batches


class SourceFactory:
    @staticmethod
    def encode_image(image_id, size=(8, 8), format="PNG"):
        file = io.BytesIO()
        Image.new("RGB", size, (image_id % 256, image_id // 256, 0)).save(file, format)
        return file.getvalue() + bytes(image_id % 50)  # files differ in size, as real ones do

    @classmethod
    def write_directory(cls, root, names):
        for image_id, name in enumerate(names):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(cls.encode_image(image_id))
        return root

    @classmethod
    def write_parquet(cls, path, image_ids, column="image", group=10, features=None, **columns):
        cells = [
            {"bytes": b"broken" if image_id is None else cls.encode_image(image_id), "path": None}
            for image_id in image_ids
        ]
        data = datasets.Dataset.from_dict({column: cells, **columns})
        data = data.cast(datasets.Features({**data.features, column: datasets.Image(), **(features or {})}))
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(data.data.table, path, row_group_size=group)
        return path


class SourceReader:
    @staticmethod
    def read_ids(source, *arguments, **options):
        pixels = (image.getpixel((0, 0)) for _, _, image in source.images(*arguments, **options))
        return [red + 256 * green for red, green, _ in pixels]

    @staticmethod
    def read_batches(feed, step_count, **options):
        """Return the images and the labels of `step_count` steps, with the shape (step, batch position, ...)."""
        options = {"name": "data", "seed": 0, "batch_size": 4, "start": 0, "workers": 0} | options
        loader = batches(feed, device=torch.device("cpu"), **{"places": range(options["batch_size"])} | options)
        try:
            return tuple(map(torch.stack, zip(*(next(loader) for _ in range(step_count)), strict=True)))
        finally:
            loader.close()

    @classmethod
    def read_training_ids(cls, source, step_count, **options):
        """Return the ids of the images in `step_count` steps."""
        pixels = (cls.read_batches(Feed(source, 8), step_count, **options)[0][..., 0, 0] * 255).round().long().numpy()
        return np.ravel(pixels[..., 0] + 256 * pixels[..., 1]).tolist()


@pytest.fixture
def factory():
    return SourceFactory


@pytest.fixture
def reader():
    return SourceReader


@pytest.fixture(autouse=True)
def disable_network(tmp_path_factory, monkeypatch):
    """Fail on any host lookup, and use a temporary `datasets` cache."""

    def fail_lookup(host, *arguments, **options):
        pytest.fail(f"tried to reach {host}")

    monkeypatch.setattr(socket, "getaddrinfo", fail_lookup)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))
