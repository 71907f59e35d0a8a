"""The one way in which positions move between views of an image: resized, cropped, mirrored or turned."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Size


@dataclass(frozen=True)
class Transform:
    """Takes a point (x, y) to `scale` * (x, y) + `shift`, on an image of `size`.

    If it `transposes`, x and y change places first.

    >>> view = Transform.resizing((10, 10), (20, 20)).then(Transform.cropping([4, 0, 20, 20]))
    >>> view.mirrored(axis=0).boxes(np.array([[2.0, 2.0, 5.0, 5.0]])).tolist()
    [[10.0, 4.0, 16.0, 10.0]]
    """

    size: Size
    scale: Any = (1.0, 1.0)
    shift: Any = (0.0, 0.0)
    transposes: bool = False

    @classmethod
    def resizing(cls, before: Size, after: Size) -> Transform:
        return cls(after, scale=np.divide(after, before)[::-1])

    @classmethod
    def cropping(cls, window: Any) -> Transform:
        """From a whole image to the part of it in `window`, which is xyxy."""
        width, height = np.subtract(window[2:], window[:2]).round().astype(int).tolist()
        return cls((height, width), shift=np.negative(window[:2]))

    @classmethod
    def turning(cls, stored: Size, orientation: int) -> Transform:
        """From the pixels as they are stored to the view that an EXIF `orientation` asks for."""
        way = cls(stored)
        for axis, orientations in enumerate(((2, 3, 7, 8), (3, 4, 6, 7))):
            way = way.mirrored(axis) if orientation in orientations else way
        return way.then(cls((stored[1], stored[0]), transposes=True)) if orientation > 4 else way

    @property
    def is_mirror(self) -> bool:
        """Whether it turns a left hand into a right one."""
        return bool(np.prod(self.scale) < 0) != self.transposes

    def inverse(self, size: Size) -> Transform:
        """Return the way back, to the first image of `size`."""
        scale, shift = np.divide(1, self.scale), -np.divide(self.shift, self.scale)
        return Transform(size, self._ordered(scale), self._ordered(shift), self.transposes)

    def then(self, other: Transform) -> Transform:
        scale = other._ordered(self.scale) * other.scale
        transposes = self.transposes != other.transposes
        return Transform(other.size, scale, other.points(self.shift), transposes)

    def mirrored(self, axis: int) -> Transform:
        """Return this, and then a mirror that reverses x (`axis` 0) or y (1)."""
        is_reversed = np.arange(2) == axis
        scale, shift = np.where(is_reversed, -1, 1), is_reversed * self.size[::-1]
        return self.then(Transform(self.size, scale, shift))

    def points(self, points: Any) -> np.ndarray:
        return self._ordered(points) * self.scale + self.shift

    def boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return xyxy `boxes` [N, 4] moved, and not cut to the new image."""
        corners = self.points(np.reshape(boxes, (-1, 2, 2)))
        corners = np.where(np.less(self.scale, 0), corners[:, ::-1], corners)
        return corners.reshape(-1, 4).astype("float32")

    def _ordered(self, pairs: Any) -> np.ndarray:
        return np.flip(pairs, -1) if self.transposes else np.asarray(pairs)
