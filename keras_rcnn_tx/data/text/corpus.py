"""Pairs of sentences, from two text files or from one table."""

import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from keras_rcnn_tx.console import say
from keras_rcnn_tx.data import hub_tables
from keras_rcnn_tx.data.cache import key_of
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
from keras_rcnn_tx.data.text.store import StoredText
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.text.lines import read_lines
from keras_rcnn_tx.runtime.text.pairs import ParallelText

PathLike = str | os.PathLike[str]
#: A corpus of more bytes, or a `Dataset` of more rows, is kept on disk.
LARGE_BYTES, LARGE_ROWS = 16 << 20, 100_000
_QUOTED = re.compile('"([^"]|"")*"')
_QUOTED_ROW = re.compile(rf'(?:(?:"[^\t]*"|{NUMBER})?(?:\t|$))++')


def load_parallel(
    source: Any, target: PathLike | None = None, columns: Sequence[int | str] | None = None
) -> ParallelText:
    """Read two files that match line by line, or one file with a pair on each line.

    One file is tab-separated, or by its suffix CSV, JSON lines or Parquet. Text may be gzipped.
    `source` may also be a folder of Parquet files, or a Hugging Face `Dataset`. `columns` picks the
    source and the target, by name or by number from 1. A large corpus is kept on disk.
    """
    try:
        if key := _key_if_large(source, target, columns):
            return StoredText.keeping(key, lambda: read_pairs(source, target, columns))
        return ParallelText.of(read_pairs(source, target, columns))
    except InputError as error:
        if str(source) in str(error) or str(target) in str(error):
            raise
        raise InputError(f"{source}: {error}") from error


def _key_if_large(source: Any, target: PathLike | None, columns: Columns) -> str | None:
    if hub_tables.is_dataset(source):
        is_large = getattr(source, "num_rows", math.inf) > LARGE_ROWS
        return key_of(hub_tables.identity_of(source), columns) if is_large else None
    files = _shards(source) or [Path(file) for file in (source, target) if file is not None]
    if all(map(Path.is_file, files)) and sum(file.stat().st_size for file in files) > LARGE_BYTES:
        return key_of(*files, [file.suffixes for file in files], columns)
    return None


def _shards(source: PathLike) -> list[Path]:
    """Return the Parquet files of a folder, or only those of its train split if it has several."""
    files = hub_tables.parquet_files(source)
    if len(set(map(hub_tables.split_of, files))) < 2:
        return files
    if not (train := [file for file in files if hub_tables.split_of(file) == "train"]):
        raise InputError(f"{source} holds several splits, and none to train on. Name one file.")
    return train


def read_pairs(
    source: Any, target: PathLike | None = None, columns: Sequence[int | str] | None = None
) -> Iterable[tuple[str, str]]:
    """Like `load_parallel`, but keeps every pair as it is written."""
    if target is not None:
        if columns:
            raise InputError(f"Columns are for a corpus in one file, but {source} is one of two.")
        return _side_by_side(source, target)
    if tables := [source] if hub_tables.is_dataset(source) else _shards(source):
        rows = (row for table in tables for row in hub_tables.rows_of(table, 10_000))
        name = (
            type(source).__name__
            if tables[0] is source and hub_tables.is_dataset(source)
            else source
        )
        names, entries = _named_rows(enumerate(rows, 1))
        return picked(entries, names, columns, name)
    suffix = Path(str(source).lower().removesuffix(".gz")).suffix
    readers = {".csv": _csv_table, ".jsonl": _json_table, ".ndjson": _json_table}
    names, entries = readers.get(suffix, _tab_table)(source, columns)
    return picked(entries, names, columns, source)


def _side_by_side(source: PathLike, target: PathLike) -> Iterator[tuple[str, str]]:
    counts, is_shifted, has_more = [0, 0], False, False
    for pair in itertools.zip_longest(read_lines(source), read_lines(target)):
        if None in pair:
            has_more |= bool((pair[0] or pair[1] or "").strip())
        else:
            is_shifted |= bool(pair[0].strip()) != bool(pair[1].strip())
            yield pair
        counts[0] += pair[0] is not None
        counts[1] += pair[1] is not None
    # Blank lines at the end of one file are harmless, unless its other blanks are unmatched too.
    if has_more or (is_shifted and counts[0] != counts[1]):
        raise InputError(
            f"{source} has {counts[0]} lines, but {target} has {counts[1]}. Each line must "
            "be the translation of the same line in the other file."
        )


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
    return _named_rows(_json_objects(path))


def _named_rows(objects: Iterable[tuple[int, dict[str, Any]]]) -> Table:
    """Hugging Face's corpora nest their two texts under "translation"."""
    entries = (
        (n, own if isinstance(own := row.get("translation"), dict) else row) for n, row in objects
    )
    top = list(itertools.islice(entries, 1))
    names = list(top[0][1]) if top else []
    rows = itertools.chain(top, entries)
    return names, (Row(number, [entry.get(name) for name in names]) for number, entry in rows)


def _json_objects(path: PathLike) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            try:
                entry = json.loads(line)
                if not isinstance(entry, dict):
                    raise ValueError(f"it is a {type(entry).__name__}")
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path}, line {number}: not a JSON object ({error}).") from error
            yield number, entry
