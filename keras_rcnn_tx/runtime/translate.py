"""All that `translate` does around the search: lines become sentences and ids, and lines again."""

import functools
import heapq
import itertools
import os
import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .documents import read_document, translated_document
from .errors import InputError, listing
from .text.attempts import attempts
from .text.glossary import Glossary
from .text.lines import ArrivingLines, nfc
from .text.sentences import join_sentences, possible_sentences, split_line
from .text.spans import BREAK, MARK, SPAN, STOP, Span, has_words, masked, unmasked
from .text.tokenizer import Tokenizer

#: This many lines are held at a time, to batch those of like length.
WINDOW = 2048
#: What parts one string into lines, and is copied: blocks of code, line breaks and tabs.
_LAYOUT = re.compile(
    r"(^ *+```(?:[^`]|`(?!``))*+```|<!--(?:[^<>]|<(?!!--)|(?<!--)>)*+>"
    r"|<(?:pre|script|style)\b(?:[^<]|<(?!/?(?:pre|script|style)\b))*+</\w+>"
    r"|[\t-\r\x1c-\x1e\x85\u2028\u2029])",
    re.MULTILINE,
)


class Hypothesis(NamedTuple):
    """A translation, and its log-probability divided by the length penalty."""

    text: str
    score: float


#: Yields each text for the model, is sent its answers, and returns the best translations.
type Job = Generator[str, list[Hypothesis], list[Hypothesis]]


class _Sentence(NamedTuple):
    text: str  # masked
    spans: list[Span]
    prefix: str
    line: int  # from 1


@dataclass(frozen=True)
class TranslationPipeline:
    """A translator's settings for text; see `Translator`."""

    tokenizer: Tokenizer
    prefix: str
    max_source_length: int
    glossary: Glossary | None = None

    def translate(
        self,
        lines: Iterable[str],
        search: Callable[[list[list[int]]], Any],
        say: Callable[[str], object],
        n_best: int = 1,
    ) -> Iterator[list[Hypothesis]]:
        """Yield each line's best translations. `search` gives each source a list of (ids, score).

        `say` is told of the sentences that are left untranslated.
        """
        for window in _windows(lines):
            untranslated: list[_Sentence] = []
            layouts = [list(self._parts(line, number)) for number, line in window]
            runs = [part for parts in layouts for part in parts if isinstance(part, list)]
            jobs = [self._job(s, untranslated, n_best) for run in runs for s in run]
            found = iter(self._finished(jobs, search))
            if untranslated:
                say(_note(untranslated))
            for parts in layouts:
                choices = [
                    _best([next(found) for _ in part], join_sentences, n_best)
                    if isinstance(part, list)
                    else [Hypothesis(part, 0.0)]
                    for part in parts
                ]
                yield _best(choices, "".join, n_best)

    def encode(self, texts: Iterable[str]) -> list[list[int]]:
        return self.tokenizer.encode([self.prefixed(text) for text in texts])

    def prefixed(self, text: str) -> str:
        has_its_own = self.prefix and self.tokenizer.split_tag(text)[0]
        return text if has_its_own else _after(self.prefix, text)

    def _parts(self, string: str, number: int) -> Iterator[str | list[_Sentence]]:
        """Yield the runs of sentences in `string`, and the text around them, which is copied."""
        if not isinstance(string, str):
            raise InputError(f"translate() takes strings, but got {string!r:.60}.")
        prefix, longest = self.prefix, self.max_source_length
        for place, line in enumerate(_LAYOUT.split(nfc(string)) if string.strip(" \t") else ()):
            if place % 2:
                yield line
                continue
            yield line[: len(line) - len(line.lstrip())]
            tag, rest = self.tokenizer.split_tag(line.strip())
            prefix = tag or prefix
            text, spans = self._masked(rest)
            waiting = iter(spans)
            for run in re.split(rf"((?<!\s)\s*+{BREAK}[\s{BREAK}]*)", text):
                is_text = has_words(run)
                pieces = split_line(run, self.tokenizer.count, longest) if is_text else [run]
                yield [_Sentence(p, _taken(p, waiting), prefix, number) for p in pieces]
            yield line[len(line.rstrip()) :] if line.strip() else ""

    def _masked(self, line: str) -> tuple[str, list[Span]]:
        lacking = self.tokenizer.lacking(line)
        if "’" in lacking:  # Within a word it is spelling, which is translated with the word.
            line = re.sub(r"(?<=[^\W\d])’(?=[^\W\d])", "'", line)
        return masked(line, lacking, self.glossary.found(line) if self.glossary else ())

    def _job(self, sentence: _Sentence, untranslated: list[_Sentence], n_best: int) -> Job:
        """Translate a sentence, and again in parts if the model seems to have dropped one."""
        found = yield from self._attempted(sentence, untranslated)
        parts = possible_sentences(sentence.text)
        if len(parts) < 2 or not _lacks_a_part(found[0].text, sentence, len(parts)):
            return found
        waiting, choices = iter(sentence.spans), []
        for text in parts:
            part = sentence._replace(text=text, spans=_taken(text, waiting))
            choices.append((yield from self._attempted(part, untranslated)))
        return _best(choices, join_sentences, n_best)

    def _attempted(self, sentence: _Sentence, untranslated: list[_Sentence]) -> Job:
        """Translate by the first attempt that keeps every span, or else keep the source."""
        # Marks at the ends are no part of the grammar, so the model need not see them.
        text, waiting = sentence.text.strip(f"{MARK}{STOP} "), iter(sentence.spans)
        before, _, after = sentence.text.partition(text) if text else (sentence.text, "", "")
        before, spans = unmasked(before, _taken(before, waiting)), _taken(text, waiting)
        after = unmasked(after, list(waiting))

        def fits(source: str) -> bool:
            return self.tokenizer.count(source) <= self.max_source_length

        for source, restore in attempts(text, spans, fits) if has_words(text) else ():
            answers = yield _after(sentence.prefix, source)
            found = [
                (restore(answer) if any(map(str.isalnum, answer)) else None, score)
                for answer, score in answers
            ]
            if found and found[0][0]:
                # The model ends with a dot a sentence whose own last mark it did not see.
                dot = "." if after.startswith(tuple("!?؟।。！？:;…")) else ""
                return [Hypothesis(before + t.removesuffix(dot) + after, s) for t, s in found if t]
        if has_words(text) or any(span.kind == "letters" for span in spans):
            untranslated.append(sentence)
        return [Hypothesis(unmasked(sentence.text, sentence.spans), 0.0)]

    def _finished(self, jobs: list[Job], search: Callable[..., Any]) -> list[list[Hypothesis]]:
        """Run `jobs` side by side, with one search for all that they ask in each round."""
        results: list[list[Hypothesis]] = [[] for _ in jobs]
        answers: dict[int, Any] = dict.fromkeys(range(len(jobs)))
        while True:
            asked = {}
            for index, answer in answers.items():
                try:
                    asked[index] = jobs[index].send(answer)
                except StopIteration as done:
                    results[index] = done.value
            if not asked:
                return results
            outputs = search(self.tokenizer.encode(list(asked.values())))
            answers = {
                index: [Hypothesis(self._line_of(ids), score) for ids, score in found]
                for index, found in zip(asked, outputs, strict=True)
            }

    def _line_of(self, ids: Iterable[int]) -> str:
        return " ".join(self.tokenizer.decode(ids).splitlines()).strip()


