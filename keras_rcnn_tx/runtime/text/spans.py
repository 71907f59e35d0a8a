"""The parts of a line that a translation must keep as they are: placeholders, tags, addresses,
code, long numbers, and characters that the model lacks.

While a line is cut into sentences, each span is one code point that Unicode keeps unused.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import NamedTuple

#: A span that acts as a word of its sentence, marks it up, ends it, or stands between two.
WORD, MARK, STOP, BREAK = "\ufdd1", "\ufdd2", "\ufdd3", "\ufdd4"
SPAN = re.compile(f"[{WORD}-{BREAK}]")

_ATTRIBUTES = r"""(?:\s(?:"[^"<]*"|'[^'<]*'|[^<>]){0,2000}+)?/?>"""
_BLOCKS = "p|div|br|hr|li|[oud]l|d[dt]|h[1-6]|t[dhr]|table|title|option|blockquote"
_PRINTF = r"[-+#0]?\d*(?:\.\d+)?(?:ll?|z)?[sdifuxXeEgGcr@]"
#: Scripts that set no spaces between words: Thai, Lao, Burmese, Khmer, kana and Han.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff\uff00-\uffef\U00020000-\U0003ffff"
_IN_ADDRESS = r"""[^\s<>"`()“”«»\u3000-\u303f\uff00-\uffef]"""
_ADDRESS = rf"(?:{_IN_ADDRESS}|\({_IN_ADDRESS}*+\))+(?<![.,;:!?'’\]*])"
_CODE = (
    r"\b(?:[a-z][a-z+]{1,15}://|www\.|mailto:|tel:(?=\S)|doi:(?=\S))" + _ADDRESS,
    r"(?<![\w.+-])[\w.+-]++@[\w-]+(?:\.[\w-]+)+",
    r"(?<![\w/.])(?:~|\.\.?)?/[\w.~-]*\w(?:/(?:[\w.~*-]*[\w*])?)*",  # paths
    r"(?:\b[A-Z]:|\\)\\[\w\\.$~-]*[\w\\]",
    r"(?<![\w./-])(?:[\w-]++/)*+[\w-]{2,}+(?:\.[\w-]+)*\.[a-z]\w+"  # hosts, files and dotted names
    rf"(?::\d+)?(?:[/?]{_ADDRESS}|\([^()]{{0,200}}\))?",
    r"\b[A-Za-z_]\w*+\((?!(?:e?s|e?n|e|r|in|innen)\))[^()]{0,200}\)",  # calls, but not "file(s)"
    r"(?<![\w-])--?[A-Za-z](?:(?<=--.)[\w-]*+|\b)(?:=[^\s,;]*\w)?",  # options
    r"\b\w++=[^\s,;<>]*\w",
    r"\b(?=\w*_)\w{2,}+|\b[a-z]++[A-Z]\w*",  # snake_case and camelCase
    r"(?<![\w&])[@#]\w++|&#?\w{1,30};|\\[nrt]",
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(?:[0-9a-fA-F]{0,4}:){3,7}[0-9a-fA-F]{1,4}\b",
    r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: \d{1,3})?\b",  # bank accounts
    r"\b(?=[A-Z-]{0,12}\d)(?=[\d-]{0,12}[A-Z])[A-Z\d][A-Z\d-]{3,}[A-Z\d]\b",  # serial numbers
    r"\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,}\b|\b0x[0-9a-fA-F]+",
)
_NUMBERS = (
    r"(?:\+\d{1,3}|\(\d{2,5}\)|\b0\d{1,4})(?:[ /-]\d{2,}+| \d(?= \d)| \(\d+\)){2,}",  # telephones
    r"\bv?\d++(?:\.\d+){2,}|(?<!\d)\d{1,4}(?: \d{3,4}\b){2,}",
    r"(?:(?<!\w)[-+−])?(?<!\d)(?:(?=(?:\d[-./:,]?){5})\d+(?:[-./:,]\d+)*|\d{4})",
)
_KINDS = {
    "reserved": SPAN.pattern,
    "code": r"``.{1,2000}?``|`[^`]{1,2000}`|<(?P<element>code|kbd|samp|tt)\b.{0,2000}?</(?P=element)>"
    r"|^(?=.{0,200}[;{]$).{0,200}?(?: = |\w\().*",  # a whole statement
    "block": rf"</?(?i:{_BLOCKS}){_ATTRIBUTES}",
    "tag": rf"</?(?:[A-Za-z][\w:.-]*+|\d+){_ATTRIBUTES}|<[!?][^<>]{{1,2000}}>|\{{\\[^{{}}]*+\}}"
    r"|\[/?(?:[bius]|url|img|color|size|quote)(?:=[^\[\]]*+)?\]|\x1b\[[\d;]*m|\*\*++|~~"
    rf"|!?\[(?=[^\[\]]{{0,300}}\]\()|\]\({_ADDRESS}\)",
    "bullet": r"^(?:(?:[-*+•◦▪–>]++|#{1,6}|\d\d?\)|\[[ x]\])(?=\s))",
    "unnamed": rf"\{{(?::[^{{}}\s]*+)?\}}|(?<!\d)%{_PRINTF}",
    "named": r"[$#%]?\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
    rf"|%(?:\(\w+\)|\d+\$){_PRINTF}|(?<![\w%])%\d\b|%%|\$[A-Za-z_]\w*|\[\[[^\[\]]*+\]\]"
    r"|(?<![\w:]):[a-z_]{2,}+:?",
    "amount": r"(?<![\d.,:/-])(?=(?:\d[.,]?){4,6}+(?![-:/]?\d))"
    r"\d{1,3}(?:[.,]\d{3})?(?:[.,]\d\d?)?(?![.,]?\d)",
    "literal": "|".join((*_CODE, *_NUMBERS)),
}
# A variable such as %PATH% begins like a conversion of printf.
_PROTECTED = re.compile(
    r"(?P<variable>%[A-Za-z_]\w+%)|" + "|".join(f"(?P<{k}>{v})" for k, v in _KINDS.items())
)
#: Every span but a lacking character has one of these, so most sentences need no further search.
_SIGN_OF_A_SPAN = re.compile(
    rf"[\d`<{{%$&@#_=/\\(\[*~:\x1b{WORD}-{BREAK}]|\.\w|[a-z][A-Z]|(?<!\w)-|^\W"
)
#: The kinds of span that hold a character which the model lacks.
LACKED = ("letters", "quantity", "sign", "stop")
_SIGN_OF_KIND = {"block": BREAK, "tag": MARK, "bullet": MARK, "sign": MARK, "stop": STOP}

