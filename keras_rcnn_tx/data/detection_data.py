"""Labelled images, in the one form that every file format is read into."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.data.images import read_image
from keras_rcnn_tx.errors import InputError, listing


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """One image and its boxes, in the pixels of the upright image."""

    image: Path | np.ndarray
    size: tuple[int, int]  # height, width
    boxes: np.ndarray  # [M, 4], xyxy
    labels: np.ndarray  # [M]
    ignore: np.ndarray  # [M]: crowd or difficult, so neither object nor background
    crowd: np.ndarray | None = None  # [M]: one box around many objects
    areas: np.ndarray | None = None  # [M]: where the file records them, for COCO's size classes
    splits: frozenset[str] = frozenset()
    image_id: int | str | None = None


@dataclass(frozen=True, eq=False)
class DetectionData:
    """A sequence of `Sample`s, with the names of their classes and what was amiss in their files.

    >>> sample = Sample(Path("a.jpg"), (9, 9), np.ones((1, 4)), np.array([1]), np.array([False]))
    >>> DetectionData([sample], ["cat", "dog"]).class_counts()
    {'cat': 0, 'dog': 1}
    """

    samples: list[Sample] = field(repr=False)
    class_names: list[str]
    category_ids: list[int] | None = None
    problems: list[str] = field(default_factory=list, repr=False)

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def __getitem__(self, index: int) -> Sample:
        return self.samples[index]

    @property
    def splits(self) -> dict[str, int]:
        """The number of images in each split."""
        return dict(sorted(collections.Counter(s for x in self for s in x.splits).items()))

    def class_counts(self) -> dict[str, int]:
        counts = collections.Counter(label for sample in self for label in sample.labels.tolist())
        return {name: counts[label] for label, name in enumerate(self.class_names)}

    def subset(self, samples: Iterable[Sample]) -> "DetectionData":
        return replace(self, samples=list(samples))

    def readable(
        self, progress: Callable[[Iterable[Any]], Iterable[Any]] = iter
    ) -> "DetectionData":
        """Decode every image. Return the data without those that fail, which join `problems`."""

        def fault(sample: Sample) -> str | None:
            try:
                read_image(sample.image)
            except InputError as error:
                return f"{error}. It is left out."
            return None

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            faults = list(progress(pool.map(fault, self.samples)))
        whole = [sample for sample, fault in zip(self, faults, strict=True) if not fault]
        return replace(self, samples=whole, problems=[*self.problems, *filter(None, faults)])

    def hold_out(self, share: float, seed: int = 0) -> tuple["DetectionData", "DetectionData"]:
        """Split off about `share` of the images at random, but never most of any class's."""
        showing = collections.Counter(k for sample in self for k in set(sample.labels.tolist()))
        spare = {label: count // 3 for label, count in showing.items()}
        held: set[int] = set()
        for index in np.random.default_rng(seed).permutation(len(self)).tolist():
            labels = set(self[index].labels.tolist())
            if len(held) < round(share * len(self)) and all(spare[label] for label in labels):
                held.add(index)
                spare.update({label: spare[label] - 1 for label in labels})
        rest = self.subset(sample for index, sample in enumerate(self) if index not in held)
        return rest, self.subset(self[index] for index in sorted(held))

    def with_classes(self, class_names: Sequence[str]) -> "DetectionData":
        """Return the same data with labels that count through `class_names`, matched by name."""
        names = list(class_names)
        if names == self.class_names:
            return self
        unknown = [name for name, n in self.class_counts().items() if n and name not in names]
        if unknown:
            raise InputError(
                f"The data has classes that the model lacks: {listing(unknown)}. The model knows "
                f"{listing(names)}. Build or load it with class_names=data.class_names."
            )
        numbers = np.array(
            [names.index(n) if n in names else -1 for n in self.class_names], "int32"
        )
        samples = [replace(sample, labels=numbers[sample.labels]) for sample in self]
        return DetectionData(samples, names, None, self.problems)
