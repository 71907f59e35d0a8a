"""Pairs of token ids packed side by side into rows, so that batches have one shape and no padding."""

import numpy as np

from keras_rcnn_tx.data.batches import Group
from keras_rcnn_tx.data.text.batches import TranslationBatches

#: Attention's cost grows with a row's width, and the waste at its end shrinks.
USUAL_WIDTH, WIDEST_FOR_ALL = 56, 96
OPEN_ROWS = 48


class PackedBatches(TranslationBatches):
    """`({"packed": source}, target)`, where a row holds several sentences, each with its end id."""

    def __getitem__(self, index: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        shape, _, rows = self.plan[index]
        pairs, sides = self._pairs(index), []
        for (ids, lengths), starts, width in zip(self.sides, self._starts, shape, strict=True):
            sizes = lengths[pairs]
            tokens = np.repeat(starts[pairs] - np.cumsum(sizes) + sizes, sizes)
            filled = np.add.reduceat(sizes, np.cumsum(self._counts[rows]) - self._counts[rows])
            sides.append(np.full((len(rows), width), self.pad_id, "int32"))
            sides[-1][np.arange(width) < filled[:, None]] = ids[tokens + np.arange(len(tokens))]
        return {"packed": sides[0]}, sides[1]

    def _groups(self, batch_tokens: int, buckets: int) -> list[Group]:
        lengths = np.stack([side.lengths for side in self.sides], axis=1)
        longer = lengths[self.kept].max(axis=1)
        usual = max(np.percentile(longer, 98), USUAL_WIDTH)
        is_long = (longer > usual) & (longer.max() > max(WIDEST_FOR_ALL, 1.3 * usual))
        groups = []
        rows: list[list[int]] = []
        for pairs in (self.kept[~is_long], self.kept[is_long]):
            if not len(pairs):
                continue
            totals = lengths[pairs].sum(axis=0)
            widths = np.maximum(lengths[pairs].max(axis=0), USUAL_WIDTH * totals / totals.max())
            # Both sides should run out of room together.
            widths = np.minimum(totals * (widths / totals).max(), widths.max())
            shape = tuple(int(-(-width // 8) * 8) for width in widths)
            first = len(rows)
            rows += pack(np.random.default_rng(0).permutation(pairs), lengths, shape)
            groups.append(self._group(shape, np.arange(first, len(rows)), batch_tokens))
        self._counts = np.array([len(row) for row in rows])
        self._members, self._ends = np.concatenate(rows), np.cumsum(self._counts)
        return groups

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
