"""Random changes to a training image that move its boxes with its pixels."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from keras_rcnn_tx.runtime.arrays import Size
from keras_rcnn_tx.runtime.boxes import clipped
from keras_rcnn_tx.runtime.transform import Transform

#: An object that a crop leaves less of than this is ignored, as neither object nor background.
LEAST_VISIBLE = 0.5


@dataclass(frozen=True)
class Augmentation:
    """Zoom, stretch, crop, brightness and contrast, each drawn within the given factor or share.

    `zoom` may also be (least, most). With `repeat_rare`, images of rare classes come more often.
    Mirroring is off unless you ask for it, since it turns a left arrow into a right one and a "b"
    into a "d"; `train_detector` looks at the data to decide. Hue is left alone for like reasons.

    >>> image, boxes = Image.new("RGB", (40, 20)), np.array([[0.0, 0.0, 10.0, 10.0]])
    >>> still = Augmentation(zoom=1, stretch=1, shift=0, light=1)
    >>> pixels, moved, _ = still(image, boxes, (40, 80), (64, 96), np.random.default_rng(0))
    >>> pixels.shape, moved.tolist()
    ((40, 80, 3), [[0.0, 0.0, 20.0, 20.0]])
    """

    zoom: float | tuple[float, float] = 1.35
    stretch: float = 1.1
    shift: float = 0.1
    light: float = 1.25
    flip_horizontal: bool = False
    flip_vertical: bool = False
    repeat_rare: bool = True

    def __call__(
        self,
        image: Image.Image,
        boxes: np.ndarray,
        size: tuple[int, int],
        canvas: tuple[int, int],
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return pixels of about `size` that fit `canvas`, their boxes, and each box's visible share."""
        pixels, view = self.draw(image, size, canvas, rng)
        return pixels, *clipped(view.boxes(boxes), view.size)

    def draw(
        self, image: Image.Image, size: Size, canvas: Size, rng: np.random.Generator
    ) -> tuple[np.ndarray, Transform]:
        """Return the changed pixels, and the way from `image` to them."""

        def factor(limit: float | tuple[float, float]) -> float:
            least, most = limit if isinstance(limit, tuple) else (1 / limit, limit)
            return least * (most / least) ** rng.random()

        # From here on, pairs are (x, y).
        whole = (
            np.array(size[::-1]) * factor(self.zoom) * factor(self.stretch) ** np.array([0.5, -0.5])
        )
        scale = whole / image.size
        window = np.minimum(whole * (1 - rng.uniform(0, self.shift, 2)), canvas[::-1])
        window = np.maximum(window, 1).astype(int)
        origin = rng.uniform(0, 1, 2) * np.maximum(whole - window, 0)
        region = (*origin / scale, *np.minimum((origin + window) / scale, image.size))
        pixels = np.asarray(
            image.resize(window.tolist(), Image.Resampling.BILINEAR, region), "float32"
        )

        view = Transform((window[1], window[0]), scale, -origin)
        allowed = enumerate((self.flip_horizontal, self.flip_vertical))
        pixels, view = mirrored(
            pixels, view, [k for k, may in allowed if may and rng.random() < 0.5]
        )
        brightness, contrast, grey = factor(self.light), factor(self.light), pixels[::4, ::4].mean()
        pixels = pixels * (brightness * contrast) + grey * brightness * (1 - contrast)
        return pixels.clip(0, 255), view


def mirrored(
    pixels: np.ndarray, way: Transform, axes: Iterable[int]
) -> tuple[np.ndarray, Transform]:
    """Return `pixels`, and the `way` to them, with x (axis 0) or y (axis 1) reversed."""
    for axis in axes:
        pixels, way = np.flip(pixels, 1 - axis), way.mirrored(axis)
    return pixels, way
