import pytest
import torch


@pytest.fixture(autouse=True)
def isolate_caches(feature_cache):
    pass


@pytest.fixture(scope="session")
def create_images():
    """Return a function that creates smooth random images in [0, 1]."""

    def create(count, seed=0, size=(32, 32)):
        coarse = torch.rand(count, 3, 5, 5, generator=torch.Generator().manual_seed(seed))
        return torch.nn.functional.interpolate(coarse, size, mode="bilinear")

    return create
