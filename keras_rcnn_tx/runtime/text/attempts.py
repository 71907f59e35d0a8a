"""The ways to put one sentence to a model, tried in turn until one loses nothing.

A sentence is masked text with its spans; see `spans.py`.
"""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .spans import LACKED, MARK, SPAN, STOP, WORD, Span, masked, unmasked

_NEIGHBOURS = re.compile(rf"[{WORD}{MARK}{STOP}](?:\s*+[{WORD}{MARK}{STOP}])*")
_STAND_IN_WORD = re.compile(r"( ?)X(\d+)( ?)")
#: A word, or one character of a script without spaces.
_UNIT = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+(?:[-'’.,][^\W\u3040-\u9fff]+)*")
_CLAUSE_MARK = re.compile(r"[,;:.!?](?!\w)|[，、；：。！？]")


class Attempt(NamedTuple):
    """What the model reads, and how its answer becomes the translation, or None if it cannot."""

    source: str
    restore: Callable[[str], str | None]


class _Gap(NamedTuple):
    """Spans that follow one another, and so move as one."""

    text: str
    start: int
    end: int
    keeps_order: bool
    #: Whether it touches the word before it, and the one after it, as a tag does.
    joins_left: bool
    joins_right: bool


def attempts(text: str, spans: list[Span], fits: Callable[[str], bool]) -> Iterator[Attempt]:
    """Yield the sentence as it is, then with a stand-in for each span, then without its spans."""
    whole = unmasked(text, spans)
    if not spans:
        is_shouted = text.isupper() and len(text.split()) > 2
        yield Attempt(whole, lambda answer: None if is_shouted and answer == whole else answer)
    elif not any(span.kind in (*LACKED, "reserved", "term") for span in spans) and fits(whole):
        yield Attempt(whole, functools.partial(_if_intact, whole, spans))
    gaps = _gaps(text, spans)
    # Models have read little text in capitals, and often answer it with nothing or with itself.
    for wording in (text, _in_small_letters(text)) if text.isupper() else (text,):
        if gaps:
            yield _with_stand_ins(wording, gaps)
        if gaps or wording != text:
            yield Attempt(_without_spans(wording), functools.partial(_placed, text, gaps))


def _in_small_letters(text: str) -> str:
    return text[0] + "".join(letter.lower()[0] for letter in text[1:])


def _gaps(text: str, spans: list[Span]) -> list[_Gap]:
    def joins(neighbour: str) -> bool:
        # Where a script has no spaces, their absence says nothing.
        return neighbour.isdigit() or neighbour.lower() != neighbour.upper()

    gaps, waiting = [], iter(spans)
    for run in _NEIGHBOURS.finditer(text):
        own = list(itertools.islice(waiting, len(SPAN.findall(run[0]))))
        start, end = run.span()
        sides = joins(text[:start][-1:]), joins(text[end : end + 1])
        ordered = any(span.keeps_order for span in own)
        gaps.append(_Gap(unmasked(run[0], own), start, end, ordered, *sides))
    return gaps


def _if_intact(source: str, spans: list[Span], answer: str) -> str | None:
    """An amount may have the separators of its new language. Any other span must be the same."""
    exact = [span for span in spans if span.kind != "amount"]
    found = masked(answer)[1]
    digits = functools.partial(re.sub, r"(?<=\d)[.,'\s](?=\d)", "")
    is_intact = (
        Counter(span.text for span in exact) <= Counter(span.text for span in found)
        and [span for span in exact if span.keeps_order] == [s for s in found if s.keeps_order]
        and all(answer.count(span.text) == source.count(span.text) for span in exact)
        and all(digits(span.text) in digits(answer) for span in spans if span.kind == "amount")
    )
    return answer if is_intact else None


def _with_stand_ins(text: str, gaps: list[_Gap]) -> Attempt:
    """Models copy a name such as X1, and give it its place in the new sentence."""
    taken = {found[2] for found in _STAND_IN_WORD.finditer(text)}
    free = (number for number in map(str, itertools.count(1)) if number not in taken)
    named = dict(zip(free, gaps, strict=False))
    source, done = "", 0
    for number, gap in named.items():
        left = " " if text[: gap.start][-1:].isalnum() else ""
        right = " " if text[gap.end : gap.end + 1].isalnum() else ""
        source, done = f"{source}{text[done : gap.start]}{left}X{number}{right}", gap.end

    def put_back(found: re.Match[str]) -> str:
        if not (gap := named.get(found[2])):
            return found[0]
        return (
            ("" if gap.joins_left else found[1]) + gap.text + ("" if gap.joins_right else found[3])
        )

    def restore(answer: str) -> str | None:
        written = [found[2] for found in _STAND_IN_WORD.finditer(answer) if found[2] not in taken]
        if sorted(written) != sorted(named):
            return None
        ordered = [int(number) for number in written if named[number].keeps_order]
        has_more = any(map(str.isalpha, _STAND_IN_WORD.sub("", answer)))
        is_sound = has_more and ordered == sorted(ordered)
        return _STAND_IN_WORD.sub(put_back, answer) if is_sound else None

    return Attempt(source + text[done:], restore)


def _without_spans(text: str) -> str:
    return re.sub(r" (?=[,;:.!?](?!\w))", "", " ".join(SPAN.sub(" ", text).split()))


def _placed(text: str, gaps: list[_Gap], answer: str) -> str:
    """Return `answer` with each gap as far along, in words, as it was in `text`.

    Where both have as many clauses, a gap stays in its own.
    """
    clauses = [
        [0, *(mark.end() for mark in _CLAUSE_MARK.finditer(side.rstrip(".!?。！？"))), len(side)]
        for side in (text, answer)
    ]
    if len(clauses[0]) != len(clauses[1]):
        clauses = [[0, len(text)], [0, len(answer)]]
    result, done = "", 0
    for gap in gaps:
        clause = sum(start <= gap.start for start in clauses[0]) - 1
        theirs, ours = (
            list(_UNIT.finditer(side, *starts[clause : clause + 2]))
            for side, starts in zip((text, answer), clauses, strict=True)
        )
        share = sum(word.end() <= gap.start for word in theirs) * len(ours) / max(len(theirs), 1)
        # Rounding outward leaves a word between an opening tag and its closing one.
        words = math.floor(share + (0.99 if gap.joins_left else 0 if gap.joins_right else 0.5))
        if words < len(ours) and (not words or (gap.joins_right and not gap.joins_left)):
            place, piece = ours[words].start(), gap.text + ("" if gap.joins_right else " ")
        else:
            place = ours[words - 1].end() if ours else clauses[1][clause]
            piece = ("" if gap.joins_left else " ") + gap.text
        if place < done:
            place, piece = done, f" {gap.text} "
        result, done = result + answer[done:place] + piece, place
    return (result + answer[done:]).strip()
