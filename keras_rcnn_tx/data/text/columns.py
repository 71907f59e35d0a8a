"""Which two columns of a table hold a corpus, and whether its first row names them."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from keras_rcnn_tx.console import say
from keras_rcnn_tx.runtime.errors import InputError, listing

#: The layout is judged by this many rows.
SAMPLE_ROWS = 1000
NUMBER = r"[-+]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_USUAL_COLUMNS = (("source", "target"), ("src", "tgt"), ("src", "trg"))
_LANGUAGE_CODE = (
    "af|am|ar|az|be|bg|bn|bs|ca|cs|cy|da|de|el|en|eo|es|et|eu|fa|fi|fr|ga|gl|gu|he|hi|hr|hu|hy|id|is"
    "|it|ja|jp|ka|kk|km|kn|ko|kr|lt|lv|mk|ml|mn|mr|ms|mt|my|nb|ne|nl|no|pa|pl|pt|ro|ru|sk|sl|sq|sr|sv"
    "|sw|ta|te|th|tl|tr|uk|ur|uz|vi|zh|ara|ces|cmn|deu|eng|fra|fre|ger|hin|ita|jpn|kor|nld|pol|por"
    "|rus|spa|tur|ukr|vie|zho"
)
_COLUMN_WORD = re.compile(
    rf"{_LANGUAGE_CODE}|english|german|french|spanish|italian|portuguese|dutch|russian|polish|czech"
    "|ukrainian|turkish|arabic|hebrew|persian|hindi|bengali|tamil|urdu|thai|vietnamese|indonesian"
    "|chinese|japanese|korean|swedish|danish|norwegian|finnish|greek|romanian|hungarian|swahili"
    "|deutsch|englisch|français|anglais|español|inglés|quelle|ziel|übersetzung|original|source|target"
    "|src|tgt|trg|input|output|text|sentences?|translation|reference|question|answer|index|idx|key"
    "|score|lang|language|unnamed"
)
_KEY = re.compile(rf"{NUMBER}|(?=.*(?:\d|_|\w[./:]\w))[!-~]*\w")

Columns = Sequence[int | str] | None


class Row(NamedTuple):
    """The cells on one line of a file."""

    line: int
    cells: Sequence[Any]


def usual_columns(names: Sequence[str]) -> list[int] | None:
    folded = [name.strip().lower() for name in names]
    return next(
        ([folded.index(n) for n in pair] for pair in _USUAL_COLUMNS if set(pair) <= set(folded)),
        None,
    )


def is_header(sample: Sequence[Row], columns: Columns) -> bool:
    """Whether the first of these rows names the columns."""
    first = [cell.strip() for cell in sample[0].cells]
    if usual_columns(first) or any(c in first and not str(c).isdecimal() for c in columns or ()):
        return True
    if not all(map(could_be_a_name, first)):
        return False
    known = [any(map(_COLUMN_WORD.fullmatch, re.findall(r"[^\W\d_]+", c.lower()))) for c in first]
    # "I am" and "Da bin ich" hold codes of languages, so a name of several words needs a longer one.
    is_plain = all(" " not in name for name in first) or not all(
        len(word) < 4
        for word in re.findall(r"[^\W\d_]+", " ".join(first).lower())
        if _COLUMN_WORD.fullmatch(word)
    )
    heads_numbers = len(sample) > 1 and any(
        all(re.fullmatch(NUMBER, cell) for cell in _column(sample[1:], place) or [""])
        for place in range(len(first))
    )
    return (sum(known) >= 2 and is_plain) or (heads_numbers and len(first) > 2)


def could_be_a_name(cell: str) -> bool:
    is_sentence = len(cell.split()) > 3 or re.search(r"[.!?,;。！？]\W*$", cell)
    return not (is_sentence or re.fullmatch(NUMBER, cell.strip()))


def picked(
    rows: Iterator[Row], names: Sequence[str] | None, columns: Columns, path: object
) -> Iterator[tuple[str, str]]:
    """Yield the source and the target of each row, and name what is left out."""
    if not (sample := list(itertools.islice(rows, SAMPLE_ROWS))):
        return
    width = max(_usual_width(sample), len(names or ()), 2)
    regular = [row for row in sample if _width(row) <= width]
    places = _places(names, regular, width, columns, path)
    width, shifted = max(width, max(places) + 1), []
    for row in itertools.chain(sample, rows):
        if max(places) >= len(row.cells):
            raise InputError(
                f"{path}, line {row.line}: expected {max(places) + 1} columns, but found "
                f"{len(row.cells)}. Put source and target on every row, with a tab between them in "
                "plain text, or give two files."
            )
        if _width(row) > width:
            shifted.append(row.line)
        else:
            source, target = ("" if row.cells[p] is None else str(row.cells[p]) for p in places)
            yield source, target
    if shifted:
        say(
            f"note: {path}: left out line {listing(shifted)}, for having more than the usual {width} "
            "columns. A tab inside a sentence does that; replace it with a space."
        )


def _width(row: Row) -> int:
    filled = (place for place, cell in enumerate(row.cells, 1) if str(cell).strip())
    return max(filled, default=0)


def _usual_width(sample: Sequence[Row]) -> int:
    """Return the commonest number of columns, or a larger one that too many rows have for a slip."""
    counts = Counter(max(_width(row), 2) for row in sample)
    often = [width for width, count in counts.items() if count >= max(len(sample) / 10, 10)]
    return max([counts.most_common(1)[0][0], *often])


def _column(rows: Sequence[Row], place: int) -> list[str]:
    cells = (str(row.cells[place]).strip() for row in rows if place < len(row.cells))
    return [cell for cell in cells if cell]


def _places(
    names: Sequence[str] | None, sample: Sequence[Row], width: int, columns: Columns, path: object
) -> list[int]:
    shown = listing(names or [f"{cell!r:.20}" for cell in sample[0].cells])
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
    if usual := usual_columns(names or ()):
        return usual
    if names:
        places = [place for place, name in enumerate(names) if name]
        places = places if len(places) > 1 else [0, 1]
    else:
        places = _text_columns([_column(sample, place) for place in range(width)])
    if len(places) != 2:
        raise InputError(
            f"{path} has the columns {shown}, and it is not clear which two hold the sentences. "
            "Name the source and the target with --columns (columns=)."
        )
    if width > 2 and not names:
        say(
            f"note: {path}: columns {places[0] + 1} and {places[1] + 1} of {width} are the source "
            "and the target, and the rest is left out. --columns (columns=) chooses others."
        )
    return places


def _text_columns(table: list[list[str]]) -> list[int]:
    """Return the first two columns that are no scores, ids or labels, or none if that is in doubt."""
    if len(table) == 2:  # Numbers may be a source, to be spelled out, but hardly 1, 2, 3.
        counts_up = [str(n) for n in range(len(table[0]) + 1)]
        return [] if len(table[0]) > 2 and table[0] in (counts_up[1:], counts_up[:-1]) else [0, 1]
    texts = [place for place, cells in enumerate(table) if not _holds_keys(cells)]
    if len(texts) > 2 and len(table[texts[0]]) > 2:
        # Bare words before two columns of sentences may be their keys, or a dictionary's entries.
        bare = [all(re.fullmatch(r"[A-Za-z-]+", cell) for cell in table[p]) for p in texts[:2]]
        if bare == [True, False] and all(" " in cell for cell in table[texts[1]][:3]):
            return []
    return texts[:2]


def _holds_keys(cells: list[str]) -> bool:
    is_label = all(re.fullmatch(r"[!-~]*\w", cell, re.ASCII) for cell in cells) and (
        3 * len(set(cells)) <= len(cells) or all(re.fullmatch(_LANGUAGE_CODE, c) for c in cells)
    )
    # A column of scores may have gaps, such as NaN.
    return is_label or 2 * sum(bool(_KEY.fullmatch(cell)) for cell in cells) > len(cells)
