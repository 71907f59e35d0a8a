"""Labelled images as padded batches of few shapes."""

import collections
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from keras_rcnn_tx.console import say
from keras_rcnn_tx.data.augmentation import LEAST_VISIBLE, Augmentation
from keras_rcnn_tx.data.batches import Batches
from keras_rcnn_tx.data.detection_data import DetectionData
from keras_rcnn_tx.data.images import Resize, Size, pad_images, read_image, round_up
from keras_rcnn_tx.errors import InputError

CACHE_BYTES = 2 << 30


class DetectionBatches(Batches):
    """`(images, {"boxes", "labels", "ignore"})` for `fit`. Made by a detector's `batches`.

    With an `augmentation`, batches are shuffled and all full, and upright and wide images each
    have one canvas, so that a run compiles at most two shapes.
    """

    def __init__(
        self,
        data: DetectionData,
        resize: Resize,
        batch_size: int,
        augmentation: Augmentation | None = None,
        seed: int | None = None,
    ) -> None:
        self.data = data
        self.resize = resize
        self.augmentation = augmentation
        self.max_boxes = max([1, *(len(sample.labels) for sample in data)])
        sizes = [resize.size(sample.size) for sample in data]
        canvases = _training_canvases(sizes) if augmentation else map(resize.canvas, sizes)
        groups = collections.defaultdict(list)
        for index, canvas in enumerate(canvases):
            groups[canvas].append(index)
        buckets = [(canvas, batch_size, indices) for canvas, indices in groups.items()]
        super().__init__(buckets, training=augmentation is not None, seed=seed)
        # Pillow keeps four bytes a pixel, and cached images are up to twice the resized side.
        self._cached = CACHE_BYTES // (16 * resize.short * resize.long)
        self._cache: dict[int, Image.Image] = {}
        self._unreadable: set[int] = set()

    def __getitem__(self, index: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        canvas, _, indices = self.plan[index]
        seeds = [(self.seed, self.epoch, index, row) for row in range(len(indices))]
        examples = list(_pool().map(functools.partial(self._example, canvas), indices, seeds))
        shape = (len(indices), self.max_boxes)
        targets = {
            "boxes": np.zeros((*shape, 4), "float32"),
            "labels": np.full(shape, -1, "int32"),
            "ignore": np.zeros(shape, bool),
        }
        for row, (_, *values) in enumerate(examples):
            for padded, value in zip(targets.values(), values, strict=True):
                padded[row, : len(value)] = value
        return pad_images([pixels for pixels, *_ in examples], canvas), targets

    def describe(self, index: int) -> list[str]:
        images = ((i, self.data[i].image) for i in self.plan[index].indices)
        return [f"image {i}" if isinstance(x, np.ndarray) else str(x) for i, x in images]

    def _example(self, canvas: Size, index: int, seed: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        sample = self.data[index]
        size = self.resize.size(sample.size)
        if self.augmentation is None:
            boxes = sample.boxes * np.tile(np.divide(size, sample.size)[::-1], 2)
            return self.resize(read_image(sample.image)), boxes, sample.labels, sample.ignore
        try:
            image = self._decoded(index, size)
        except (
            InputError
        ) as error:  # Only decoding shows a cut-off file, and it must not end a run.
            if index not in self._unreadable:
                say(f"note: {error}. A blank image stands in for it.")
            self._unreadable.add(index)
            return np.zeros((*canvas, 3)), sample.boxes[:0], sample.labels[:0], sample.ignore[:0]
        boxes = sample.boxes * np.tile(np.divide(image.size, sample.size[::-1]), 2)
        rng = np.random.default_rng(seed)
        pixels, boxes, visible = self.augmentation(image, boxes, size, canvas, rng)
        kept, ignore = visible > 1e-3, sample.ignore | (visible < LEAST_VISIBLE)
        return pixels, boxes[kept], sample.labels[kept], ignore[kept]

    def _decoded(self, index: int, size: Size) -> Image.Image:
        if index in self._cache:
            return self._cache[index]
        image = read_image(self.data[index].image)
        if image.height > 2 * size[0]:
            image = image.resize((2 * size[1], 2 * size[0]), Image.Resampling.BILINEAR)
        if index < self._cached:
            self._cache[index] = image
        return image


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor()


def _training_canvases(sizes: list[Size]) -> list[Size]:
    """Return for each size a canvas that holds most images of its orientation; crops fit the rest."""
    canvases = {}
    for upright in {height > width for height, width in sizes}:
        alike = [size for size in sizes if (size[0] > size[1]) == upright]
        height, width = np.percentile(alike, 80, axis=0)
        canvases[upright] = round_up(height), round_up(width)
    return [canvases[height > width] for height, width in sizes]
