"""Cutting a line into pieces that a translator will not drop words from.

A translator does not know its source's language, so one set of rules serves all of them.
"""

import re
from collections.abc import Callable, Iterator

from .spans import MARK, STOP, WORD

_CLOSERS = rf"""["'”“’»«)\]」』{MARK}]*+"""
_SENTENCE_END = re.compile(
    rf"[.!?…؟।{STOP}]{_CLOSERS}\s++(?:{MARK}++(?:\s++|$))*+|[。！？]++{_CLOSERS}\s*"
)
_CLAUSE_END = re.compile(r"[,;:]\s+|[，、；]")
_QUOTE = re.compile('["“”„«»]')
#: These always have more of their sentence after them.
_LEADING = re.compile(
    r"\b(Mrs?|Ms|Messrs|Drs?|Prof|Mt|Gen|Sen|Rep|Gov|Rev|Hon|Capt|Lt|Col|Sgt|vs|cf|e\.g|i\.e|approx"
    r"|Hrn?|Fr|Mme|Mlle|Sra|Dipl|Ing|[Cc]a|[Bb]zw|[Gg]gf|[Vv]gl|[Ee]vtl|[Ii]nkl|[Ee]xkl|[Zz]zgl"
    r"|[Bb]zgl|[Ss]og|[Bb]spw|z\.\s?B|d\.\s?h)\.\s+$"
)
#: These may end a sentence too: letters, words with no vowel, and the other usual abbreviations.
_ABBREVIATION = re.compile(
    r"(\b[^\W\d_](?<![^\x00-\u052f])(?<!['’°].)|(?<!\d )\b(?i:[b-df-hj-np-tv-z])+[b-df-hj-np-tv-xz]"
    r"|str|\b(Inc|Co|Corp|Bros|Dept|Univ|Ave|Fig|Jan|Feb|Apr|Aug|Sept?|O[ck]t|Nov|De[cz]|etc|usw"
    r"|Ab[bst]|Anm|Aufl|Bsp|Kap|Tab|Tel|Mio|Fa|Fam|Ges|allg|amerik|dipl|ehem|eigtl|einschl|engl|entspr"
    r"|europ|ev|exkl|franz|geb|gegr|gem|gest|insb|insbes|insg|internat|ital|kath|lat|max|med|min|mind"
    r"|nat|od|phil|rer|jur|österr|tägl|urspr|verh|versch|zus))\.\s+$"
)
_BEFORE_A_NUMBER = re.compile(
    r"\b(nos?|pp?|vol|art|sec|ch|eq|ext|ref|est|tel)\.\s+$", re.IGNORECASE
)
_NUMBER = re.compile(r"(?<![\w,])(\d{1,3}|\d\d?\.\d\d?|[IVX]{1,5})\.\s+$")
#: German writes "3rd" as "3.", and the noun after it with a capital.
_GERMAN = re.compile(
    r"[äöüß]|\b(der|das|dem|des|und|ist|sind|wird|wurde|eine?[mnr]?|(sein|ihr|mein|unser|jede)e?[mnrs]?"
    r"|im|ins|zu[mr]?|vo[mn]|beim?|auf|mit|nach|seit|bis|ab|er|sie|wir|ich|(am|die|den) \d+(?=\.)"
    r"|januar|februar|mai|ju[nl]i|oktober|dezember|(?<=\d\. )(april|august|september|november|fc))\b",
    re.IGNORECASE,
)
#: Words that have a capital only at the start of a sentence.
_OPENER = re.compile(
    r"(The|Th[ie]se?|That|The(re|y|n|ir)|He|She|It|We|You|Your|I|A|An|His|Her|My|Our|But|And|If|In|On"
    r"|Please|Wh(at|en|y|ere|o)|How|Do|Is|Are|Now|D(er|ie|as|ann|anach|ort|u)|Diese?[rs]?|E[rs]|Sie"
    r"|Ich|Wir|Ihre?|Eine?|Aber|Und|Bitte|W(as|ie|er|enn|o)|[AI]m|Jetzt|Heute)\b(?![.-])"
)


def split_line(line: str, count: Callable[[str], int], longest: int) -> list[str]:
    """Return the sentences of `line`, in pieces of up to `longest` tokens by `count`.

    Only a piece that is too long is cut at a doubtful sentence end, or else after a clause, a word
    or a character. A blank has none.

    >>> split_line("Dr. Who ran. He fell!", len, longest=99)
    ['Dr. Who ran.', 'He fell!']
    """
    sentences = _cut(line, list(_clear_ends(line)))
    return [piece for sentence in sentences for piece in _shortened(sentence, count, longest)]


def possible_sentences(text: str) -> list[str]:
    """Return `text` cut also where a sentence may end inside quotes, or before a small letter.

    >>> possible_sentences("saved. you can go")
    ['saved.', 'you can go']
    """
    ends = (end for end in _SENTENCE_END.finditer(text) if not end[0][1:].strip())
    return _cut(text, [end.end() for end in ends if not _is_abbreviation(text, end)])


def join_sentences(sentences: list[str]) -> str:
    """Join translations into one line."""
    spaced = (text if text.endswith(tuple("。！？，、")) else f"{text} " for text in sentences[:-1])
    return "".join([*spaced, *sentences[-1:]])


def _clear_ends(line: str) -> Iterator[int]:
    quotes = counted = 0
    for end in _SENTENCE_END.finditer(line):
        place = end.end()
        quotes, counted = quotes + len(_QUOTE.findall(line, counted, place)), place
        is_quoted = quotes % 2 and _QUOTE.search(line, place, place + 200)
        goes_on = line[place : place + 1].islower() or _is_abbreviation(line, end)
        if not (is_quoted or goes_on):
            yield place


def _is_abbreviation(line: str, end: re.Match[str]) -> bool:
    """Whether the dot at `end` belongs to an abbreviation or to an ordinal."""
    if end[0].rstrip() != ".":
        return False
    before = line[max(end.start() - 20, 0) : end.end()]
    if _LEADING.search(before) or (end.start() <= 3 and before.rstrip()[:-1].isdecimal()):
        return True
    if _OPENER.match(line, end.end()):
        return False
    if _NUMBER.search(before) and _GERMAN.search(line[max(end.start() - 60, 0) : end.end() + 40]):
        return True
    following = line[end.end() : end.end() + 1]
    is_numbered = (following.isdigit() or following == WORD) and _BEFORE_A_NUMBER.search(before)
    return bool(is_numbered or _ABBREVIATION.search(before))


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
