"""SRT and WebVTT. A passage is a sentence, whose words are dealt back to the lines that it ran over.

Libraries for these formats renumber cues and drop their settings, so the lines are read here.
"""

import html
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..errors import InputError
from .passages import STAND_IN, Edit, Line, Passage, Piece, is_prose, keeps_marks, lines_of

_TIME = r"((?:\d+:)?\d+:\d+(?:[.,]\d+)?)"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}")
_TAG = r"</?[A-Za-z][^<>]*>|<[\d:.]+>|\{\\[^{}]*\}"
#: What stands before a line's words and after them, and stays on that line.
_FRAME = re.compile(rf"((?:{_TAG}|[\s♪♫]|[-–—]+(?![\d>])|>>|&gt;&gt;)*+)(.*?)((?:{_TAG}|[\s♪♫])*)")
_NEW_VOICE = re.compile(r"<v[ .]|^(<[^<>]*>)*\s*([-–—]|>>|&gt;&gt;)")
_SENTENCE_END = re.compile(
    r"""((?<!\.\.)(?<!\bMr)(?<!\bMrs)(?<!\bDr)\.|[!?。！？؟।\])♪])["'”’»」]*$"""
)
#: Where a line may end: at a space, or between two characters of a script that has none.
_BREAK = re.compile(r" +|(?<=[\u3000-\u9fff\uff00-\uffef])(?=[\u3040-\u9fff])")
#: A sentence without an end of its own ends at a pause of so many seconds, or after so many lines.
LONGEST_PAUSE, MOST_LINES = 3.0, 8


class _Row(NamedTuple):
    line: Line
    start: int
    end: int
    cue: int
    is_new: bool  # whether a pause or another speaker comes before it


def passages_of_srt(text: str) -> list[Passage]:
    # SRT has no escapes, so what would pass for a timing or a tag gets a sign that looks like it.
    return _passages(
        text, str, lambda new: re.sub(r"<(?=/?[A-Za-z])", "‹", new.replace("-->", "→"))
    )


def passages_of_vtt(text: str) -> list[Passage]:
    if not text.startswith("WEBVTT"):
        raise InputError("A WebVTT file begins with the word WEBVTT.")
    return _passages(text, html.unescape, lambda new: html.escape(new, quote=False))


def _passages(
    text: str, unescape: Callable[[str], str], escape: Callable[[str], str]
) -> list[Passage]:
    sentences: list[list[_Row]] = []
    for row in _rows(text, unescape):
        last = sentences[-1] if sentences else []
        has_ended = not last or _SENTENCE_END.search(STAND_IN.sub("", last[-1].line.source))
        if has_ended or row.is_new or len(last) >= MOST_LINES:
            sentences.append([])
        sentences[-1].append(row)
    return [_passage(rows, text, escape) for rows in sentences]


def _rows(text: str, unescape: Callable[[str], str]) -> Iterator[_Row]:
    lines, cue, is_in_cue, ended, is_new = lines_of(text), 0, False, 0.0, False
    numbers = itertools.count(1)
    for line, following in zip(lines, [*lines[1:], None], strict=True):
        if timing := _TIMING.match(line[0]):
            start, end = map(_seconds, timing.groups())
            cue, is_in_cue, is_new, ended = (
                cue + 1,
                True,
                is_new or start - ended > LONGEST_PAUSE,
                end,
            )
        elif not line[0].strip() or (
            following and _TIMING.match(following[0]) and line[0].strip().isdecimal()
        ):
            is_in_cue = is_in_cue and line[0] != "" and not line[0].strip()
        elif is_in_cue and (frame := _FRAME.fullmatch(line[0])):
            parts = enumerate(re.split(f"({_TAG})", frame[2]))
            pieces = [
                Piece("mark", 0, 0, p) if n % 2 else Piece("text", 0, 0, unescape(p))
                for n, p in parts
            ]
            if is_prose((words := Line(pieces, numbers)).source):
                start, end = (line.start() + at for at in frame.span(2))
                yield _Row(words, start, end, cue, is_new or bool(_NEW_VOICE.search(frame[1])))
            is_new = not is_prose(words.source)
    if not cue and len(text.split()) > 1 and not text.startswith("WEBVTT"):
        raise InputError("There is no cue, with times such as 00:00:01,000 --> 00:00:02,000.")


def _seconds(clock: str) -> float:
    parts = reversed(clock.replace(",", ".").split(":"))
    return sum(float(part) * 60**power for power, part in enumerate(parts))


def _passage(rows: list[_Row], text: str, escape: Callable[[str], str]) -> Passage:
    source = " ".join(row.line.source for row in rows)

    def edits(answer: str) -> list[Edit] | None:
        if answer == source or not keeps_marks(source, answer):
            return [] if answer == source else None
        shares = _dealt(" ".join(answer.split()), [row.line for row in rows])
        own_tags = (re.findall(r"<\d+>", row.line.source) for row in rows)
        if [re.findall(r"<\d+>", share) for share in shares] != list(own_tags):
            return None  # In another line, a tag would cross that line's own.
        whole = Line([])
        for row in rows:
            whole.adopt(row.line)
        written, found, shown = [whole.written(share, escape) for share in shares], [], ""
        for _, group in itertools.groupby(
            zip(rows, written, strict=True), lambda pair: pair[0].cue
        ):
            own = list(group)
            for place, (row, new) in enumerate(own):
                if new or not place:  # A cue that got no word goes on showing the last ones.
                    shown = escape(STAND_IN.sub("", shares[rows.index(row)])) if new else shown
                    found.append((row.start, row.end, new or shown))
                else:  # An empty line would end the cue, so it joins the one before.
                    gap = text[own[place - 1][0].end : row.start]
                    found.append((own[place - 1][0].end, row.end, re.sub(r"[\r\n]", "", gap)))
        return found

    return Passage(source, edits)


def _dealt(answer: str, lines: list[Line]) -> list[str]:
    """Cut `answer` into a share for each line, as long as the line was, and with its own tags if it can."""
    lengths = list(itertools.accumulate(len(line.source) for line in lines))
    shares: list[str] = []
    done, tags = 0, 0
    for line, length in zip(lines[:-1], lengths, strict=False):
        tags += len(line.marks)

        def badness(cut: re.Match[str], tags: int = tags, aim: float = length / lengths[-1]) -> Any:
            before = answer[: cut.start()]
            is_clause = before.endswith(tuple(",;:，、"))
            return len(STAND_IN.findall(before)) != tags, abs(
                len(before) - aim * len(answer)
            ) - 6 * is_clause

        cuts = [cut for cut in _BREAK.finditer(answer, done) if cut.start() > done]
        # Each later line should be left a word.
        cut = min(
            cuts[: max(len(cuts) - (len(lines) - len(shares) - 2), 1)], key=badness, default=None
        )
        shares.append(answer[done : cut.start() if cut else None])
        done = cut.end() if cut else len(answer)
    return [*shares, answer[done:]]
