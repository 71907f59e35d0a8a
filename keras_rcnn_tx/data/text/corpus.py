"""Pairs of sentences, from two text files or from one table."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from keras_rcnn_tx.console import say
from keras_rcnn_tx.data.tables import csv_rows, table_lines
from keras_rcnn_tx.data.text.columns import (
    NUMBER,
    SAMPLE_ROWS,
    Columns,
    Row,
    could_be_a_name,
    is_header,
    picked,
    usual_columns,
)
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.text.lines import read_lines
from keras_rcnn_tx.runtime.text.pairs import ParallelText

PathLike = str | os.PathLike[str]
_QUOTED = re.compile('"([^"]|"")*"')
_QUOTED_ROW = re.compile(rf'(?:(?:"[^\t]*"|{NUMBER})?(?:\t|$))++')


def load_parallel(
    source: PathLike, target: PathLike | None = None, columns: Sequence[int | str] | None = None
) -> ParallelText:
    """Read two files that match line by line, or one file with a pair on each line.

    One file is tab-separated, or by its suffix CSV or JSON lines. Any file may be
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
    readers = {".csv": _csv_table, ".jsonl": _json_table, ".ndjson": _json_table}
    names, rows = readers.get(suffix, _tab_table)(source, columns)
    return picked(rows, names, columns, source)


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


#: The columns' names, if a file has them, and its other rows.
Table = tuple[Sequence[str] | None, Iterator[Row]]


def _tab_table(path: PathLike, columns: Columns) -> Table:
    lines = ((n, line) for n, line in enumerate(table_lines(path, "\t"), 1) if line.strip())
    top = list(itertools.islice(lines, SAMPLE_ROWS))
    # A header may lack the quotes that every other row has.
    body = [line for _, line in top[1:] or top]
    all_quoted = sum(bool(_QUOTED_ROW.fullmatch(line)) for line in body) >= 0.9 * len(body)
    rows = (
        Row(number, [_unquoted(cell, all_quoted) for cell in line.split("\t")])
        for number, line in itertools.chain(top, lines)
    )
    return _under_header(rows, columns)


def _unquoted(cell: str, all_quoted: bool) -> str:
    """Undo a program's quotes: around every cell, or doubled. Any others belong to the text."""
    if _QUOTED.fullmatch(cell) and (all_quoted or '""' in cell):
        return cell[1:-1].replace('""', '"')
    if all_quoted and re.fullmatch('".*"', cell):
        return cell[1:-1].replace('\\"', '"')
    return cell


def _csv_table(path: PathLike, columns: Columns) -> Table:
    names, rows = _under_header(itertools.starmap(Row, csv_rows(path, usual_columns)), columns)
    top = list(itertools.islice(rows, 1))
    if top and not names and all(map(could_be_a_name, top[0].cells)):
        say(
            f"note: {path}: the first row ({listing(top[0].cells)}) is read as a pair. If it is a "
            "header, give two of its names with --columns (columns=)."
        )
    return names, itertools.chain(top, rows)


def _under_header(rows: Iterator[Row], columns: Columns) -> Table:
    top = list(itertools.islice(rows, 20))
    if not top or not is_header(top, columns):
        return None, itertools.chain(top, rows)
    names = [name.strip() for name in top[0].cells]
    # R numbers its rows in a first column that its header leaves out.
    if top[1:] and all(
        len(cells) == len(names) + 1 and cells[0].isdecimal() for _, cells in top[1:]
    ):
        names.insert(0, "")
    return names, itertools.chain(top[1:], rows)


def _json_table(path: PathLike, columns: Columns) -> Table:
    entries = _json_objects(path)
    top = list(itertools.islice(entries, 1))
    names = list(top[0][1]) if top else []
    rows = itertools.chain(top, entries)
    return names, (Row(number, [entry.get(name) for name in names]) for number, entry in rows)


def _json_objects(path: PathLike) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            try:
                entry = json.loads(line)
                if isinstance(entry.get("translation"), dict):  # as Hugging Face's corpora nest it
                    entry = entry["translation"]
            except (ValueError, AttributeError, RecursionError) as error:
                raise InputError(f"{path}, line {number}: not a JSON object ({error}).") from error
            yield number, entry
