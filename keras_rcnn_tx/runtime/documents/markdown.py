"""Markdown, by markdown-it: CommonMark with tables. A passage is a paragraph, a heading or a cell."""

import html
import re
from collections.abc import Iterator
from typing import Any

from ..errors import import_extra
from . import hypertext
from .passages import Passage, Piece, lines_of, passage_of

_FRONT_MATTER = re.compile(
    r"(---|\+\+\+)[ \t]*\r?\n[\w\"'].*?\n(\1|\.\.\.)[ \t]*(\r?\n|\Z)", re.DOTALL
)
#: What other dialects give a meaning: addresses, templates, formulas, footnotes, alerts, tasks and ids.
_KEPT = re.compile(
    r"\b(?:https?://|www\.)[^\s<>]*[^\s<>.,;:!?)*_~\]]|\{\{.*?\}\}|\{%.*?%\}|\$\$[^$]+\$\$"
    r"|\$(?=\S)[^$\n]*[^\s$]\$(?!\d)|\[\^[^\]\s]+\]:?|\[![A-Z]+\]\n?|\A\[[ xX]\](?= )|\{[#.:][^{}]*\}"
    r"|<(?P<tag>code|kbd|samp|var)\b.*?</(?P=tag)>"
)
_SPECIAL = re.compile(r"[\\`*\[\]~]|(?<![^\W_])_|_(?![^\W_])|<(?=[\w/!?])|&(?=#?\w+;)")


def passages(text: str) -> list[Passage]:
    library = import_extra("markdown_it", "documents", "Markdown")
    parser = library.MarkdownIt("commonmark").enable(["table", "strikethrough"])
    head = front[0] if (front := _FRONT_MATTER.match(text)) else ""
    blanked = re.sub(r"[^\r\n]", " ", head) + text[len(head) :]
    references: dict[str, Any] = {}
    tokens, lines, found, done = parser.parse(blanked, references), lines_of(text), [], 0
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "html_block":
            start, end = lines[token.map[0]].start(), lines[token.map[1] - 1].end()
            if token.level == 0:  # Inside a list or a quote, its lines have marks between them.
                found += hypertext.passages(text[start:end], start, text)
        elif token.type == "inline" and token.content:
            is_cell = before is not None and before.type in ("th_open", "td_open")
            content = token.content.replace("|", "\\|") if is_cell else token.content
            if places := _places(
                content, text, lines[slice(*token.map)], done if is_cell else None
            ):
                done = places[-1]
                found += _Inline(parser, references, content, text, places).passages(is_cell)
    return found


def _places(
    content: str, text: str, lines: list[re.Match[str]], cell_from: int | None
) -> list[int]:
    """Return where each character of `content` is in `text`, and where it ends, or nothing if it is not."""
    places: list[int] = []
    for part, line in zip(content.split("\n"), lines, strict=False):
        core = part.lstrip(" \t")  # The parser may have turned a tab into spaces.
        if cell_from is None:
            start = text.rfind(core, line.start(), line.end())
        else:
            start = text.find(core, max(cell_from, line.start()), line.end())
        if start < 0:
            return []
        places += [start] * (len(part) - len(core)) + list(range(start, start + len(core) + 1))
    return places if len(places) == len(content) + 1 else []


class _Inline:
    """The markup inside one block. The parser tells no places, so its rules are stepped through."""

    def __init__(
        self, parser: Any, references: Any, content: str, text: str, places: list[int]
    ) -> None:
        from markdown_it.rules_inline import StateInline

        self.parser, self.references, self.content = parser, references, content
        self.text, self.places = text, places
        self.state = StateInline(content, parser, references, [])
        self.structure = self._structure(content)

    def passages(self, is_cell: bool) -> list[Passage]:
        def escape(text: str) -> str:
            text = _SPECIAL.sub(r"\\\g<0>", text)
            return text.replace("|", "\\|") if is_cell else text

        def finish(new: str) -> str | None:
            if not is_cell:  # The start of a line could begin a list, a quote or a heading.
                new = re.sub(r"\A(?:(\d+)(?=[.)](?: |$))|(?=[#>=+-]))", r"\1\\", new)
                new = re.sub(r"(?<= )(?=#+$)", r"\\", new)
            plain = re.sub(r"\n[ \t>]*", "\n", new)
            return new if self._structure(plain) == self.structure else None

        return passage_of(list(self._pieces(0, len(self.content))), self.text, escape, finish)

    def _structure(self, content: str) -> list[str]:
        [line] = self.parser.parseInline(content, self.references)
        marks = (t for t in line.children if t.type not in ("text", "softbreak"))
        return sorted(f"{token.type} {token.attrs}" for token in marks)

    def _piece(self, kind: str, start: int, end: int, text: str | None = None) -> Piece:
        first, last = self.places[start], self.places[end]
        return Piece(kind, first, last, self.text[first:last] if text is None else text)

    def _pieces(self, at: int, stop: int) -> Iterator[Piece]:
        content, state = self.content, self.state
        while at < stop:
            kept = _KEPT.search(content, at, stop)
            state.pos, state.posMax = at, stop
            self.parser.inline.skipToken(state)
            end, raw = state.pos, content[at : state.pos]
            if kept and kept.start() == at and not (raw[0] == "[" and raw[-1] == ")"):
                end = kept.end()
                yield self._piece("mark" if raw[0] == "[" else "word", at, end)
            elif len(raw) > 1 and raw[0] == "[":
                yield from self._link(at, end)
            elif raw[0] in "*_~":
                state.posMax = len(content)
                run = state.scanDelims(at, raw[0] != "_")
                end = at + run.length
                yield self._piece(self._kind_of_run(run, raw[0]), at, end)
            elif len(raw) > 1 and raw[0] in "`<!":
                is_tag = raw[0] == "<" and not re.match(r"<(\w+:|[^\s>]+@|img\b)", raw)
                yield self._piece("mark" if is_tag else "word", at, end)
            elif raw[:2] == "\\\n":
                yield self._piece("mark", at, end)
            elif raw[0] == "\n":
                is_hard = content[max(at - 2, 0) : at] == "  "
                yield (
                    self._piece("mark", at - 2, end)
                    if is_hard
                    else self._piece("text", at, end, " ")
                )
            else:
                end = min(end, kept.start()) if kept and raw[0] not in "\\&" else end
                plain = re.sub(r"\A\\(?=[!-/:-@\[-`{-~])", "", content[at:end])
                yield self._piece("text", at, end, html.unescape(plain) if raw[0] == "&" else plain)
            at = end

    def _kind_of_run(self, run: Any, character: str) -> str:
        emphasis = {"*": ("em", "strong"), "_": ("em", "strong"), "~": ("s",)}[character]
        is_used = any(mark.partition("_")[0] in emphasis for mark in self.structure)
        kinds = {(True, False): "opens", (False, True): "closes", (True, True): "mark"}
        return kinds.get((run.can_open, run.can_close), "text") if is_used else "text"

    def _link(self, start: int, end: int) -> Iterator[Piece]:
        close = self.parser.helpers.parseLinkLabel(self.state, start)
        yield self._piece("opens", start, start + 1)
        yield from self._pieces(start + 1, close)
        # The text of [text] is also the name of its target, which must then be spelled out.
        name = " ".join(self.content[start + 1 : close].split())
        is_named_by_text = self.content[close:end] in ("]", "][]")
        yield self._piece("closes", close, end, f"][{name}]" if is_named_by_text else None)
