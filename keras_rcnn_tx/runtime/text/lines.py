"""Lines of text from files and streams."""

import gzip
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import InputError

MAX_LINE_BYTES = 1 << 20


def stream_lines(stream: Any, name: object) -> Iterator[str]:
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


class ArrivingLines:
    """The lines of a pipe or a terminal, which can tell whether the next one is there already."""

    def __init__(self, stream: Any, name: object) -> None:
        self._stream, self._name, self._arrived = stream, name, bytearray()

    def __iter__(self) -> Iterator[str]:
        return stream_lines(self, self._name)

    @property
    def has_next(self) -> bool:
        return b"\n" in self._arrived

    def readline(self, limit: int) -> bytes:
        # read1 returns what there is, and waits only if that is nothing.
        while not self.has_next and len(self._arrived) < limit:
            if not (more := self._stream.read1(limit)):
                break
            self._arrived += more
        line = bytes(self._arrived[: self._arrived.find(b"\n", 0, limit) + 1 or limit])
        del self._arrived[: len(line)]
        return line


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
