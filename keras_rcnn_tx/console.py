"""Progress for people, on standard error."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

# Class names and file names are text, never markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: object) -> str:
    """Return `text` with its control characters spelled out, so that a terminal does not obey them."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], str(text))


def say(text: object) -> None:
    console.print(printable(text))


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
        disable=not console.is_terminal,
    )


def tracked(items: Iterable[Any], total: int | None, description: str) -> Iterator[Any]:
    with progress_bar() as bar:
        yield from bar.track(items, total, description=description)
