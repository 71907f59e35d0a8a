"""Seeing only a portion of a large data set's files, so that it can be read in bounded memory.

An image, its namesakes and their label files always fall in the same portion. Lists of classes and of
splits are in every portion.
"""

import collections
import contextvars
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from keras_rcnn_tx.data.detection.formats.record import plain_name
from keras_rcnn_tx.data.detection.splits import SPELLINGS
from keras_rcnn_tx.runtime.images.reading import SUFFIXES

_OWN_SUFFIXES = {*SUFFIXES, ".txt", ".xml"}


class Portions:
    """Deals files out to `count` portions. `current` is the one that can be seen."""

    def __init__(self, count: int, split: str | None) -> None:
        self.count, self.current = count, 0
        self._shared = {f"{stem}.txt" for stem in ("classes", *SPELLINGS, split)}
        self._listings: dict[Path, tuple[list[str], dict[int | None, str]]] = {}

    def number_of(self, name: str) -> int:
        stem = plain_name(name.replace("\\", "/").rpartition("/")[2]).casefold().partition(".")[0]
        return zlib.crc32(os.fsencode(stem.strip())) % self.count

    def listing(self, folder: Path) -> tuple[list[str], list[str]]:
        """Return the folders and the files that can be seen in `folder`, which is listed only once."""
        if folder not in self._listings:
            folders, files = _listing(folder)
            dealt = collections.defaultdict(list)
            for name in files:
                is_own = name[name.rfind(".") :].lower() in _OWN_SUFFIXES
                is_own = is_own and name.lower() not in self._shared
                dealt[self.number_of(name) if is_own else None].append(name)
            # One string takes far less memory than many.
            self._listings[folder] = folders, {n: "/".join(own) for n, own in dealt.items()}
        folders, joined = self._listings[folder]
        return folders, [
            f for n in (None, self.current) if n in joined for f in joined[n].split("/")
        ]


PORTIONS = contextvars.ContextVar[Portions | None]("portions", default=None)


def listing_of(folder: Path) -> tuple[list[str], list[str]]:
    """Return the names of the folders and of the files in `folder`, or none if it is no folder."""
    return portions.listing(folder) if (portions := PORTIONS.get()) else _listing(folder)


def seen_names(names: Iterable[str]) -> Iterator[str]:
    """Yield those of a list's images that can be seen."""
    portions = PORTIONS.get()
    return (n for n in names if not portions or portions.number_of(n) == portions.current)


def _listing(folder: Path) -> tuple[list[str], list[str]]:
    _, folders, files = next(os.walk(folder), (None, [], []))
    return folders, files
