"""Extraction of one group of settings from a config that inherits several."""

from dataclasses import fields
from typing import Any


def extract_fields(config: object, base_class: type[Any]) -> dict[str, Any]:
    """Return the values that `config` has for the fields of the dataclass `base_class`, by name."""
    return {field.name: getattr(config, field.name) for field in fields(base_class)}
