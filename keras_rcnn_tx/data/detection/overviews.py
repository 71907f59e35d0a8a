"""Training batches for a frozen DINOv2, whose features are worked out once and kept.

Its features of a whole image serve every crop and zoom of it, since the backbone stretches them
into place anyway. A mirror changes what they say, so a mirrored image needs its own.

Shapes: a grid of G × G patches, D channels.
"""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keras_rcnn_tx.data.detection.augmentation import Augmentation, mirrored
from keras_rcnn_tx.data.detection.batches import DetectionBatches, seen_through
from keras_rcnn_tx.runtime.arrays import Size, pad_images
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.transform import Transform

#: An image fills from this share of each side of the square, so that no two views are alike.
LEAST_FILLED = 0.8
MARGIN_COLOUR = (124, 116, 104)  # ImageNet's mean, as `Canvas` has it


class View(NamedTuple):
    """One look at a whole image."""

    features: np.ndarray  # [G, G, D]
    mirrors: tuple[int, ...]  # the axes that are reversed: 0 is x, and 1 is y
    to_square: Transform  # from the image's own pixels to a square of side 1


class OverviewBatches(DetectionBatches):
    """Training batches whose inputs are `{"images", "overview", "placement"}`; see `DINOv2`.

    They can be read only inside `describing`.
    """

    augmentation: Augmentation

    @classmethod
    def like(cls, batches: DetectionBatches) -> OverviewBatches:
        """Return the same batches, with room for the features."""
        kept = cls.__new__(cls)
        kept.__dict__.update(vars(batches))
        return kept

    @contextlib.contextmanager
    def describing(
        self, overview: Callable[[np.ndarray], np.ndarray], side: int, count: int
    ) -> Iterator[None]:
        """Keep `count` views of each image, for which `overview` takes squares of `side` pixels.

        A thread works them out in the order in which the epochs need them, so it has a core to
        itself while the training step compiles.
        """

        def view(index: int, turn: int) -> View:
            square = self._square(index, turn, side)
            return square._replace(features=overview(square.features[None])[0])

        [self._blank] = overview(np.zeros((1, side, side, 3), "float32"))
        self._views: list[dict[int, Future[View]]] = []
        pool = ThreadPoolExecutor(1)
        try:
            for turn in range(count):
                self.start_epoch(turn)
                order = dict.fromkeys(int(i) for batch in self.plan for i in batch.indices)
                self._views.append({index: pool.submit(view, index, turn) for index in order})
            self.start_epoch(0)
            yield
        finally:
            pool.shutdown(cancel_futures=True)

    def _square(self, index: int, turn: int, side: int) -> View:
        """Return a view that has pixels where its features will be. Mirrors take turns."""
        rng = np.random.default_rng((self.seed, index, turn))
        image, sample, _ = self._view(index, rng)
        width, height = (side * rng.uniform(LEAST_FILLED, 1, 2)).round().astype(int).tolist()
        left, top = rng.integers((side - width + 1, side - height + 1)).tolist()
        square = Image.new("RGB", (side, side), MARGIN_COLOUR)
        square.paste(image.resize((width, height), Image.Resampling.BILINEAR), (left, top))
        placed = Transform((side, side), shift=(left, top))
        way = Transform.resizing(sample.size, (height, width)).then(placed)
        axes = np.flatnonzero([self.augmentation.flip_horizontal, self.augmentation.flip_vertical])
        mirrors = tuple(int(axis) for bit, axis in enumerate(axes) if (index + turn) >> bit & 1)
        pixels, way = mirrored(np.asarray(square, "float32"), way, mirrors)
        return View(pixels.copy(), mirrors, way.then(Transform.resizing(way.size, (1, 1))))

    def _example(self, canvas: Size, index: int, seed: tuple[int, ...]) -> Any:
        rng = np.random.default_rng(seed)
        try:
            view = self._views[self.epoch % len(self._views)][index].result()
        except InputError:  # The file is cut off, and a blank image stands in for it.
            blank = super()._example(canvas, index, seed)
            return replace(blank, image=(blank.image, self._blank, np.zeros((2, 2), "float32")))
        image, sample, size = self._view(index, rng)
        unmirrored = replace(self.augmentation, flip_horizontal=False, flip_vertical=False)
        pixels, way = mirrored(*unmirrored.draw(image, size, canvas, rng), view.mirrors)
        way = Transform.resizing(sample.size, (image.height, image.width)).then(way)
        onto = way.inverse(sample.size).then(view.to_square)
        inputs = pixels, view.features, np.array([onto.shift, onto.scale], "float32")[:, ::-1]
        return seen_through(sample, inputs, way)

    def _inputs(self, examples: list[Any], canvas: Size) -> Any:
        images, overviews, placements = zip(*(example.image for example in examples), strict=True)
        return {
            "images": pad_images(images, canvas),
            "overview": np.stack(overviews, dtype="float32"),
            "placement": np.stack(placements),
        }
