"""Runs from a checkout, whether or not its packages are installed, and shares helpers with the tests."""

import sys
import time
from pathlib import Path

START_TIME = time.monotonic()  # Before torch is imported, which a command's timeout includes.
REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
SOURCE_DIRECTORIES = sorted(REPOSITORY_ROOT.glob("packages/*/src"))

sys.path[:0] = map(str, SOURCE_DIRECTORIES)
sys.path.append(str(REPOSITORY_ROOT / "tests" / "support"))
