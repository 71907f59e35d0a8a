"""Cutting a long line into pieces that a translator will not drop words from."""

import re
from collections.abc import Callable

_CLOSERS = r"""["'”“’»«)\]」』]*"""
_SENTENCE_END = re.compile(rf"[.!?…؟।]{_CLOSERS}\s+|[。！？]+{_CLOSERS}\s*")
_CLAUSE_END = re.compile(r"[,;:]\s+|[，、；]")
_ABBREVIATIONS = (
    r"[A-ZÄÖÜ]|[a-z]\.[a-z]|z|Mrs?|Ms|Drs?|Prof|Sr|Jr|St|Mt|Gen|Sen|Rep|Gov|Rev|Capt|Lt|Col|Sgt|vs"
    r"|Nr|Fig|Inc|Ltd|Co|Corp|Ave|Jan|Feb|Aug|Sept?|Oct|Nov|Dec|approx|ca|bzw|ggf|vgl|Hr|Fr|Mme|Sra"
)
_GERMAN_ORDINAL = r"([Aa]m|[Ii]m|[Dd]e[rmns]|[Dd]ie|[Dd]as|[Zz]u[mr]|[Vv]om) \d\d?"
_NOT_AN_END = re.compile(rf"(\b({_ABBREVIATIONS}|{_GERMAN_ORDINAL})|^\d\d?)\.\s+$")


def split_line(line: str, count: Callable[[str], int], above: int, longest: int) -> list[str]:
    """Return the sentences of `line`, in pieces of up to `longest` tokens by `count`.

    A line of two sentences stays whole up to `above` tokens. Only a piece that is too long is cut
    at a doubtful sentence end, or else after a clause, a word or a character. A blank has none.

    >>> split_line("Dr. Who ran. He fell!", len, above=0, longest=99)
    ['Dr. Who ran.', 'He fell!']
    """
    line = " ".join(part.strip() for part in line.strip().split("\n"))
    ends = [m.end() for m in _SENTENCE_END.finditer(line) if _is_clear_end(line, m)]
    sentences = _cut(line, ends if len(ends) > 1 or (ends and count(line) > above) else [])
    return [piece for sentence in sentences for piece in _shortened(sentence, count, longest)]


def join_sentences(first: str, second: str) -> str:
    """Join two translations into one line."""
    gap = "" if first.endswith(tuple("。！？，、")) else " "
    return (first + gap + " ".join(second.splitlines()).strip()).strip()


def _is_clear_end(line: str, end: re.Match[str]) -> bool:
    before, after = line[max(end.end() - 200, 0) : end.end()], line[end.end() : end.end() + 200]
    if not after or after[0].islower() or _NOT_AN_END.search(before[-20:]):
        return False
    if after[0].isdigit() and re.search(r"\b(nos?|pp?|vol|art)\.\s+$", before, re.IGNORECASE):
        return False
    quotes = [len(re.findall('["“”„«»]', text)) for text in (line[: end.end()], after)]
    return not (quotes[0] % 2 and quotes[1])


def _cut(text: str, places: list[int]) -> list[str]:
    pieces = (
        text[start:end].strip() for start, end in zip([0, *places], [*places, None], strict=True)
    )
    return [piece for piece in pieces if piece]


def _shortened(text: str, count: Callable[[str], int], longest: int) -> list[str]:
    # A token is at least a byte, so short texts need not be counted.
    if len(text) * 4 + 2 <= longest or len(text) == 1 or count(text) <= longest:
        return [text]
    for pattern in (_SENTENCE_END, _CLAUSE_END, re.compile(r"\s+"), re.compile(".")):
        if places := [m.end() for m in pattern.finditer(text) if m.end() < len(text)]:
            if pattern is not _SENTENCE_END:
                places = [min(places, key=lambda place: abs(2 * place - len(text)))]
            break
    return [piece for part in _cut(text, places) for piece in _shortened(part, count, longest)]
