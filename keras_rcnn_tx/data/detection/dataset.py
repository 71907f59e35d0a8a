"""Labelled images, in the one form that every file format is read into."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

import numpy as np

from keras_rcnn_tx.runtime.conventions import check_keypoints, checked_proposals
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.fingerprints import of_images
from keras_rcnn_tx.runtime.images.reading import read_image
from keras_rcnn_tx.runtime.instances import Sample, labels_of
from keras_rcnn_tx.runtime.keypoints import Skeleton
from keras_rcnn_tx.runtime.machine import cores
from keras_rcnn_tx.runtime.masks import Cutout, as_column


@dataclass(frozen=True, eq=False)
class DetectionData:
    """A sequence of `Sample`s, with the names of their classes and what was amiss in their files.

    A slice of it is a data set too.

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

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> DetectionData: ...
    def __getitem__(self, index: int | slice) -> Sample | DetectionData:
        return self.subset(self.samples[index]) if isinstance(index, slice) else self.samples[index]

    @property
    def splits(self) -> dict[str, int]:
        """The number of images in each split."""
        return dict(sorted(collections.Counter(s for x in self for s in x.splits).items()))

    def class_counts(self) -> dict[str, int]:
        counts = collections.Counter(label for sample in self for label in sample.labels.tolist())
        return {name: counts[label] for label, name in enumerate(self.class_names)}

    @property
    def has_objects(self) -> bool:
        return any((~sample.ignore).any() for sample in self)

    @property
    def has_masks(self) -> bool:
        return any(sample.cutouts is not None and any(sample.cutouts) for sample in self)

    @property
    def skeleton(self) -> Skeleton | None:
        """The names of the keypoints and their links, if the objects have any."""
        return next((sample.skeleton for sample in self if sample.skeleton), None)

    def object_sides(self, scales: Any = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return the (width, height) [N, 2] and the labels [N] of all objects, with a scale an image."""
        counts = [len(sample.labels) for sample in self]
        boxes, labels, ignore = (
            np.concatenate([getattr(s, name) for s in self])
            for name in ("boxes", "labels", "ignore")
        )
        factors = np.repeat(np.broadcast_to(scales, len(self)), counts)[:, None]
        return ((boxes[:, 2:] - boxes[:, :2]) * factors)[~ignore], labels[~ignore]

    def contents(self) -> Iterator[Any]:
        """Yield arrays and plain values that tell this data from any other."""
        for sample in self:
            if isinstance(sample.image, str | os.PathLike):
                yield Path(sample.image).name, Path(sample.image).stat().st_size
            else:
                yield np.asarray(sample.image)
            yield from (sample.boxes, sample.labels, sample.ignore, sample.proposals)
            yield from (sample.extras or {}).values()
            if sample.keypoints is not None:
                yield sample.keypoints
            if sample.cutouts is not None:
                yield from (cutout and cutout.window for cutout in sample.cutouts)

    def fingerprints(self) -> np.ndarray:
        return of_images(sample.image for sample in self)

    def subset(self, samples: Iterable[Sample]) -> DetectionData:
        # A large data set's samples are a table, which stays one.
        return replace(self, samples=getattr(self.samples, "taking", list)(samples))

    def with_proposals(self, proposals: Sequence[Any]) -> DetectionData:
        """Return the same data with boxes [R, 4] for each image, in place of selective search's."""
        pairs = self._beside(proposals, "proposals")
        return self.subset(replace(s, proposals=checked_proposals(boxes)) for s, boxes in pairs)

    def with_target(self, name: str, values: Sequence[Any]) -> DetectionData:
        """Return the same data with a further target [M, ...] for each image's M boxes."""
        for number, (sample, value) in enumerate(self._beside(values, name)):
            if len(value) != len(sample.labels):
                raise InputError(
                    f"Image {number} has {len(sample.labels)} boxes, but {len(value)} of '{name}'."
                )
        # An image without boxes cannot show the target's type and shape, so all are joined first.
        joined = np.concatenate([value for value in values if len(value)] or [np.zeros(0)])
        columns = np.split(joined, np.cumsum([len(value) for value in values])[:-1])
        return self.subset(
            replace(sample, extras={**(sample.extras or {}), name: column})
            for sample, column in zip(self, columns, strict=True)
        )

    def with_masks(self, masks: Sequence[Any]) -> DetectionData:
        """Return the same data with masks [M, H, W] for each image's M boxes."""
        samples = []
        for number, (sample, own) in enumerate(self._beside(masks, "masks")):
            if [np.shape(mask) for mask in own] != [tuple(sample.size)] * len(sample.labels):
                raise InputError(
                    f"Image {number} needs {len(sample.labels)} masks of {sample.size}."
                )
            samples.append(replace(sample, cutouts=as_column(map(Cutout.of, own))))
        return self.subset(samples)

    def with_keypoints(
        self, skeleton: Skeleton | Sequence[str], points: Sequence[Any]
    ) -> DetectionData:
        """Return the same data with `points` [M, K, 3] for each image: x, y and visibility."""
        skeleton = skeleton if isinstance(skeleton, Skeleton) else Skeleton(skeleton)
        samples = []
        for sample, own in self._beside(points, "keypoints"):
            own = np.asarray(own if len(own) else np.zeros((0, len(skeleton.names), 3)), "float32")
            check_keypoints({"labels": sample.labels, "keypoints": own}, len(skeleton.names))
            samples.append(replace(sample, keypoints=own, skeleton=skeleton))
        return self.subset(samples)

    def with_skeleton(self, skeleton: Skeleton) -> DetectionData:
        """Return the same data with the keypoints of `skeleton`, matched by name."""
        own = self.skeleton
        unknown = [name for name in skeleton.names if not own or name not in own.names]
        if unknown and (own or self.has_objects):
            known = f"the keypoints {listing(own.names, 30)}" if own else "no keypoints"
            raise InputError(f"The model finds {listing(unknown)}, but the data has {known}.")
        order = own.numbers_of(skeleton.names) if own else []
        if own and own.twins and not skeleton.twins and {own.twins[k] for k in order} == set(order):
            skeleton = replace(skeleton, twins=[order.index(own.twins[k]) for k in order])
        nothing = (len(skeleton.names), 3)
        points = [
            np.zeros((len(s.labels), *nothing)) if s.keypoints is None else s.keypoints[:, order]
            for s in self
        ]
        return self.with_keypoints(skeleton, points)

    def _beside(self, values: Sequence[Any], name: str) -> Iterator[tuple[Sample, Any]]:
        if len(values) != len(self):
            raise InputError(f"There are {len(self)} images, but {name} for {len(values)}.")
        return zip(self, values, strict=True)

    def readable(self, progress: Callable[[Iterable[Any]], Iterable[Any]] = iter) -> DetectionData:
        """Decode every image. Return the data without those that fail, which join `problems`."""

        def fault(sample: Sample) -> str | None:
            try:
                read_image(sample.image)
            except InputError as error:
                return f"{error}. It is left out."
            return None

        with ThreadPoolExecutor(cores()) as pool:
            faults = list(progress(pool.map(fault, self.samples, buffersize=256)))
        whole = self.subset(sample for sample, fault in zip(self, faults, strict=True) if not fault)
        return replace(whole, problems=[*self.problems, *filter(None, faults)])

    def hold_out(self, share: float, seed: int = 0) -> tuple[DetectionData, DetectionData]:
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

    def classes_in_turn(self, seed: int = 0) -> DetectionData:
        """Return the images shuffled so that any first part of them shows the classes evenly."""
        seen: collections.Counter[int] = collections.Counter()
        turns: list[tuple[int, int, int]] = []
        for index in np.random.default_rng(seed).permutation(len(self)).tolist():
            labels = set(self[index].labels.tolist()) or {-1}
            seen.update(labels)
            turns.append((min(seen[label] for label in labels), len(turns), index))
        return self.subset(self[index] for *_, index in sorted(turns))

    def renamed(self, names: Mapping[str, str]) -> DetectionData:
        """Return the same data with classes renamed, from old to new. Those of one new name merge."""
        labels_of(list(names), self.class_names)
        return self._relabelled([names.get(name, name) for name in self.class_names])

    def without_classes(self, *names: str) -> DetectionData:
        """Return the same images without the objects of these classes, which become background."""
        labels_of(names, self.class_names)
        return self._relabelled([None if name in names else name for name in self.class_names])

    def _relabelled(self, new: Sequence[str | None]) -> DetectionData:
        names = [name for name in dict.fromkeys(new) if name is not None]
        numbers = np.array([-1 if name is None else names.index(name) for name in new], "int32")
        samples = [
            replace(s, labels=numbers[s.labels]).keeping(numbers[s.labels] >= 0) for s in self
        ]
        ids = self.category_ids and [self.category_ids[new.index(name)] for name in names]
        return DetectionData(samples, names, ids, self.problems)

    def with_classes(self, class_names: Sequence[str]) -> DetectionData:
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
