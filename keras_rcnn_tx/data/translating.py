"""All that `translate` does around the search: lines become sentences and ids, and lines again.

It needs no Keras, so an export takes it along.
"""

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from keras_rcnn_tx.data.sentences import join_sentences, split_line
from keras_rcnn_tx.data.tokenizer import Tokenizer
from keras_rcnn_tx.errors import InputError

#: This many lines are held at a time, to batch those of like length.
WINDOW = 2048


class Hypothesis(NamedTuple):
    """A translation, and its log-probability divided by the length penalty."""

    text: str
    score: float


@dataclass(frozen=True)
class Lines:
    """A translator's settings for text; see `Translator`."""

    tokenizer: Tokenizer
    prefix: str
    split_above: int
    max_source_length: int

    def translate(
        self, lines: Iterable[str], search: Callable[[list[list[int]]], Any], n_best: int = 1
    ) -> Iterator[list[Hypothesis]]:
        """Yield each line's best translations. `search` gives each source a list of (ids, score)."""
        for window in itertools.batched(lines, WINDOW, strict=False):
            pieces = [self._pieces(line) for line in window]
            outputs = iter(search(self.encode(text for line in pieces for text in line)))
            for line in pieces:
                best = [Hypothesis("", 0.0)]
                for found in itertools.islice(outputs, len(line)):
                    options = [(self.tokenizer.decode(ids), score) for ids, score in found]
                    longer = (
                        Hypothesis(join_sentences(so_far.text, text), so_far.score + score)
                        for so_far, (text, score) in itertools.product(best, options)
                    )
                    best = heapq.nlargest(n_best, longer, key=lambda h: h.score)
                yield best

    def encode(self, texts: Iterable[str]) -> list[list[int]]:
        return self.tokenizer.encode([self.prefixed(text) for text in texts])

    def prefixed(self, text: str) -> str:
        # A shell or a config file easily loses the space at the end of a prefix.
        return f"{self.prefix.rstrip()} {text}" if self.prefix else text

    def _pieces(self, line: str) -> list[str]:
        if not isinstance(line, str):
            raise InputError(f"translate() takes strings, but got {line!r:.60}.")
        tag, line = self.tokenizer.split_tag(line)
        pieces = split_line(line, self.tokenizer.count, self.split_above, self.max_source_length)
        return [tag + piece for piece in pieces]