#: Over a role for each character, in capitals where the model lacks it: l is a letter, u one of a
#: script without spaces, m joins the one before it, d is a digit, q a sign that goes with numbers,
#: e ends a sentence and s is any other sign.
_ROLES = re.compile(
    r"(?P<letters>[lL][lLmM]*|U[UmM]*)"
    r"|(?P<quantity>(?:Q+ ?)?[dD]+(?:[.,][dD]+)*[mM]*(?: ?Q+(?:[lL](?![lL]))?)?)"
    r"|(?P<stop>E+)|(?P<sign>[sq][mM]+|[SQM][SQmM]*)"
)


class Span(NamedTuple):
    """Text to keep. `kind` is a key of `_KINDS`, one of `LACKED`, or "term"."""

    text: str
    kind: str

    @property
    def keeps_order(self) -> bool:
        """Whether it means something else once it has changed places with another of its like."""
        return self.kind in ("tag", "unnamed")


def masked(
    line: str, lacking: Collection[str] = (), terms: Iterable[tuple[int, int, str]] = ()
) -> tuple[str, list[Span]]:
    """Return `line` with `WORD`, `MARK` or `BREAK` for each span, and the spans in order.

    A word that holds one of the `lacking` characters is a span as a whole. So is each of a
    glossary's `terms`, with its translation for its text, unless it is part of a longer span.

    >>> [span.text for span in masked("Ask <b>Dvořák</b> for %d at a@b.org.", "ř")[1]]
    ['<b>', 'Dvořák', '</b>', '%d', 'a@b.org']
    """
    fixed = [(*match.span(), str(match.lastgroup)) for match in _matches(line)]
    targets = {}
    for start, end, target in terms:
        met = [span for span in fixed if span[0] < end and start < span[1]]
        if all(start <= a and b <= end for a, b, _ in met):
            fixed, targets[start] = (
                [s for s in fixed if s not in met] + [(start, end, "term")],
                target,
            )
    found, done = [], 0
    for start, end, kind in sorted(fixed):
        found += _lacking_runs(line, done, start, lacking)
        found.append((start, end, kind))
        done = end
    found += _lacking_runs(line, done, len(line), lacking)
    parts, done = [], 0
    for start, end, kind in found:
        parts += [line[done:start], _SIGN_OF_KIND.get(kind, WORD)]
        done = end
    spans = [Span(targets.get(start, line[start:end]), kind) for start, end, kind in found]
    return "".join([*parts, line[done:]]), spans


def unmasked(text: str, spans: list[Span]) -> str:
    texts = (span.text for span in spans)
    return SPAN.sub(lambda _: next(texts), text)


def has_words(text: str) -> bool:
    """Whether `text` has anything to translate. A lone letter is a unit or a label, if it has case."""
    letters = re.findall(r"[^\W\d_]+", text)
    return any(len(word) > 1 or word.lower() == word.upper() for word in letters)


def _matches(line: str) -> Iterable[re.Match[str]]:
    if not _SIGN_OF_A_SPAN.search(line):
        return ()
    # In Chinese or Korean an address touches the words around it, which are no part of it.
    return _PROTECTED.finditer(re.sub(rf"(?=\w)[{_UNSPACED}가-힣]", "\ufffd", line))


def _lacking_runs(
    line: str, start: int, end: int, lacking: Collection[str]
) -> list[tuple[int, int, str]]:
    if not lacking:
        return []
    roles = "".join(_role(c).upper() if c in lacking else _role(c) for c in line[start:end])
    return [
        (start + run.start(), start + run.end(), str(run.lastgroup))
        for run in _ROLES.finditer(roles)
        if run[0] != run[0].lower()
    ]


def _role(character: str) -> str:
    """Return what `character` is, as one of the letters that `_ROLES` matches."""
    category = unicodedata.category(character)
    if category[0] == "M" or category in ("Cf", "No"):
        return "m"
    if category[0] == "L":
        return "u" if re.match(f"[{_UNSPACED}]", character) else "l"
    if category in ("Sm", "Sc") or character in "°%":
        return "q"
    if character in "!?؟।。！？":
        return "e"
    return "d" if category == "Nd" else character if character in " .," else "s"