class Translating:
    """`translate`, for a model or an export that has a `stream`."""

    task = "translate"

    def translate(
        self: Any,
        lines: str | Iterable[str],
        beam_size: int | None = None,
        prefix: str | None = None,
        **options: Any,
    ) -> Any:
        """Return one translation for each of `lines`, in order. A blank line stays blank.

        Line breaks, indentation, placeholders, tags, addresses, code and long numbers are kept.
        `beam_size` is 4 unless you sample; 1 is greedy. With `n_best`, each translation is a list
        of `Hypothesis`, best first. `glossary={"Save": "Sichern"}` fixes how terms are translated. For
        the other `options` see `SearchOptions`.
        """
        found = list(
            self.stream([lines] if isinstance(lines, str) else lines, beam_size, prefix, **options)
        )
        return found[0] if isinstance(lines, str) else found

    def translate_document(self: Any, path: str | os.PathLike[str], **options: Any) -> str:
        """Return the text of an SRT, WebVTT, PO, Markdown or HTML file, with only its prose translated.

        The `options` are those of `translate`.
        """
        if "n_best" in options:
            raise InputError("A document has room for one translation, so it takes no n_best.")
        text, say = read_document(path), functools.partial(print, file=sys.stderr)
        try:
            return translated_document(
                text, Path(path).suffix, lambda s: self.translate(s, **options), say
            )
        except InputError as error:
            raise InputError(f"{path}: {error}") from error


def _windows(lines: Iterable[str]) -> Iterator[list[tuple[int, str]]]:
    """Yield numbered lines, `WINDOW` at a time, or fewer if the next has yet to arrive."""
    window = []
    for numbered in enumerate(lines, 1):
        window.append(numbered)
        if len(window) == WINDOW or (isinstance(lines, ArrivingLines) and not lines.has_next):
            yield window
            window = []
    yield window


def _after(prefix: str, text: str) -> str:
    # A shell or a config file easily loses the space at the end of a prefix.
    return f"{prefix.rstrip()} {text}" if prefix else text


def _taken(text: str, spans: Iterator[Span]) -> list[Span]:
    return list(itertools.islice(spans, len(SPAN.findall(text))))


def _lacks_a_part(translation: str, source: _Sentence, parts: int) -> bool:
    is_short = len(translation) < len(unmasked(source.text, source.spans))
    return is_short and len(possible_sentences(translation)) < parts


def _best(
    choices: list[list[Hypothesis]], join: Callable[[list[str]], str], count: int
) -> list[Hypothesis]:
    """Return the `count` best ways to take one of each list of `choices`, joined."""
    if count == 1:
        firsts = [options[0] for options in choices]
        return [Hypothesis(join([h.text for h in firsts]), sum((h.score for h in firsts), 0.0))]
    # Each way is a score and a linked list of its texts, since copying them would take square time.
    ways: list[tuple[float, Any]] = [(0.0, None)]
    for options in choices:
        longer = [
            (total + score, (texts, text)) for total, texts in ways for text, score in options
        ]
        ways = heapq.nlargest(count, longer, key=lambda way: way[0])
    best = []
    for total, link in ways:
        backward = []
        while link:
            link, text = link
            backward.append(text)
        best.append(Hypothesis(join(backward[::-1]), total))
    return best


def _note(untranslated: list[_Sentence]) -> str:
    ordered = sorted(untranslated, key=lambda sentence: sentence.line)
    shown = [f"line {s.line} ({unmasked(s.text, s.spans)!r:.40})" for s in ordered]
    return (
        f"note: kept as in the source, since the model could not translate it: {listing(shown, 5)}."
    )
