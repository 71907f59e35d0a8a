"""Pairs of token ids packed side by side into rows, so that batches have one shape and no padding."""

import itertools
from collections.abc import Iterator

import numpy as np

from keras_rcnn_tx.data.batches import Group
from keras_rcnn_tx.data.cache import Arrays, kept_arrays, key_of
from keras_rcnn_tx.data.text.batches import TranslationBatches
from keras_rcnn_tx.data.text.store import NUMBERS_A_CHUNK, by_chunks

#: Attention's cost grows with a row's width, and the waste at its end shrinks.
USUAL_WIDTH, WIDEST_FOR_ALL = 56, 96
OPEN_ROWS, PACKED_AT_ONCE = 48, 100_000


class PackedBatches(TranslationBatches):
    """`({"packed": source}, target)`, where a row holds several sentences, each with its end id."""

    def __getitem__(self, index: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        shape, _, rows = self.plan[index]
        pairs, sides = self._pairs(index), []
        counts = self._counts[rows]
        for side, width in zip(self.sides, shape, strict=True):
            sizes = side.lengths[pairs]
            tokens = np.repeat(side.starts[pairs] - np.cumsum(sizes) + sizes, sizes)
            filled = np.add.reduceat(sizes, np.cumsum(counts) - counts)
            sides.append(np.full((len(rows), width), self.pad_id, "int32"))
            sides[-1][np.arange(width) < filled[:, None]] = side.ids[
                tokens + np.arange(len(tokens))
            ]
        return {"packed": sides[0]}, sides[1]

    def _groups(self, batch_tokens: int, buckets: int) -> list[Group]:
        packing = kept_arrays(self.key and key_of(self.key, "packed"), self._packing)
        self._members, self._counts, self._ends = (
            packing[n] for n in ("members", "counts", "ends")
        )
        return [
            self._group(tuple(shape), np.arange(first, last, dtype="uint32"), batch_tokens)
            for *shape, first, last in packing["groups"].reshape(-1, 4).tolist()
        ]

    def _packing(self) -> Iterator[Arrays]:
        """Yield the pairs of each row in turn, and for each group its widths and its range of rows."""
        longer = self._longer(self.kept[:: len(self.kept) // NUMBERS_A_CHUNK + 1])
        usual, rows_before, pairs_before = max(np.percentile(longer, 98), USUAL_WIDTH), 0, 0
        limit = (
            usual if self._longest(self.kept).max() > max(WIDEST_FOR_ALL, 1.3 * usual) else np.inf
        )
        is_long = by_chunks(lambda own: self._longer(own) > limit, self.kept)
        for pairs in filter(len, (self.kept[~is_long], self.kept[is_long])):
            shape, first = self._widths(pairs), rows_before
            np.random.default_rng(0).shuffle(pairs)
            for chunk in np.array_split(pairs, len(pairs) // PACKED_AT_ONCE + 1):
                lengths = np.stack([side.lengths[chunk] for side in self.sides], axis=1)
                rows = pack(np.arange(len(chunk)), lengths, shape)
                counts = np.array([len(row) for row in rows], "int32")
                members = chunk[np.fromiter(itertools.chain.from_iterable(rows), int)]
                yield {
                    "members": members,
                    "counts": counts,
                    "ends": pairs_before + np.cumsum(counts),
                }
                rows_before, pairs_before = rows_before + len(rows), pairs_before + len(chunk)
            yield {"groups": np.array([*shape, first, rows_before])}

    def _widths(self, pairs: np.ndarray) -> tuple[int, ...]:
        totals = np.array(
            [side.lengths[pairs[:: len(pairs) // NUMBERS_A_CHUNK + 1]].sum() for side in self.sides]
        )
        widths = np.maximum(self._longest(pairs), USUAL_WIDTH * totals / totals.max())
        # Both sides should run out of room together.
        widths = np.minimum(totals * (widths / totals).max(), widths.max())
        return tuple(int(-(-width // 8) * 8) for width in widths)

    def _pairs(self, index: int) -> np.ndarray:
        spans = ((self._ends[r] - self._counts[r], self._ends[r]) for r in self.plan[index].indices)
        return np.concatenate([self._members[start:end] for start, end in spans])


def pack(pairs: np.ndarray, lengths: np.ndarray, widths: tuple[int, ...]) -> list[list[int]]:
    """Put each of `pairs` in the oldest of a few open rows that has room for both its `lengths`.

    >>> pack(np.arange(3), np.array([[3, 3], [3, 2], [1, 1]]), (4, 4))
    [[0, 2], [1]]
    """
    rows: list[list[int]] = []
    room: list[list[int]] = []  # for each open row: its number, and what is left on each side
    for pair, (source, target) in zip(pairs.tolist(), lengths[pairs].tolist(), strict=True):
        for left in room:
            if source <= left[1] and target <= left[2]:
                break
        else:
            left = [len(rows), *widths]
            rows.append([])
            room = [*room[-OPEN_ROWS:], left]
        rows[left[0]].append(pair)
        left[1:] = left[1] - source, left[2] - target
    return rows
