"""gettext's PO files, by polib. Each message that has no translation yet gets one."""

import re

from ..errors import InputError, import_extra
from .passages import Edit, Passage

_SLOT = re.compile(r'^[ \t]*msgstr(?:\[\d+\])?[ \t]*("(?:.*")(?:\s*^[ \t]*".*")*)', re.MULTILINE)


def passages(text: str) -> list[Passage]:
    polib = import_extra("polib", "documents", "A PO file")
    try:  # polib takes text without a line end for a file's name.
        entries = [
            entry for entry in polib.pofile(f"{text}\n", encoding="utf-8") if not entry.obsolete
        ]
    except (OSError, ValueError) as error:
        raise InputError(f"This is no PO file: {error}.") from error
    sources = []
    for entry in entries:
        forms = len(entry.msgstr_plural)
        # The first form is the singular, unless the language has only one.
        sources += [entry.msgid] * (forms != 1) + [entry.msgid_plural] * (forms - (forms > 1))
    slots = list(_SLOT.finditer(text))
    header, slots = slots[: len(slots) - len(sources)], slots[len(slots) - len(sources) :]
    if len(header) > 1 or len(slots) != len(sources):
        raise InputError(
            "This PO file has a message with several msgstr, or with none. Check it with msgfmt."
        )

    def passage(source: str, slot: re.Match[str]) -> Passage:
        def edits(answer: str) -> list[Edit]:
            # gettext insists that both sides begin and end with the same line breaks.
            start, end = (
                source[: len(source) - len(source.lstrip())],
                source[len(source.rstrip()) :],
            )
            return [(*slot.span(1), f'"{polib.escape(start + answer.strip() + end)}"')]

        return Passage(source, edits)

    pairs = zip(sources, slots, strict=True)
    found = [
        passage(s, slot) for s, slot in pairs if s.strip() and re.fullmatch(r'(\s*"")+', slot[1])
    ]
    charset = re.compile(r"(?<=charset=)(?!utf-?8)[\w-]+", re.IGNORECASE)
    if found and header and (stated := charset.search(text, *header[0].span())):
        found.insert(0, Passage("", lambda _: [(*stated.span(), "UTF-8")]))
    return found
