"""Pairs of token ids as padded batches of about equal token count, in a few length buckets."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_rcnn_tx.data.batches import Batches, Group
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.fingerprints import of_sentences
from keras_rcnn_tx.runtime.text.tokenizer import Ragged


class TranslationBatches(Batches):
    """`(source, target)` ids for `fit`. Made by a translator's `batches`.

    `dropped` counts the pairs that had a side of more than `max_length` tokens.
    """

    def __init__(
        self,
        sources: Ragged,
        targets: Ragged,
        pad_id: int,
        batch_tokens: int,
        max_length: int,
        buckets: int,
        training: bool,
        seed: int | None,
        texts: Sequence[str],
    ) -> None:
        self.sides = (sources, targets)
        self.pad_id = pad_id
        self.texts = texts
        self._starts = [np.cumsum(side.lengths) - side.lengths for side in self.sides]
        lengths = np.maximum(sources.lengths, targets.lengths)
        self.kept = np.flatnonzero(lengths <= max_length)
        self.dropped = len(lengths) - len(self.kept)
        if not len(self.kept):
            raise InputError(
                f"Every pair has a side of more than {max_length} tokens. Put one sentence on each line."
            )
        super().__init__(self._groups(batch_tokens, buckets), training, seed)

    def _groups(self, batch_tokens: int, buckets: int) -> list[Group]:
        lengths = np.maximum(*(side.lengths[self.kept] for side in self.sides))
        # A small corpus does not fill many buckets, and each costs a compilation.
        buckets = int(np.clip(lengths.sum() // (4 * batch_tokens), 1, buckets))
        bucket = np.searchsorted(bucket_bounds(lengths, buckets), lengths)
        groups = []
        for pairs in (self.kept[bucket == number] for number in np.unique(bucket)):
            shape = tuple(int(side.lengths[pairs].max()) for side in self.sides)
            groups.append(self._group(shape, pairs, batch_tokens))
        return groups

    @staticmethod
    def _group(shape: tuple[int, ...], rows: np.ndarray, batch_tokens: int) -> Group:
        steps = np.ceil(len(rows) / max(batch_tokens // max(shape), 1))
        return Group(shape, int(np.ceil(len(rows) / steps)), rows)

    def _pairs(self, index: int) -> Any:
        return self.plan[index].indices

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        shape, _, indices = self.plan[index]
        batch = []
        for (ids, lengths), starts, width in zip(self.sides, self._starts, shape, strict=True):
            rows = ids.take(starts[indices, None] + np.arange(width), mode="clip")
            batch.append(np.where(np.arange(width) < lengths[indices, None], rows, self.pad_id))
        return tuple(batch)

    def contents(self) -> Iterator[np.ndarray]:
        return (array for side in self.sides for array in side)

    def fingerprints(self) -> np.ndarray:
        return of_sentences(self.texts[index] for index in self.kept.tolist())

    def describe(self, index: int) -> list[str]:
        return [f"{self.texts[i]!r:.40}" for i in self._pairs(index)]


def bucket_bounds(lengths: np.ndarray, count: int) -> list[int]:
    """Return up to `count` upper bounds that pad `lengths` to the fewest tokens.

    >>> bucket_bounds(np.array([2, 2, 3, 9, 10]), 2)
    [3, 10]
    """
    values, frequencies = np.unique(lengths, return_counts=True)
    below = np.concatenate([[0], np.cumsum(frequencies)])
    # best[j]: the cost and the bounds of the cheapest way to hold the j shortest lengths.
    best: list[tuple[float, list[int]]] = [(0, []), *[(np.inf, [])] * len(values)]
    for _ in range(count):
        best[1:] = [
            min(
                (best[i][0] + (below[j] - below[i]) * bound, [*best[i][1], bound]) for i in range(j)
            )
            for j, bound in enumerate(values.tolist(), 1)
        ]
    return best[-1][1]
