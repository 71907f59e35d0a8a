"""Labelled images as padded batches of few shapes."""

import collections
import functools
import math
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from keras_rcnn_tx.console import say
from keras_rcnn_tx.data.batches import Batches
from keras_rcnn_tx.data.detection.augmentation import LEAST_VISIBLE, Augmentation
from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.data.detection.details import Details
from keras_rcnn_tx.data.detection.mirroring import UNPAIRED
from keras_rcnn_tx.runtime.arrays import Size, pad_images, pad_rows
from keras_rcnn_tx.runtime.boxes import clipped
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.images.reading import read_image
from keras_rcnn_tx.runtime.images.resizing import Resize, round_up
from keras_rcnn_tx.runtime.instances import Sample
from keras_rcnn_tx.runtime.keypoints import Skeleton
from keras_rcnn_tx.runtime.transform import Transform

CACHE_BYTES = 2 << 30
#: A class is rare if it is in fewer images than this share of the commonest one's.
RARE_SHARE, MOST_REPEATS = 0.5, 8
#: One canvas compiles once, and to faster steps, which is worth so many times the pixels of two.
MOST_FOR_ONE_CANVAS = 1.4


class DetectionBatches(Batches):
    """`(images, {"boxes", "labels", "ignore"})` for `fit`. Made by a detector's `batches`.

    With an `augmentation`, batches are shuffled and all full, images of rare classes come more
    often, and all images share one canvas, or upright and wide ones have one each, so that a run
    compiles at most two shapes.
    With a number of `proposals`, the inputs are `{"images", "proposals"}`. `details` adds the targets
    for masks and keypoints.
    """

    def __init__(
        self,
        data: DetectionData,
        resize: Resize,
        batch_size: int,
        augmentation: Augmentation | None = None,
        seed: int | None = None,
        proposals: int | None = None,
        stretch_deep: bool = True,
        details: Details | None = None,
    ) -> None:
        self.details = details or Details()
        self.data = data = self.details.of_data(data)
        augmentation = augmentation and _safe(augmentation, self.details, data.skeleton)
        self.resize = resize
        self.augmentation = augmentation
        self.proposals = proposals
        self.max_boxes = max([1, *(len(sample.labels) for sample in data)])
        self.stretch_deep = stretch_deep
        self._cache = _ImageCache(stretch_deep)
        self._unreadable: set[int] = set()
        groups: dict[Size, list[int]] = collections.defaultdict(list)
        for index, (canvas, visits) in enumerate(
            zip(self._canvases(), self._visits(), strict=True)
        ):
            groups[canvas] += [index] * visits
        buckets = [(canvas, batch_size, indices) for canvas, indices in groups.items()]
        super().__init__(buckets, training=augmentation is not None, seed=seed)

    def __getitem__(self, index: int) -> tuple[Any, dict[str, np.ndarray]]:
        return self.rows(index, np.arange(self.size(index)))

    def rows(self, index: int, rows: np.ndarray) -> Any:
        canvas, indices = self.plan[index].shape, np.take(self.plan[index].indices, rows)
        seeds = [(self.seed, self.epoch, index, row) for row in rows.tolist()]
        # A pool that outlived the batch would have no threads in a forked child.
        with ThreadPoolExecutor() as pool:
            examples = list(pool.map(functools.partial(self._example, canvas), indices, seeds))
        inputs = self._inputs(examples, canvas)
        columns = [
            {"boxes": x.boxes, "labels": x.labels, "ignore": x.ignore}
            | (x.extras or {})
            | self.details.of_sample(x)
            for x in examples
        ]
        return inputs, {
            key: pad_rows([c[key] for c in columns], self.max_boxes, -1 if key == "labels" else 0)
            for key in columns[0]
        }

    def describe(self, index: int) -> list[str]:
        images = ((i, self.data[i].image) for i in self.plan[index].indices)
        return [f"image {i}" if isinstance(x, np.ndarray) else str(x) for i, x in images]

    def contents(self) -> Iterator[Any]:
        return self.data.contents()

    def fingerprints(self) -> np.ndarray:
        return self.data.fingerprints()

    def _inputs(self, examples: list[Any], canvas: Size) -> Any:
        images = pad_images([example.image for example in examples], canvas)
        if not self.proposals:
            return images
        proposals = pad_rows([example.proposals for example in examples], self.proposals)
        return {"images": images, "proposals": proposals}

    def _canvases(self) -> list[Size]:
        sizes = [self.resize.size(sample.size) for sample in self.data]
        if self.augmentation is None:
            return [self.resize.canvas(size) for size in sizes]
        # Where crops are allowed, a canvas need only hold most images of its orientation.
        percentile = 80 if self.augmentation.shift else 100

        def holding(alike: list[Size]) -> Size:
            height, width = np.percentile(alike, percentile, axis=0)
            return round_up(height), round_up(width)

        upright = [height > width for height, width in sizes]
        each = {
            way: holding([size for size, own in zip(sizes, upright, strict=True) if own == way])
            for way in set(upright)
        }
        apart, shared = [each[way] for way in upright], holding(sizes)
        is_cheap = math.prod(shared) <= MOST_FOR_ONE_CANVAS * np.prod(apart, axis=1).mean()
        return [shared] * len(sizes) if is_cheap and self.augmentation.shift else apart

    def _visits(self) -> list[int]:
        """Return how often an epoch shows each image: LVIS's repeat factors (Gupta et al., 2019)."""
        if self.augmentation is None or not self.augmentation.repeat_rare:
            return [1] * len(self.data)
        shown = [set(sample.labels[~sample.ignore].tolist()) for sample in self.data]
        images = collections.Counter(label for labels in shown for label in labels)
        enough = RARE_SHARE * max(images.values(), default=1)
        factors = {k: min(round((enough / n) ** 0.5), MOST_REPEATS) for k, n in images.items()}
        return [max([1, *(factors[label] for label in labels)]) for labels in shown]

    def _example(self, canvas: Size, index: int, seed: tuple[int, ...]) -> Any:
        """Return the sample as the model meets it: its image is pixels, and its boxes lie on them."""
        rng = np.random.default_rng(seed)
        try:
            image, sample, size = self._view(index, rng)
        except InputError as error:
            if self.augmentation is None:
                raise
            # Only decoding shows a cut-off file, and it must not end a run.
            if index not in self._unreadable:
                say(f"note: {error}. A blank image stands in for it.")
            self._unreadable.add(index)
            return replace(self.data[index].keeping(slice(0)), image=np.zeros((*canvas, 3)))
        shown = size if self.augmentation is None else (image.height, image.width)
        sample = sample.moved(Transform.resizing(sample.size, shown))
        if self.augmentation and self.details:
            return seen_through(sample, *self.augmentation.draw(image, size, canvas, rng))
        boxes = sample.boxes
        if self.proposals and sample.proposals is not None:
            boxes = np.vstack([boxes, sample.proposals])
        if self.augmentation is None:
            pixels = self.resize(image) if size != image.size[::-1] else np.asarray(image)
            boxes, visible = clipped(boxes, size)
        else:
            pixels, boxes, visible = self.augmentation(image, boxes, size, canvas, rng)
        return as_shown(sample, pixels, boxes, visible)

    def _view(self, index: int, rng: np.random.Generator) -> tuple[Image.Image, Sample, Size]:
        """Return an image, its labels, and the size that it should have before augmentation."""
        sample = self.data[index]
        size = self.resize.size(sample.size)
        if self.augmentation is None:
            return read_image(sample.image, self.stretch_deep), sample, size
        return self._cache.image(sample, 2 * size[0] / sample.size[0]), sample, size


