"""Pairs of sentences, from two text files or from one table."""

import json
import os
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keras_rcnn_tx.data.tables import csv_rows, table_lines
from keras_rcnn_tx.data.text import nfc, read_lines
from keras_rcnn_tx.errors import InputError, listing

PathLike = str | os.PathLike[str]
_QUOTED = re.compile('"([^"]|"")*"')
_USUAL_COLUMNS = (("source", "target"), ("src", "tgt"), ("src", "trg"))


@dataclass(frozen=True)
class ParallelText:
    """A sequence of (source, target) pairs. `dropped` counts those left out for an empty side.

    >>> pairs = ParallelText.of([("Hi.", "Hallo."), ("", "Leer.")])
    >>> list(pairs.swapped()), pairs.dropped
    ([('Hallo.', 'Hi.')], 1)
    """

    sources: list[str] = field(repr=False)
    targets: list[str] = field(repr=False)
    dropped: int = 0

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, str]]) -> ParallelText:
        """Compose (NFC) and strip each side, and drop each pair that has an empty one."""
        if isinstance(pairs, cls):
            return pairs
        sources, targets, dropped = [], [], 0
        for pair in pairs:
            if isinstance(pair, str) or len(pair) != 2:
                raise InputError(f"Expected (source, target) pairs, but got {pair!r:.60}.")
            source, target = (nfc(side).strip() for side in pair)
            if source and target:
                sources.append(source)
                targets.append(target)
            else:
                dropped += 1
        if not sources:
            raise InputError("There is no pair with text on both sides.")
        return cls(sources, targets, dropped)

    def __len__(self) -> int:
        return len(self.sources)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return zip(self.sources, self.targets, strict=True)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return ParallelText(self.sources[index], self.targets[index])
        return self.sources[index], self.targets[index]

    def swapped(self) -> ParallelText:
        return ParallelText(self.targets, self.sources, self.dropped)

    def hold_out(self, count: int, seed: int = 0) -> tuple[ParallelText, ParallelText]:
        """Split off the pairs of `count` random source sentences, so that none is in both parts."""
        distinct = list(dict.fromkeys(self.sources))
        chosen = set(random.Random(seed).sample(distinct, min(count, len(distinct) // 2)))
        rest, held = ParallelText([], [], self.dropped), ParallelText([], [])
        for source, target in self:
            part = held if source in chosen else rest
            part.sources.append(source)
            part.targets.append(target)
        return rest, held


def load_parallel(
    source: PathLike, target: PathLike | None = None, columns: Sequence[int | str] | None = None
) -> ParallelText:
    """Read two files that match line by line, or one file with a pair on each line.

    One file is tab-separated, or by its suffix CSV with a header or JSON lines. Any file may be
    gzipped. `columns` picks the source and the target, by name or by number from 1.
    """
    try:
        return ParallelText.of(read_pairs(source, target, columns))
    except InputError as error:
        if str(source) in str(error) or str(target) in str(error):
            raise
        raise InputError(f"{source}: {error}") from error


def read_pairs(
    source: PathLike, target: PathLike | None = None, columns: Sequence[int | str] | None = None
) -> Iterable[tuple[str, str]]:
    """Like `load_parallel`, but keeps every pair as it is written."""
    if target is not None:
        if columns:
            raise InputError(f"Columns are for a corpus in one file, but {source} is one of two.")
        return _side_by_side(source, target)
    suffix = Path(str(source).lower().removesuffix(".gz")).suffix
    reader = {".csv": _csv_rows, ".jsonl": _json_rows, ".ndjson": _json_rows}.get(suffix, _tab_rows)
    return _picked(reader(source), columns, source)


def _side_by_side(source: PathLike, target: PathLike) -> Iterable[tuple[str, str]]:
    sides = list(read_lines(source)), list(read_lines(target))
    shorter, longer = sorted(sides, key=len)
    if any(line.strip() for line in longer[len(shorter) :]) or _is_shifted(shorter, longer):
        raise InputError(
            f"{source} has {len(sides[0])} lines, but {target} has {len(sides[1])}. Each line must "
            "be the translation of the same line in the other file."
        )
    return zip(*sides, strict=False)


def _is_shifted(shorter: list[str], longer: list[str]) -> bool:
    """Blank lines at the end of one file are harmless, unless its other blanks are unmatched too."""
    unmatched = (bool(a.strip()) != bool(b.strip()) for a, b in zip(shorter, longer, strict=False))
    return len(shorter) != len(longer) and any(unmatched)


Rows = Iterator[tuple[int, Sequence[str] | None, Sequence[Any]]]  # line number, names, cells


def _tab_rows(path: PathLike) -> Rows:
    names = None
    for number, line in enumerate(table_lines(path, "\t"), 1):
        cells = [_unquoted(cell) for cell in line.split("\t")]
        if number == 1 and _usual(cells):
            names = cells
        elif line.strip():
            yield number, names, cells


def _unquoted(cell: str) -> str:
    """Undo a spreadsheet's doubling of quotes. Any other quotes belong to the text."""
    return cell[1:-1].replace('""', '"') if '""' in cell and _QUOTED.fullmatch(cell) else cell


def _csv_rows(path: PathLike) -> Rows:
    rows = csv_rows(path, _usual)
    names = [name.strip() for name in next(rows, (0, []))[1]]
    return ((number, names, cells) for number, cells in rows)


def _json_rows(path: PathLike) -> Rows:
    names = None
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            try:
                entry = json.loads(line)
                if isinstance(entry.get("translation"), dict):  # as Hugging Face's corpora nest it
                    entry = entry["translation"]
            except (ValueError, AttributeError, RecursionError) as error:
                raise InputError(f"{path}, line {number}: not a JSON object ({error}).") from error
            names = names or list(entry)
            yield number, names, [entry.get(name) for name in names]


def _usual(names: Sequence[str]) -> list[int] | None:
    folded = [name.strip().lower() for name in names]
    return next(
        ([folded.index(n) for n in pair] for pair in _USUAL_COLUMNS if set(pair) <= set(folded)),
        None,
    )


def _picked(
    rows: Rows, columns: Sequence[int | str] | None, path: PathLike
) -> Iterator[tuple[str, str]]:
    places = None
    for number, names, cells in rows:
        places = places or _places(names, cells, columns, path)
        if max(places) >= len(cells):
            raise InputError(
                f"{path}, line {number}: expected {max(places) + 1} columns, but found "
                f"{len(cells)}. Put source and target on every row, with a tab between them in "
                "plain text, or give two files."
            )
        source, target = ("" if cells[place] is None else str(cells[place]) for place in places)
        yield source, target


def _places(
    names: Sequence[str] | None,
    cells: Sequence[Any],
    columns: Sequence[int | str] | None,
    path: PathLike,
) -> list[int]:
    shown = listing(names or [f"{cell!r:.20}" for cell in cells])
    if columns:
        places = [
            names.index(c) if names and c in names else int(c) - 1 if str(c).isdecimal() else -1
            for c in columns
        ]
        if len(places) != 2 or min(places) < 0:
            raise InputError(
                f"{path} has the columns {shown}. Give two names, or numbers from 1, not {listing(columns)}."
            )
        return places
    if usual := _usual(names or ()):
        return usual
    named = [place for place, name in enumerate(names or ()) if name]
    numbered = len(cells) > 2 and str(cells[0]).isdecimal()
    if len(named) > 2 or (numbered and not names):
        raise InputError(
            f"{path} has the columns {shown}. Name the source and the target with --columns (columns=)."
        )
    return named if len(named) == 2 else [0, 1]
