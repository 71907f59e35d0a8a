"""Tensors as arrays, and arrays of unequal sizes as one padded batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

type Size = tuple[int, int]  # height, width


def to_numpy(tensor: Any) -> np.ndarray:
    """Return a tensor of any framework, or a nested list, as an array."""
    return np.asarray(tensor.detach().cpu() if hasattr(tensor, "detach") else tensor)


def pad_images(images: Sequence[np.ndarray], canvas: Size) -> np.ndarray:
    """Return `images` as one batch [B, *canvas, 3], with -1 below them and to their right."""
    batch = np.full((len(images), *canvas, 3), -1, "float32")
    for row, pixels in zip(batch, images, strict=True):
        row[: pixels.shape[0], : pixels.shape[1]] = pixels
    return batch


def true_sizes(images: np.ndarray) -> np.ndarray:
    """Return the (height, width) [B, 2] of `images` [B, H, W, 3], without their padding."""
    edges = (images[:, :, 0, 0], images[:, 0, :, 0])
    return np.stack([(edge > -1).sum(axis=1) for edge in edges], axis=-1)


def pad_rows(arrays: Sequence[np.ndarray], count: int, filler: int = 0) -> np.ndarray:
    """Return `arrays` as one [B, count, ...] of 32-bit numbers, each cut or filled to `count`."""
    kind = {"f": "float32", "b": "bool"}.get(arrays[0].dtype.kind, "int32")
    batch = np.full((len(arrays), count, *arrays[0].shape[1:]), filler, kind)
    for row, array in zip(batch, arrays, strict=True):
        row[: len(array)] = array[:count]
    return batch


def interpolated(values: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    """Return `values` at indices along `axis` that need not be whole. The ends stand for all beyond.

    >>> interpolated(np.array([0, 4]), np.array([-1, 0.25]), axis=0).tolist()
    [0.0, 1.0]
    """
    last = values.shape[axis] - 1
    positions = positions.clip(0, last)
    before = positions.astype(int)
    past = (positions - before).astype("float32").reshape(-1, *[1] * (values.ndim - 1 - axis))
    first, second = (values.take(at, axis) for at in (before, np.minimum(before + 1, last)))
    return first * (1 - past) + second * past
