"""The labels of very many images as a few arrays on disk."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.data.cache import Arrays, packed_texts, text_at
from keras_rcnn_tx.runtime.instances import Sample


@dataclass(frozen=True, eq=False, slots=True)
class _Row(Sample):
    """A sample as its table has it. Any changed copy forgets where it came from."""

    origin: Any = field(default=None, init=False, repr=False)


@dataclass(frozen=True, eq=False)
class SampleTable(Sequence[Sample]):
    """Makes each `Sample` of these `rows` when it is asked for."""

    arrays: Arrays
    splits: list[frozenset[str]]
    rows: np.ndarray

    @staticmethod
    def pieces(
        samples: Sequence[Sample], splits: dict[frozenset[str], int], sizes: list[int]
    ) -> Iterator[Arrays]:
        """Yield all arrays but the labels. It updates the numbers of the `splits`, and the `sizes` so far."""
        for chunk in itertools.batched(samples, 20_000, strict=False):
            names, name_ends = packed_texts(
                (json.dumps([str(s.image), s.image_id]) for s in chunk), sizes[0]
            )
            ends = sizes[1] + np.cumsum([len(s.labels) for s in chunk])
            sizes[:] = [name_ends[-1], ends[-1]]
            areas = [np.full(len(s.labels), np.nan) if s.areas is None else s.areas for s in chunk]
            yield {
                **{
                    n: np.concatenate([getattr(s, n) for s in chunk])
                    for n in ("boxes", "ignore", "crowd")
                },
                **{"names": names, "name_ends": name_ends, "ends": ends},
                "areas": np.concatenate(areas, dtype="float32"),
                "facts": np.array(
                    [(*s.size, splits.setdefault(s.splits, len(splits))) for s in chunk], "int32"
                ),
            }

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return replace(self, rows=self.rows[index])
        row, arrays = int(self.rows[index]), self.arrays
        first, last = int(arrays["ends"][row - 1]) if row else 0, int(arrays["ends"][row])
        path, image_id = json.loads(text_at(arrays["names"], arrays["name_ends"], row))
        height, width, splits = arrays["facts"][3 * row : 3 * row + 3].tolist()
        labels, ignore, crowd, areas = (
            arrays[n][first:last] for n in ("labels", "ignore", "crowd", "areas")
        )
        boxes, has_areas = (
            arrays["boxes"][4 * first : 4 * last].reshape(-1, 4),
            not (len(areas) and np.isnan(areas[0])),
        )
        sample = _Row(
            Path(path),
            (height, width),
            boxes,
            labels,
            ignore,
            crowd,
            areas if has_areas else None,
            self.splits[splits],
            image_id,
        )
        object.__setattr__(sample, "origin", (id(arrays), row))
        return sample

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def taking(self, samples: Iterable[Sample]) -> Sequence[Sample]:
        """Return `samples` as a table too, if they are all this one's, and else as a list."""
        rows, samples = list[Any](), iter(samples)
        for sample in samples:
            table, row = getattr(sample, "origin", None) or (None, None)
            if table != id(self.arrays):
                return [*replace(self, rows=np.array(rows, int)), sample, *samples]
            rows.append(row)
        return replace(self, rows=np.array(rows, int))
