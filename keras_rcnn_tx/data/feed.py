"""Batches on their way into `fit`: read ahead, and shared evenly between devices."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx import backend
from keras_rcnn_tx.data.batches import Batches, Steps
from keras_rcnn_tx.runtime.machine import cores

#: The images of one batch are decoded side by side, and keep about so many cores busy.
CORES_A_BATCH, MOST_AHEAD = 4, 16


class ArrayBatches(Batches):
    """Rows of arrays, cut as `fit` cuts them: the last batch may be short."""

    def __init__(self, arrays: tuple[Any, ...], batch_size: int, shuffle: bool) -> None:
        self.arrays = arrays
        rows = range(len(keras.tree.flatten(self.arrays)[0]))
        super().__init__([(None, batch_size, rows)], shuffle, None, full=False)

    def __getitem__(self, index: int) -> Any:
        return keras.tree.map_structure(lambda x: x[self.plan[index].indices], self.arrays)


class Feed(keras.utils.PyDataset):
    """Makes `batches` while those before them train: one at a time, or for a GPU as the cores allow.

    With several devices, a batch is filled to a multiple of their number with rows whose targets
    are `blank` and count for nothing. With several processes, each makes only its own rows. `Steps`
    of several `parts` come one part at a time, filled in the same way.
    """

    def __init__(self, batches: Batches | Steps, blank: Callable[[Any], Any]) -> None:
        super().__init__()
        self.batches = batches
        self.blank = blank
        self.replicas = backend.replicas()
        self.rank, self.processes = backend.process()
        self.parts = getattr(batches, "parts", 1)
        self.uniform = batches.uniform
        self.is_shuffled = getattr(batches, "training", True)
        self._ahead = max(min(cores() // CORES_A_BATCH, MOST_AHEAD), 1) if backend.gpu() else 1
        self._threads = ThreadPoolExecutor(self._ahead)
        self._next: dict[int, Future[Any]] = {}
        if self.processes > 1 and isinstance(batches, Batches):
            batches.seed = backend.gathered(batches.seed)[0]
            batches.start_epoch(batches.epoch)

    @property
    def num_batches(self) -> int | None:
        return self.batches.num_batches

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Any:
        wanted = range(index, min(index + 1 + self._ahead, self.num_batches or 2**62))
        self._next = {i: self._next.get(i) or self._threads.submit(self._made, i) for i in wanted}
        return self._next.pop(index).result()

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self.num_batches or 2**62))

    def on_epoch_begin(self) -> None:
        self.batches.on_epoch_begin()

    def on_epoch_end(self) -> None:
        wait(self._next.values())
        self.batches.on_epoch_end()
        self._next = {}

    def _made(self, index: int) -> Any:
        if self.replicas == self.parts == 1:
            return self.batches[index]
        index, part = divmod(index, self.parts)
        size = self.batches.size(index)
        rows = filled_rows(size, self.replicas * self.parts).reshape(self.parts, self.processes, -1)
        rows = rows[part, self.rank]
        return with_blanks(self.batches.rows(index, rows % size), rows < size, self.blank)


def filled_rows(size: int, multiple: int) -> np.ndarray:
    """Return the numbers of `size` rows, and of as many more as reach a `multiple`."""
    return np.arange(size + -size % multiple)


def with_blanks(batch: Any, is_real: np.ndarray, blank: Callable[[Any], Any]) -> Any:
    """Return `batch` with `blank` targets in the rows that are not real."""
    inputs, targets, *weights = batch

    def merged(real: np.ndarray, blank: np.ndarray) -> np.ndarray:
        return np.where(is_real.reshape(-1, *[1] * (real.ndim - 1)), real, blank)

    return inputs, keras.tree.map_structure(merged, targets, blank(targets)), *weights
