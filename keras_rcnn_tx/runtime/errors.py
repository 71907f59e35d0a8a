"""The error that stands for a user's mistake."""

import importlib
from collections.abc import Sequence
from typing import Any


class InputError(ValueError):
    """A file or a setting cannot be used. The message says which, why, and what to do."""


def listing(items: Sequence[object], limit: int = 10) -> str:
    """Join `items` for a message, counting those past `limit`."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import a module that one of this package's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'{purpose} needs {module} ({error}). In the project\'s folder, run: pip install ".[{extra}]"'
        ) from error
