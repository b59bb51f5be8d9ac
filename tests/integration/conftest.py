import os

import pytest

from task_table import SmokeRuns


@pytest.fixture(scope="session")
def smoke_runs(request, tmp_path_factory, load_parity_case):
    """Lazily trained smoke runs of the five tasks. The workers of pytest-xdist share them."""
    base_directory = tmp_path_factory.getbasetemp()
    root = (base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory) / "smoke-runs"
    root.mkdir(exist_ok=True)
    return SmokeRuns(root, lambda: request.getfixturevalue("extractor_flags"), load_parity_case)


@pytest.fixture
def run_expecting_error(capsys):
    """Call a function that runs a command, require exit status 1 and one error line, and return that line."""

    def get_error_line(function, *arguments, **keywords):
        capsys.readouterr()
        with pytest.raises(SystemExit, match="1"):
            function(*arguments, **keywords)
        (error_line,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error:")]
        return error_line

    return get_error_line
