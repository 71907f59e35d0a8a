"""HTML, by Python's own parser. A passage is all that lies between two tags of blocks."""

import functools
import html
import itertools
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any

from .passages import Passage, Piece, passage_of

INLINE = {
    *(
        "a",
        "abbr",
        "b",
        "bdi",
        "bdo",
        "big",
        "cite",
        "data",
        "del",
        "dfn",
        "em",
        "font",
        "i",
        "ins",
        "mark",
    ),
    *("q", "s", "small", "span", "strike", "strong", "sub", "sup", "time", "u"),
}
#: Nothing inside these is prose. The first stand in a sentence as a word does.
AS_A_WORD = {"code", "kbd", "math", "samp", "svg", "tt", "var", "img"}
UNTRANSLATED = {
    "iframe",
    "noembed",
    "noframes",
    "plaintext",
    "pre",
    "script",
    "style",
    "textarea",
    "xmp",
}
VOID = {
    "area",
    "base",
    "br",
    "col",
    "embed",
    "hr",
    "img",
    "input",
    "link",
    "meta",
    "source",
    "track",
    "wbr",
}


def passages(text: str, offset: int = 0, document: str | None = None) -> list[Passage]:
    """`text` may be a part of a `document`, from `offset` on."""
    pieces = (p._replace(start=p.start + offset, end=p.end + offset) for p in _pieces(text))
    escape = functools.partial(html.escape, quote=False)
    return [
        passage
        for is_block, run in itertools.groupby(pieces, lambda piece: piece.kind == "block")
        if not is_block
        for passage in passage_of(list(run), document or text, escape)
    ]


def _pieces(text: str) -> Iterator[Piece]:
    events = _Parser(text).events
    for (kind, start), (_, end) in itertools.pairwise([*events, ("", len(text))]):
        raw = text[start:end]
        yield Piece(kind, start, end, html.unescape(raw) if kind == "text" else raw)


class _Parser(HTMLParser):
    """Notes the kind of each piece and where it starts. An element that is no prose is one piece."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.events: list[tuple[str, int]] = []
        self._line_starts = [0, *itertools.accumulate(len(line) + 1 for line in text.split("\n"))]
        self._skipped, self._depth = "", 0
        self.feed(text)
        self.close()

    def _note(self, kind: str) -> None:
        line, column = self.getpos()
        if not self._depth:
            self.events.append((kind, self._line_starts[line - 1] + column))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: (value or "").lower() for name, value in attrs}
        is_marked = (
            given.get("translate") == "no" or "notranslate" in given.get("class", "").split()
        )
        if tag in AS_A_WORD or (is_marked and tag in INLINE):
            self._note("word")
        else:
            self._note("opens" if tag in INLINE else "mark" if tag in ("br", "wbr") else "block")
        if self._depth:
            self._depth += tag == self._skipped
        elif tag not in VOID and (is_marked or tag in AS_A_WORD | UNTRANSLATED):
            self._skipped, self._depth = tag, 1

    def handle_endtag(self, tag: str) -> None:
        self._note("closes" if tag in INLINE else "mark" if tag in VOID else "block")
        self._depth -= bool(self._depth) and tag == self._skipped

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._note(
            "word" if tag in AS_A_WORD else "mark" if tag in {"br", "wbr", *INLINE} else "block"
        )

    def handle_data(self, data: str) -> None:
        self._note("text")

    def handle_comment(self, data: str) -> None:
        self._note("mark")

    def handle_decl(self, decl: Any) -> None:
        self._note("block")

    handle_pi = unknown_decl = handle_decl  # type: ignore[assignment]
