"""Progress for people, on standard error."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


class _Log:
    """Standard error, whose reader may go away: a closed pipe or terminal must not end a run."""

    def write(self, text: str) -> None:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except OSError:
            # Warnings, and Python's last flush, would fail in the same way.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


# Class names and file names are text, never markup.
console = Console(
    file=cast(Any, _Log()), markup=False, highlight=False, emoji=False, soft_wrap=True
)


def printable(text: object) -> str:
    """Return `text` with its control characters spelled out, so that a terminal does not obey them."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], str(text))


def say(text: object) -> None:
    console.print(printable(text))


def say_problems(problems: Sequence[str], limit: int = 5) -> None:
    for problem in problems[:limit]:
        say(f"note: {problem}")
    if len(problems) > limit:
        say(
            f"note: {len(problems) - limit} more; `keras-rcnn-tx inspect` and the data's `problems` "
            "list them all."
        )


def say_settings(settings: Mapping[str, Any]) -> None:
    width = max(map(len, settings))
    for name, value in settings.items():
        say(f"{name:<{width}}  {value}")


def progress_bar() -> Progress:
    """Return a bar that shows on a terminal alone, and leaves no trace."""
    return Progress(
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    )


def tracked(items: Iterable[Any], total: int | None, description: str) -> Iterator[Any]:
    with progress_bar() as bar:
        yield from bar.track(items, total, description=description)
