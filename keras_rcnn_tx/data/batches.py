"""An epoch's plan: which examples go together, in which shape and in which order."""

import copy
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_rcnn_tx.runtime.errors import InputError


class Group(NamedTuple):
    """Examples that are padded to one shape."""

    shape: Any
    batch_size: int
    indices: Sequence[int] | np.ndarray


class Batches(keras.utils.PyDataset):
    """Cuts each bucket of examples into batches. In `training`, every epoch is shuffled afresh.

    A short last batch would be one more shape to compile, so in training it is filled up with
    examples from the start of its bucket, unless `full` is off.
    """

    def __init__(
        self, buckets: Sequence[Any], training: bool, seed: int | None, full: bool = True
    ) -> None:
        super().__init__()
        self.buckets = [Group(*bucket) for bucket in buckets]
        if not self.buckets:
            raise InputError("There are no examples to make batches of.")
        if any(bucket.batch_size < 1 for bucket in self.buckets):
            raise InputError("The batch size must be 1 or more.")
        self.training = training
        self.full = full
        self.seed = random.getrandbits(32) if seed is None else seed
        self.start_epoch(0)

    def start_epoch(self, epoch: int) -> None:
        rng = np.random.default_rng((self.seed, epoch))
        plan = []
        for shape, size, indices in self.buckets:
            order = np.asarray(indices)
            if self.training:
                spare = -len(order) % size if self.full else 0
                order = np.resize(self.shuffled(order, rng), len(order) + spare)
            plan += [Group(shape, size, order[i : i + size]) for i in range(0, len(order), size)]
        mixed = self.training and len(self.buckets) > 1
        self.plan = [plan[i] for i in rng.permutation(len(plan))] if mixed else plan
        self.epoch = epoch

    def shuffled(self, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(indices)

    def on_epoch_end(self) -> None:
        self.start_epoch(self.epoch + self.training)

    @property
    def uniform(self) -> bool:
        """Whether every batch has the same shape."""
        return self.training and self.full and len(self.buckets) == 1

    def size(self, index: int) -> int:
        return len(self.plan[index].indices)

    def rows(self, index: int, rows: np.ndarray) -> Any:
        """Return only these `rows` of a batch."""
        return keras.tree.map_structure(lambda array: array[rows], self[index])

    def describe(self, index: int) -> list[str]:
        """Return where the examples of a batch came from."""
        raise NotImplementedError

    def contents(self) -> Iterator[Any]:
        """Yield arrays and plain values that tell these examples from any others."""
        raise NotImplementedError

    def fingerprints(self) -> np.ndarray:
        """Return a number for each example, by which a model can know it again."""
        return np.zeros(0, "uint64")

    def __len__(self) -> int:
        return len(self.plan)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))


class Steps(keras.utils.PyDataset):
    """The batches of one epoch after another without end, so that a step's number names its batch.

    `fit` takes each batch in so many `parts`.
    """

    def __init__(self, batches: Batches, first_step: int = 0, parts: int = 1) -> None:
        super().__init__()
        self.batches = batches
        self._epochs: dict[int, Batches | None] = {}
        self.first_step = first_step
        self.parts = parts
        self.uniform = batches.uniform

    @property
    def num_batches(self) -> None:
        return None

    def __getitem__(self, index: int) -> Any:
        batches, place = self._place(index)
        return batches[place]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, itertools.count())

    def size(self, index: int) -> int:
        batches, place = self._place(index)
        return batches.size(place)

    def rows(self, index: int, rows: np.ndarray) -> Any:
        batches, place = self._place(index)
        return batches.rows(place, rows)

    def describe(self, index: int) -> list[str]:
        batches, place = self._place(index)
        return batches.describe(place)

    def _place(self, index: int) -> tuple[Batches, int]:
        """Each epoch has its own copy of the batches, so that threads can work on two at once."""
        epoch, place = divmod(self.first_step + index, len(self.batches))
        if (batches := self._epochs.get(epoch)) is None:
            batches = copy.copy(self.batches)
            if batches.epoch != epoch:
                batches.start_epoch(epoch)
            self._epochs = {epoch: batches, epoch - 1: self._epochs.get(epoch - 1)}
        return batches, place
