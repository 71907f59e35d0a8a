"""Masks that take the memory of their objects, and not of their image.

Windows and boxes are xyxy pixels.
"""

import functools
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Size, interpolated
from .transform import Transform


@dataclass(frozen=True, eq=False, slots=True)
class Cutout:
    """One object's mask: a grid of `cells` in 0..1, stretched over a `window` of the image.

    A transform moves the window and leaves the cells alone, so a mask is resampled only once.
    `cells` is a function, so that they can stay packed, or stay a polygon, until they are needed.

    >>> corner = Cutout.of(np.array([[1, 1], [1, 0]]), left=1)
    >>> corner.moved(Transform((2, 4)).mirrored(axis=0)).whole((2, 4)).astype(int).tolist()
    [[0, 1, 1, 0], [0, 0, 1, 0]]
    """

    cells: Callable[[], np.ndarray]
    window: Any  # from the first cell's corner to the last one's, which a mirror reverses
    transposed: bool = False

    @classmethod
    def of(cls, pixels: Any, left: int = 0, top: int = 0) -> Cutout:
        """Return the pixels that are not zero, whose corner lies at (`left`, `top`) of the image."""
        pixels = np.asarray(pixels, bool)
        rows, columns = (np.flatnonzero(pixels.any(axis)) for axis in (1, 0))
        (y, y_end), (x, x_end) = (
            (at[0], at[-1] + 1) if len(at) else (0, 0) for at in (rows, columns)
        )
        pixels = pixels[y:y_end, x:x_end]
        cells = functools.partial(_unpacked, zlib.compress(np.packbits(pixels), 1), pixels.shape)
        return cls(cells, np.array([left + x, top + y, left + x_end, top + y_end], float))

    @classmethod
    def predicted(cls, chances: np.ndarray, box: np.ndarray, convention: str) -> Cutout:
        """Return a mask head's answer for `box`.

        The `convention` "torchvision" adds a rim of zeros, and cuts the window to whole pixels.
        """
        if convention == "torchvision":
            centre, reach = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) / 2
            reach = reach * np.float32(1 + 2 / len(chances))
            box = np.trunc([*centre - reach, *centre + reach]) + np.array([0, 0, 1, 1])
            chances = np.pad(chances, 1)
        return cls(functools.partial(np.asarray, chances.copy()), box)

    @property
    def box(self) -> np.ndarray:
        return np.sort(np.reshape(self.window, (2, 2)), axis=0).ravel()

    def moved(self, transform: Transform) -> Cutout:
        window = transform.points(np.reshape(self.window, (2, 2))).ravel()
        return Cutout(self.cells, window, self.transposed != transform.transposes)

    def sampled(self, box: Any, size: Size) -> np.ndarray:
        """Return the mask at the centres of a grid of `size` over `box`."""
        if self.window[0] == self.window[2] or self.window[1] == self.window[3]:
            return np.zeros(size, "float32")
        values = self.cells().T if self.transposed else self.cells()
        for axis, near, far in ((0, 1, 3), (1, 0, 2)):
            at = box[near] + (np.arange(size[axis]) + 0.5) * (box[far] - box[near]) / max(
                size[axis], 1
            )
            share = (at - self.window[near]) / (self.window[far] - self.window[near])
            values = interpolated(values, share * values.shape[axis] - 0.5, axis)
            values *= np.expand_dims((share >= 0) & (share <= 1), 1 - axis)
        return values

    def pixels(self, size: Size) -> tuple[tuple[slice, slice], np.ndarray]:
        """Return the rows and columns that it spans in an image of `size`, and its pixels there."""
        box = np.concatenate([np.floor(self.box[:2]), np.ceil(self.box[2:])]).clip(
            0, size[::-1] * 2
        )
        left, top, right, bottom = box.astype(int).tolist()
        place = slice(top, bottom), slice(left, right)
        return place, self.sampled(box, (bottom - top, right - left)) > 0.5

    def whole(self, size: Size) -> np.ndarray:
        [mask] = painted([self], size)
        return mask

    def area(self, size: Size) -> int:
        return int(self.pixels(size)[1].sum())

    def as_rle(self, size: Size) -> dict[str, Any]:
        """Return COCO's run-length code, which counts down each column in turn.

        >>> Cutout.of([[0, 1], [1, 1]]).as_rle((2, 2))
        {'size': [2, 2], 'counts': '13'}
        """
        (rows, columns), pixels = self.pixels(size)
        x, y = np.nonzero(np.diff(pixels.T, axis=1, prepend=False, append=False))
        # A run that ends one column goes on in the next, if that begins with one.
        changes, times = np.unique(
            (columns.start + x) * size[0] + rows.start + y, return_counts=True
        )
        ends = np.union1d(changes[times == 1], [size[0] * size[1]])
        return {"size": [int(side) for side in size], "counts": _as_text(np.diff(ends, prepend=0))}


def as_column(cutouts: Iterable[Cutout | None]) -> np.ndarray:
    """Return an array, which can be indexed as boxes are. None is an object without a mask."""
    return np.fromiter(cutouts, object)


def painted(cutouts: Any, size: Size) -> np.ndarray:
    """Return whole masks [N, H, W]."""
    masks = np.zeros((len(cutouts), *size), bool)
    for mask, cutout in zip(masks, cutouts, strict=True):
        if cutout:
            place, pixels = cutout.pixels(size)
            mask[place] = pixels
    return masks


def _unpacked(packed: bytes, size: Size) -> np.ndarray:
    bits = np.frombuffer(zlib.decompress(packed), "uint8")
    return np.unpackbits(bits, count=size[0] * size[1]).reshape(size)


def _as_text(runs: np.ndarray) -> str:
    """From the fourth on, each run is told by how it differs from the last of its kind."""
    runs[3:] -= runs[1:-2].copy()
    letters = []
    for value in runs.tolist():
        has_more = True
        while has_more:  # Each letter holds five bits, and says whether more follow.
            value, bits = divmod(value, 32)
            has_more = value != (-1 if bits >= 16 else 0)
            letters.append(chr(48 + bits + 32 * has_more))
    return "".join(letters)
