"""The conversion from a user's path argument to a `Path`."""

import os
from pathlib import Path


def expand_path(path: str | Path) -> Path:
    """Return `path` with a leading `~` or `~USER` replaced by that home directory.

    As in a shell, a name such as `~draft.png`, whose user does not exist, is unchanged. `Path.expanduser` raises.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111
