"""What this machine offers: its cores, and a folder to keep results in."""

import os
from pathlib import Path


def cores() -> int:
    """Return how many cores this process may use."""
    return os.process_cpu_count() or 1


def keras_home() -> Path:
    return Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
