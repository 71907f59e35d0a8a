"""Pairs of token ids as padded batches of about equal token count, in a few length buckets."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_rcnn_tx.data.batches import Batches, Group
from keras_rcnn_tx.data.cache import key_of
from keras_rcnn_tx.data.text.store import NUMBERS_A_CHUNK, Side, by_chunks
from keras_rcnn_tx.runtime.errors import InputError


class TranslationBatches(Batches):
    """`(source, target)` ids for `fit`. Made by a translator's `batches`.

    `dropped` counts the pairs that had a side of more than `max_length` tokens. With `rows`, only those
    pairs are used.
    """

    def __init__(
        self,
        sources: Side,
        targets: Side,
        pad_id: int,
        batch_tokens: int,
        max_length: int,
        buckets: int,
        training: bool,
        seed: int | None,
        rows: np.ndarray | None = None,
    ) -> None:
        self.sides = (sources, targets)
        self.pad_id = pad_id
        rows = np.arange(len(sources.lengths), dtype="uint32") if rows is None else rows
        self.kept = by_chunks(lambda own: own[self._longer(own) <= max_length], rows)
        self.dropped = len(rows) - len(self.kept)
        self.key = sources.key and key_of(sources.key, targets.key, self.kept)
        if not len(self.kept):
            raise InputError(
                f"Every pair has a side of more than {max_length} tokens. Put one sentence on each line."
            )
        super().__init__(self._groups(batch_tokens, buckets), training, seed)

    def _longer(self, pairs: np.ndarray) -> np.ndarray:
        return np.maximum(*(side.lengths[pairs] for side in self.sides))

    def _longest(self, pairs: np.ndarray) -> np.ndarray:
        """Return the most tokens that any of `pairs` has, on each side."""
        each = by_chunks(lambda own: np.array([[s.lengths[own].max() for s in self.sides]]), pairs)
        return each.max(axis=0)

    def _groups(self, batch_tokens: int, buckets: int) -> list[Group]:
        lengths = self._longer(self.kept[:: len(self.kept) // NUMBERS_A_CHUNK + 1])
        # A small corpus does not fill many buckets, and each costs a compilation.
        buckets = int(np.clip(lengths.sum() // (4 * batch_tokens), 1, buckets))
        bounds = bucket_bounds(lengths, buckets)[:-1]
        bucket = by_chunks(
            lambda own: np.searchsorted(bounds, self._longer(own)).astype("uint8"), self.kept
        )
        members = (self.kept[bucket == number] for number in range(len(bounds) + 1))
        return [
            self._group(tuple(self._longest(own).tolist()), own, batch_tokens) for own in members
        ]

    @staticmethod
    def _group(shape: tuple[int, ...], rows: np.ndarray, batch_tokens: int) -> Group:
        steps = np.ceil(len(rows) / max(batch_tokens // max(shape), 1))
        return Group(shape, int(np.ceil(len(rows) / steps)), rows)

    def _pairs(self, index: int) -> Any:
        return self.plan[index].indices

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        shape, _, indices = self.plan[index]
        batch = []
        for side, width in zip(self.sides, shape, strict=True):
            rows = side.ids.take(side.starts[indices, None] + np.arange(width), mode="clip")
            batch.append(
                np.where(np.arange(width) < side.lengths[indices, None], rows, self.pad_id)
            )
        return tuple(batch)

    def contents(self) -> Iterator[Any]:
        return iter([self.key] if self.key else [a for s in self.sides for a in (s.ids, s.lengths)])

    def fingerprints(self) -> np.ndarray:
        return self.sides[0].fingerprints(self.kept)

    def describe(self, index: int) -> list[str]:
        return [f"{self.sides[0].texts[i]!r:.40}" for i in self._pairs(index)]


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