def _safe(augmentation: Augmentation, details: Details, skeleton: Skeleton | None) -> Augmentation:
    """Return an augmentation that masks and keypoints can follow."""
    if details and type(augmentation).__call__ is not Augmentation.__call__:
        raise InputError(
            "Masks and keypoints must follow the pixels, so an augmentation of your own must be an "
            "Augmentation that overrides `draw`, and not `__call__`."
        )
    is_unpaired = details.skeleton and not (skeleton and skeleton.twins)
    if not (is_unpaired and (augmentation.flip_horizontal or augmentation.flip_vertical)):
        return augmentation
    say(f"note: mirroring is off, since {UNPAIRED}.")
    return replace(augmentation, flip_horizontal=False, flip_vertical=False)


def seen_through(sample: Sample, image: Any, way: Transform) -> Sample:
    """Return `sample` on the `image` that `way` leads to."""
    sample = sample.moved(way)
    return as_shown(sample, image, *clipped(sample.boxes, way.size))


def as_shown(sample: Sample, image: Any, boxes: np.ndarray, visible: np.ndarray) -> Sample:
    """Return `sample` on a changed `image`. `boxes` are its own and then any proposals, cut to that."""
    count = len(sample.labels)
    ignore = sample.ignore | (visible[:count] < LEAST_VISIBLE)
    moved = replace(
        sample, image=image, boxes=boxes[:count], ignore=ignore, proposals=boxes[count:]
    )
    return moved.keeping(visible[:count] > 1e-3)


_CACHING = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child must not begin with a lock that another thread held.
    os.register_at_fork(
        before=_CACHING.acquire, after_in_parent=_CACHING.release, after_in_child=_CACHING.release
    )


class _ImageCache:
    """Decoded images, of which the least recently used make room."""

    def __init__(self, stretch_deep: bool) -> None:
        self._stretch_deep = stretch_deep
        self._images: dict[Any, Image.Image] = {}
        self._bytes = 0

    def __reduce__(self) -> Any:
        return type(self), (self._stretch_deep,)  # A worker process decodes its own.

    def image(self, sample: Sample, scale: float) -> Image.Image:
        """Return the sample's image, shrunk by `scale` if that is below 1."""
        key = (sample.image, scale) if isinstance(sample.image, os.PathLike) else sample
        image = self._images.get(key)
        if image is None:
            image = read_image(sample.image, self._stretch_deep)
            if scale < 1:
                size = [max(round(side * scale), 1) for side in image.size]
                image = image.resize(size, Image.Resampling.BILINEAR)
        with _CACHING:
            if self._images.pop(key, None) is None:
                self._bytes += 4 * image.width * image.height  # Pillow keeps four bytes a pixel.
            self._images[key] = image
            while self._bytes > CACHE_BYTES:
                oldest = self._images.pop(next(iter(self._images)))
                self._bytes -= 4 * oldest.width * oldest.height
        return image
