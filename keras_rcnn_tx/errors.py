"""The error that stands for a user's mistake."""

from collections.abc import Sequence


class InputError(ValueError):
    """A file or a setting cannot be used. The message says which, why, and what to do."""


def listing(items: Sequence[object], limit: int = 10) -> str:
    """Join `items` for a message, counting those past `limit`."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
