"""Lines of text from files and streams."""

import gzip
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from keras_rcnn_tx.errors import InputError

MAX_LINE_BYTES = 1 << 20


def stream_lines(stream: IO[bytes] | gzip.GzipFile, name: object) -> Iterator[str]:
    """Yield the UTF-8 lines of `stream`. Only a line feed ends one, with or without a CR before it."""
    for number, raw in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES + 1), b""), 1):
        if len(raw) > MAX_LINE_BYTES:
            raise InputError(f"{name}, line {number}: longer than the limit of 1 MiB.")
        try:
            line = raw.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(
                f"{name}, line {number}: not UTF-8. Save the file as UTF-8."
            ) from error
        if "\0" in line:
            raise InputError(f"{name}, line {number}: not UTF-8 text. Save the file as UTF-8.")
        yield line.removesuffix("\n").removesuffix("\r")


def read_lines(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield the lines of a text file, which may be gzipped."""
    try:
        with gzip.open(path) if Path(path).suffix == ".gz" else Path(path).open("rb") as stream:
            yield from stream_lines(stream, path)
    except (OSError, EOFError) as error:
        raise InputError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from error


def nfc(text: str) -> str:
    """Compose `text`, so that Hangul or accents that look the same are the same."""
    return unicodedata.normalize("NFC", text)
