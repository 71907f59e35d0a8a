"""Terms whose translation is fixed. Each becomes a span that holds its target, so any model obeys."""

import re
from collections.abc import Iterator, Mapping

from ..errors import InputError
from .lines import nfc

#: A letter or digit of a script that sets spaces between its words.
_IN_A_WORD = r"[^\W\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff\uac00-\ud7af]"


class Glossary:
    """Finds whole terms, the longest first. One in small letters is also found with a capital.

    >>> list(Glossary({"file": "Datei", "save as": "sichern unter"}).found("Save as a profile"))
    [(0, 7, 'Sichern unter')]
    """

    def __init__(self, terms: Mapping[str, str]) -> None:
        if not all(
            isinstance(side, str) and side.strip() for pair in terms.items() for side in pair
        ):
            raise InputError("Each entry of a glossary needs a term and its translation, as text.")
        given = {" ".join(nfc(s).split()): " ".join(nfc(t).split()) for s, t in terms.items()}
        self._targets = {_capital(s): _capital(t) for s, t in given.items() if s.islower()} | given
        self._pattern = re.compile(
            "|".join(map(_whole, sorted(self._targets, key=len, reverse=True))) or "(?!)"
        )

    def found(self, line: str) -> Iterator[tuple[int, int, str]]:
        """Yield each term's start and end in `line`, and its translation."""
        for term in self._pattern.finditer(line):
            yield *term.span(), self._targets[" ".join(term[0].split())]


def _capital(text: str) -> str:
    return text[0].upper() + text[1:] if text.split()[0].islower() else text


def _whole(term: str) -> str:
    before = rf"(?<!{_IN_A_WORD})" if re.match(_IN_A_WORD, term[0]) else ""
    after = rf"(?!{_IN_A_WORD})" if re.match(_IN_A_WORD, term[-1]) else ""
    return before + r"\s+".join(map(re.escape, term.split())) + after
