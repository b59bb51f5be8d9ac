import pytest

from freqkit.filesystem import OutputGuard


@pytest.fixture
def reserve_path():
    """Return a function that creates an `OutputGuard` with `options`, and reserves `path` in it."""

    def create_guard(path, **options):
        guard = OutputGuard("task command", **options)
        guard.reserve_paths({path: {}})
        return guard

    return create_guard
