"""A passage of prose with markup inside it, as one line that a translator can take.

Markup that wraps words becomes a tag such as <1>, which keeps its order. What stands for a word, such as
code, becomes a placeholder such as {x1}, which may move.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..text.spans import has_words

#: New text for the characters from a start to an end of the document.
type Edit = tuple[int, int, str]
STAND_IN = re.compile(r"(<\d+>|\{x\d+\})")
_BLANKS = re.compile(r"[ \t\r\n\f]+")


class Passage(NamedTuple):
    """What to translate, and the edits that put a translation in, or None if it does not fit."""

    source: str
    edits: Callable[[str], list[Edit] | None]


class Piece(NamedTuple):
    """A stretch of a document. Its `kind` is "text", "word", "opens", "closes" or "mark"."""

    kind: str
    start: int
    end: int
    text: str  # as a reader sees it if it is text, and else as it must be written


class Line:
    """Pieces as one line, with stand-ins for all but their text."""

    def __init__(self, pieces: Iterable[Piece], numbers: Iterable[int] | None = None) -> None:
        self.marks: dict[str, Piece] = {}
        self._literal: set[str] = set()
        parts, numbers = [], iter(numbers or itertools.count(1))
        for is_text, run in itertools.groupby(pieces, lambda piece: piece.kind == "text"):
            if not is_text:
                parts += [self._stand_in(piece, next(numbers)) for piece in run]
                continue
            # Text that only looks like a stand-in gets one of its own.
            for place, part in enumerate(STAND_IN.split("".join(piece.text for piece in run))):
                parts.append(
                    self._stand_in(Piece("word", 0, 0, part), next(numbers)) if place % 2 else part
                )
                self._literal.update(parts[-1:] if place % 2 else ())
        self.source = _BLANKS.sub(" ", "".join(parts)).strip(" ")

    def _stand_in(self, piece: Piece, number: int) -> str:
        name = f"{{x{number}}}" if piece.kind == "word" else f"<{number}>"
        self.marks[name] = piece
        return name

    def adopt(self, other: Line) -> None:
        """Take on the stand-ins of a line whose numbers differ from ours."""
        self.marks |= other.marks
        self._literal |= other._literal

    def written(self, answer: str, escape: Callable[[str], str]) -> str:
        """Return `answer` with its text escaped and its markup back, close to the words that it wraps."""
        answer = _BLANKS.sub(" ", answer)
        for name, piece in self.marks.items():
            if piece.kind == "opens" and f"{name} " not in self.source:
                answer = re.sub(rf" ?{name} ", f" {name}", answer)
        for name, piece in reversed(self.marks.items()):
            if piece.kind == "closes" and f" {name}" not in self.source:
                answer = re.sub(rf" {name}(?=[ .,;:!?])", name, answer).replace(
                    f" {name}", f"{name} "
                )

        def restored(part: str) -> str:
            if part not in self.marks:
                return escape(part)
            return escape(self.marks[part].text) if part in self._literal else self.marks[part].text

        return "".join(map(restored, STAND_IN.split(answer.strip(" "))))


def keeps_marks(source: str, answer: str) -> bool:
    """Return whether `answer` has each stand-in of `source` once, and the tags in their order."""
    ours, theirs = STAND_IN.findall(source), STAND_IN.findall(answer)
    tags = ([name for name in names if name[0] == "<"] for names in (ours, theirs))
    return bool(answer.strip()) and sorted(ours) == sorted(theirs) and next(tags) == next(tags)


def is_prose(source: str) -> bool:
    return has_words(STAND_IN.sub(" ", source))


def passage_of(
    pieces: Sequence[Piece],
    document: str,
    escape: Callable[[str], str],
    finish: Callable[[str], str | None] = str,
) -> list[Passage]:
    """Return the passage that `pieces` make, if they hold prose. `finish` may change or refuse new text."""
    solid = [
        n for n, piece in enumerate(pieces) if piece.kind != "text" or piece.text.strip(" \t\r\n\f")
    ]
    pieces = pieces[solid[0] : solid[-1] + 1] if solid else []
    if not is_prose((line := Line(pieces)).source):
        return []
    raw = document[pieces[0].start : pieces[-1].end]
    start, end = (
        pieces[-1].end - len(raw.lstrip(" \t\r\n\f")),
        pieces[0].start + len(raw.rstrip(" \t\r\n\f")),
    )

    def edits(answer: str) -> list[Edit] | None:
        if answer == line.source:
            return []
        new = finish(line.written(answer, escape)) if keeps_marks(line.source, answer) else None
        return None if new is None else [(start, end, new)]

    return [Passage(line.source, edits)]


def lines_of(text: str) -> list[re.Match[str]]:
    """Return each line without its end. Python's own rule would also end one at a form feed."""
    return list(re.finditer(r"(?:\A|(?<=\n)|(?<=\r)(?!\n))[^\r\n]*", text))
