"""Subtitles, message catalogues, Markdown and HTML, with only their prose translated.

Each format finds its passages. A translated one is spliced into the original text, so all else stays
to the byte.
"""

import os
from collections.abc import Callable
from pathlib import Path

from ..errors import InputError, listing
from . import catalogue, hypertext, markdown, subtitles
from .passages import Passage

FORMATS: dict[str, Callable[[str], list[Passage]]] = {
    ".srt": subtitles.passages_of_srt,
    ".vtt": subtitles.passages_of_vtt,
    ".po": catalogue.passages,
    ".pot": catalogue.passages,
    ".md": markdown.passages,
    ".markdown": markdown.passages,
    ".html": hypertext.passages,
    ".htm": hypertext.passages,
}


def is_document(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in FORMATS


def read_document(path: str | os.PathLike[str]) -> str:
    """Return a file's text with its own line ends, and its byte-order mark if it has one."""
    try:
        text = Path(path).read_bytes().decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8. Save the file as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save the file as UTF-8.")
    return text


def translated_document(
    text: str,
    suffix: str,
    translate: Callable[[list[str]], list[str]],
    say: Callable[[str], object] = print,
) -> str:
    """Return `text`, which has the format of a file with this `suffix`, with its prose translated.

    >>> translated_document("# A *cat*", ".md", lambda lines: [line.upper() for line in lines])
    '# A *CAT*'
    """
    if suffix.lower() not in FORMATS:
        raise InputError(f"A document is one of {listing(list(FORMATS))}, not {suffix!r}.")
    body = text.removeprefix("\ufeff")
    passages, parts, done = FORMATS[suffix.lower()](body), [text[: len(text) - len(body)]], 0
    sources = list(dict.fromkeys(passage.source for passage in passages if passage.source))
    answers, kept = dict(zip(sources, translate(sources), strict=True)), []
    for passage in passages:
        edits = passage.edits(answers.get(passage.source, ""))
        if edits is None:
            kept.append(f"{passage.source!r:.40}")
        for start, end, new in edits or ():
            parts += [body[done:start], new]
            done = end
    if kept:
        say(f"note: kept as in the source, since its markup would not survive: {listing(kept, 5)}.")
    return "".join([*parts, body[done:]])
