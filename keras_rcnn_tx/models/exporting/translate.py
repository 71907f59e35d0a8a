"""Translate with the exported model beside this file.

    python THIS_FILE < SOURCES > TRANSLATIONS

In Python, `load()(lines)` gives their translations. It needs Python 3.14, TensorFlow and SentencePiece.
"""

import functools
import itertools
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.data.text import ArrivingLines
from keras_rcnn_tx.data.translating import Lines
from keras_rcnn_tx.errors import InputError

# An export fills these in.
SETTINGS: dict[str, Any] = {}
TOKENIZER: Any = None


def load(batch_size: int = 32) -> Callable[[Iterable[str]], list[str]]:
    stream = load_stream(batch_size)
    return lambda lines: list(stream(lines))


def load_stream(batch_size: int = 32) -> Callable[[Iterable[str]], Iterator[str]]:
    folder = Path(__file__).parent
    saved = __import__("tensorflow").saved_model.load(str(folder))
    tokenizer = TOKENIZER(**json.loads((folder / "tokenizer.json").read_bytes()))

    def search(sources: list[list[int]]) -> list[Any]:
        order, found = sorted(range(len(sources)), key=lambda i: len(sources[i])), {}
        for rows in itertools.batched(order, batch_size, strict=False):
            batch = np.full((len(rows), len(sources[rows[-1]])), tokenizer.pad_id, "int32")
            for row, index in zip(batch, rows, strict=True):
                row[: len(sources[index])] = sources[index]
            outputs = saved.serve(batch)
            for index, ids, score in zip(
                rows, outputs["ids"].numpy(), outputs["scores"], strict=True
            ):
                found[index] = [(ids[ids != tokenizer.pad_id], float(score))]
        return [found[index] for index in range(len(sources))]

    def translate(lines: Iterable[str]) -> Iterator[str]:
        if isinstance(lines, str):
            raise InputError("Pass a list of lines, not one string.")
        say = functools.partial(print, file=sys.stderr)
        return (best[0].text for best in Lines(tokenizer, **SETTINGS).translate(lines, search, say))

    return translate


def main() -> None:
    try:
        for line in load_stream()(ArrivingLines(sys.stdin.buffer, "standard input")):
            sys.stdout.buffer.write(f"{line}\n".encode())
            sys.stdout.buffer.flush()
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
