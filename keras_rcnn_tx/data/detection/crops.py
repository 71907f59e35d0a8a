"""Training batches of crops, for images that are too large to shrink without losing their objects."""

import math
from dataclasses import replace

import numpy as np
from PIL import Image

from keras_rcnn_tx.data.detection.augmentation import Augmentation
from keras_rcnn_tx.data.detection.batches import CACHE_BYTES, DetectionBatches
from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.data.detection.details import Details
from keras_rcnn_tx.data.detection.sizing import most_in_a_window
from keras_rcnn_tx.runtime.arrays import Size
from keras_rcnn_tx.runtime.boxes import clipped, shared_areas
from keras_rcnn_tx.runtime.images.reading import read_image
from keras_rcnn_tx.runtime.images.resizing import Resize
from keras_rcnn_tx.runtime.instances import Sample
from keras_rcnn_tx.runtime.tiling import Tile, Tiling
from keras_rcnn_tx.runtime.transform import Transform

#: The share of crops that fall anywhere, and so are mostly empty. The rest each hold an object.
ANYWHERE_SHARE = 0.3
CROPS_AN_IMAGE = 16


class CropBatches(DetectionBatches):
    """Square crops of `side` pixels, at the scales that `tiling` will show the model."""

    def __init__(
        self,
        data: DetectionData,
        tiling: Tiling,
        side: int,
        batch_size: int,
        augmentation: Augmentation | None = None,
        seed: int | None = None,
        stretch_deep: bool = True,
        details: Details | None = None,
    ) -> None:
        self.tiling = tiling
        self.side = side
        counts = np.array(list(data.class_counts().values()))
        self._class_weights = np.maximum(counts, 1) ** -0.5
        super().__init__(
            data, Resize(side, side), batch_size, augmentation, seed, None, stretch_deep, details
        )
        self.max_boxes = max(most_in_a_window(data, side / tiling.scale), 1)

    def shuffled(self, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Mix the crops of as many images at a time as stay decoded."""
        largest = max(math.prod(sample.size) for sample in self.data)
        together = max(int(CACHE_BYTES / (4 * largest * min(self.tiling.scale, 1) ** 2)), 1)
        turn = rng.permutation(len(self.data)) // together
        return indices[np.lexsort((rng.random(len(indices)), turn[indices]))]

    def fixed_crops(self, count: int) -> DetectionData:
        """Return crops of the finest level as a data set, which scores far sooner than whole images."""
        rng, samples = np.random.default_rng(self.seed), []
        for index in rng.permutation(len(self.data))[:count].tolist():
            sample = self.data[index]
            image = read_image(sample.image, self.stretch_deep)
            for _ in range(math.ceil(count / len(self.data))):
                window = self._tile(sample, rng).window
                crop = _inside(sample, window)
                boxes, visible = clipped(crop.boxes, crop.size)
                ignore = crop.ignore | (visible < 0.99)
                pixels = np.asarray(image.crop(window.tolist()))
                samples.append(replace(crop, image=pixels, boxes=boxes, ignore=ignore))
        return self.data.subset(samples)

    def _canvases(self) -> list[Size]:
        return [(self.side, self.side)] * len(self.data)

    def _visits(self) -> list[int]:
        return [CROPS_AN_IMAGE * visits for visits in super()._visits()]

    def _view(self, index: int, rng: np.random.Generator) -> tuple[Image.Image, Sample, Size]:
        sample = self.data[index]
        tile, image = self._tile(sample, rng), self._cache.image(sample, self.tiling.scale)
        shrunk = np.tile(np.divide(image.size, sample.size[::-1]), 2)
        window = np.minimum(tile.window * shrunk, np.tile(image.size, 2))
        crop = Tile(window, tile.scale / shrunk.max(), tile.level).cut(image)
        sample = _inside(sample, tile.window)
        longer = (sample.boxes[:, 2:] - sample.boxes[:, :2]).max(axis=1) * tile.scale
        # What is far too small for this level is its background, and a finer level's to find.
        # Such a crop can hold more boxes than a batch has rows, so the largest come first.
        order = np.argsort(-longer, kind="stable")
        sample = sample.keeping(order[longer[order] >= self.tiling.least_side(tile.level) / 2])
        return crop, sample, (crop.height, crop.width)

    def _tile(self, sample: Sample, rng: np.random.Generator) -> Tile:
        scales, extent = self.tiling.scales(sample.size), np.array(sample.size[::-1])
        weights = self._class_weights[sample.labels] * ~sample.ignore
        if weights.any() and rng.random() > ANYWHERE_SHARE:
            box = rng.choice(sample.boxes, p=weights / weights.sum())
            # Any level that may have to find the object, and that shows it whole.
            longer = (box[2:] - box[:2]).max() * np.array(scales)
            fitting = [
                level
                for level, side in enumerate(longer)
                if self.tiling.least_side(level) <= side <= 0.8 * self.side
            ]
            level = int(rng.choice(fitting or [len(scales) - 1]))
            side = np.minimum(self.side / scales[level], extent)
            slack = np.maximum(0.8 * side - (box[2:] - box[:2]), 0)
            corner = (box[:2] + box[2:] - side) / 2 + rng.uniform(-0.5, 0.5, 2) * slack
        else:
            level = min(rng.geometric(0.75), len(scales)) - 1
            side = np.minimum(self.side / scales[level], extent)
            corner = rng.uniform(-0.2 * side, extent - 0.8 * side)
        side = np.floor(side)
        corner = corner.round().clip(0, extent - side)
        return Tile(np.concatenate([corner, corner + side]), scales[level], level)


def _inside(sample: Sample, window: np.ndarray) -> Sample:
    """Return the boxes that touch `window`, measured from its corner and not yet cut to it."""
    touching = sample.keeping(shared_areas(window[None], sample.boxes)[0] > 0)
    return touching.moved(Transform.cropping(window))
