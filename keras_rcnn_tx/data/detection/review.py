"""What in a data set would spoil training or its scores, though every file in it is sound."""

import collections
from pathlib import Path

from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.runtime.errors import listing

#: A class needs about so many objects in training, in so many images.
LEAST_OBJECTS, LEAST_IMAGES = 10, 5
SCORED = frozenset({"val", "test"})


def review(data: DetectionData) -> list[str]:
    """Return a warning for each rare class, each class that training lacks, and images in two splits."""
    return [*_class_warnings(data), *_leaks(data)]


def _class_warnings(data: DetectionData) -> list[str]:
    training = [s for s in data if "train" in s.splits or not s.splits & SCORED]
    each = [s.labels[~s.ignore].tolist() for s in training]
    objects = collections.Counter(label for labels in each for label in labels)
    images = collections.Counter(label for labels in each for label in set(labels))
    warnings = []
    for label, name in enumerate(data.class_names if training else ()):
        if objects[label] and (objects[label] < LEAST_OBJECTS or images[label] < LEAST_IMAGES):
            warnings.append(
                f"'{name}' is too rare to learn: training has {objects[label]} of it, in {images[label]} "
                "images. Label more, or use --rename-class or --drop-class."
            )
        elif not objects[label] and (
            splits := {k for s in data if label in s.labels for k in s.splits & SCORED}
        ):
            warnings.append(
                f"'{name}' is only in {' and '.join(sorted(splits))}, so it will score 0."
            )
    return warnings


def _leaks(data: DetectionData) -> list[str]:
    if len(data.splits) < 2:
        return []
    copies = collections.defaultdict(list)
    for fingerprint, sample in zip(data.fingerprints().tolist(), data, strict=True):
        copies[fingerprint].append(sample)
    shared = collections.defaultdict(list)
    for samples in copies.values():
        if len(splits := {split for s in samples for split in s.splits & (SCORED | {"train"})}) > 1:
            names = (s.image.name if isinstance(s.image, Path) else "an array" for s in samples)
            shared[" and ".join(sorted(splits))].append(" = ".join(names))
    return [
        f"The same image is in {splits}, which flatters the scores: {listing(names, 5)}."
        for splits, names in shared.items()
    ]
