"""Results, on standard output."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich.cells import cell_len

from keras_rcnn_tx.console import printable


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False, indent=2))


@contextlib.contextmanager
def json_list() -> Iterator[Callable[[Any], None]]:
    """Yield a function that prints one more item of a JSON list. A list that is cut off stays open."""
    separator = "["

    def show(item: Any) -> None:
        nonlocal separator
        print(separator, json.dumps(item, ensure_ascii=False), sep="\n", end="", flush=True)
        separator = ","

    yield show
    print("[]" if separator == "[" else "\n]")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print names flush left and numbers flush right."""
    cells = [
        [f"{c:.3f}" if isinstance(c, float) else printable(c) for c in row]
        for row in (header, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for name, *numbers in cells:
        padded = (number.rjust(width) for number, width in zip(numbers, widths[1:], strict=True))
        print(name + " " * (widths[0] - cell_len(name)), *padded, sep="  ")
