"""Whether a data set's images may be mirrored: only if its objects already come both ways round.

A class that does gives a mirror nothing to spoil. One that does not, such as an arrow or a letter,
may have a twin that a mirror would turn it into.
"""

import itertools
import math
import re

import numpy as np
from PIL import Image

from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.runtime.detect import prepared
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.images.reading import read_image
from keras_rcnn_tx.runtime.instances import Sample

#: Objects are compared as thumbnails of this side, with a rim of this share of the box around them.
SIDE, RIM = 16, 0.15
MOST_IMAGES, MOST_PIXELS, MOST_OF_A_CLASS = 200, 1.5e8, 4
#: A half is expected of each share, and a class that is surely below this one has a direction.
LEAST_SHARE = 0.3
#: Twins may differ in more detail than a thumbnail shows, but their names give them away.
DIRECTIONS = re.compile(
    r"left|right|clockwise|mirror|link[se]|recht|gauche|droit|izquierd|derech|sinistr|esquerd|direit"
    r"|лев|прав|左|右|왼|오른|(?<![^\W_])((north|south)?(east|west)|destr|([lr]h?|c?cw)(?![^\W\d_]))",
    re.IGNORECASE,
)
UNPAIRED = "nothing says which keypoints are left and right"


def against_mirroring(data: DetectionData, seed: int = 0) -> str | None:
    """Return why swapping left and right might make a label wrong, or None if it would not."""
    if named := [name for name in data.class_names if DIRECTIONS.search(name)]:
        return f"'{named[0]}' may name a direction"
    if any(sample.extras for sample in data):
        return "your own targets may depend on direction"
    samples = data.classes_in_turn(seed)[:MOST_IMAGES].samples
    before = itertools.accumulate((math.prod(sample.size) for sample in samples), initial=0)
    samples = [s for s, pixels in zip(samples, before, strict=False) if pixels < MOST_PIXELS]
    seen = prepared(samples, _objects, keep_errors=True)
    rows = [(n, *row) for n, x in enumerate(seen) if not isinstance(x, InputError) for row in x]
    for label in np.unique(data.object_sides()[1]):
        own = [row for row in rows if row[1] == label]
        name = data.class_names[label]
        if len({row[0] for row in own}) < 5:
            return f"too few images show '{name}' to tell"
        images, _, centres, thumbnails = map(np.array, zip(*own, strict=True))
        if _is_rare(_resembles_a_mirror(thumbnails, images)):
            return f"'{name}' looks different in a mirror"
        if _is_rare(centres < 0.55) or _is_rare(centres > 0.45):
            return f"'{name}' keeps to one side of the images"
    return None


def _objects(sample: Sample) -> list[tuple[int, float, np.ndarray]]:
    """Return a few objects of each class: the label, how far across it lies, and a thumbnail."""
    image, found = read_image(sample.image), []
    for label in np.unique(sample.labels):
        for box in sample.boxes[(sample.labels == label) & ~sample.ignore][:MOST_OF_A_CLASS]:
            rim = RIM * (box[2:] - box[:2])
            window = np.clip([*box[:2] - rim, *box[2:] + rim], 0, image.size * 2).tolist()
            thumbnail = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, window)
            found.append((label, box[::2].mean() / image.width, np.asarray(thumbnail, "float32")))
    return found


def _resembles_a_mirror(thumbnails: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Return whether each object's best match in another image is better when it is mirrored."""
    thumbnails = thumbnails - thumbnails.mean(axis=(1, 2), keepdims=True)
    thumbnails /= np.sqrt((thumbnails**2).sum(axis=(1, 2, 3), keepdims=True)) + 1e-6
    plain, mirrored = (
        np.where(images[:, None] != images, np.tensordot(thumbnails, x, ([1, 2, 3],) * 2), -1)
        for x in (thumbnails, thumbnails[:, :, ::-1])
    )
    return mirrored.max(axis=1) >= plain.max(axis=1)


def _is_rare(happens: np.ndarray) -> bool:
    """Return whether a fair coin would hardly fall so seldom, by two standard deviations."""
    return bool(happens.mean() < min(LEAST_SHARE, 0.5 - len(happens) ** -0.5))
