"""Fixtures for the model tests."""

import pytest

from toy_gan import Generator, GeneratorConfig


@pytest.fixture
def model():
    model = Generator(GeneratorConfig(dropout=0.3))
    model.card = "# Made for a test, with é\n"
    return model
