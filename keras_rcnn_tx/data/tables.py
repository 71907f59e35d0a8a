"""Rows of CSV files, as people and spreadsheets save them."""

import csv
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence

from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.text.lines import read_lines

SEPARATORS = ",;\t|"
#: A spreadsheet takes a cell that begins so for a formula, unless an apostrophe comes first.
_FORMULA = "'*[=+\\-@\t\r]"


def table_lines(path: str | os.PathLike[str], separators: str) -> Iterator[str]:
    for number, line in enumerate(read_lines(path), 1):
        rows = line.strip().split("\r")
        if number == 1 and len(rows) > 1 and all(set(row) & set(separators) for row in rows):
            raise InputError(
                f"{path} ends its rows with carriage returns alone. Save it with line feeds."
            )
        yield line


def csv_rows(
    path: str | os.PathLike[str], is_header: Callable[[Sequence[str]], object]
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that has any, from the header onward."""
    text = (line + "\n" for line in table_lines(path, SEPARATORS))
    top = list(itertools.islice(text, 10))
    # A title, or Excel's "sep=;", may stand above the header.
    filled = [n for n, line in enumerate(top) if line.strip() and not line.startswith("sep=")]
    if not filled:
        return
    at = next(
        (n for n in filled if is_header(re.split(f'[{SEPARATORS}"]', top[n].strip()))), filled[0]
    )
    delimiter = max(SEPARATORS, key=top[at].count)
    lines = itertools.chain(top[at:], text)
    rows, width = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True), 0
    try:
        for cells in rows:
            width = width or len(cells)
            if any(cell.strip() for cell in cells[width:]):
                raise csv.Error(
                    f"more than {width} cells; put quotes around text that holds '{delimiter}'"
                )
            if any(cell.strip() for cell in cells):
                yield at + rows.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {at + rows.line_num}: {error}.") from error


def as_text_cell(text: str) -> str:
    """Return `text` so that a spreadsheet shows it, and does not run it.

    >>> as_text_cell("=1+1"), from_text_cell("'=1+1")
    ("'=1+1", '=1+1')
    """
    return f"'{text}" if re.match(_FORMULA, text) else text


def from_text_cell(cell: str) -> str:
    return cell[1:] if re.match(f"'{_FORMULA}", cell) else cell
