"""A fast form of `ops.roi_pool.bin_maxima`.

Bins differ in size, but shapes must be fixed. So a table holds the maximum of every window whose
sides are powers of `TAPS`, and each bin is the union of `TAPS` × `TAPS` overlapping windows.

Shapes: B images, R boxes, maps of H × W × C, h × w bins. `rows` and `columns` are the bins' edges.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from keras import ops

from keras_rcnn_tx.backend.compiling import fuse
from keras_rcnn_tx.backend.framework import Tensor
from keras_rcnn_tx.backend.kernels import materialized, take_rows, with_gradient

# More taps make the table smaller and the gathers more.
TAPS = 4
# The longest bin, in cells, where a graph is traced without the map's size.
LONGEST_TRACED_BIN = 2048
# A place past every map.
NOWHERE = 2**31 - 1


def table_maxima(features: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return with_gradient(_maxima, _to_the_maxima)(features, rows, columns)


@fuse
def _maxima(features: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    down, across, filled = _bins(features, rows, columns)
    [table] = _window_maxima(_window_maxima([features], axis=2), axis=1)
    pooled = functools.reduce(ops.maximum, _taps(table, down, across))
    return ops.where(filled, pooled, ops.zeros((), pooled.dtype))


@fuse
def _to_the_maxima(
    gradient: Tensor, maxima: Tensor, features: Tensor, rows: Tensor, columns: Tensor
) -> Tensor:
    """The backward pass: each bin's gradient goes to the first value that was its maximum."""
    down, across, filled = _bins(features, rows, columns)
    size = math.prod(ops.shape(features))
    tables = [features, ops.reshape(ops.arange(size, dtype="int32"), ops.shape(features))]
    for axis in (2, 1):
        tables = materialized(_window_maxima(tables, axis))
    winners = _first_place(maxima, *(_taps(table, down, across) for table in tables))
    [winners] = materialized(
        [ops.where(filled & (winners < NOWHERE), winners, -1)]
    )  # -1 is dropped
    gradient = ops.reshape(ops.cast(gradient, "float32"), (-1,))
    total = ops.segment_sum(gradient, ops.reshape(winners, (-1,)), size)
    return ops.cast(ops.reshape(total, ops.shape(features)), features.dtype)


def _bins(features: Tensor, rows: Tensor, columns: Tensor) -> Any:
    """Return the bins' windows down and across, and which bins [B, R, h, w, 1] have any cells."""
    _, height, width, _ = ops.shape(features)
    down, has_rows = _windows(rows, height)
    across, has_columns = _windows(columns, width)
    return down, across, (has_rows[..., :, None] & has_columns[..., None, :])[..., None]


def _first_place(top: Tensor, values: Iterable[Tensor], places: Iterable[Tensor]) -> Tensor:
    """Return the least of the `places` whose value is `top`."""
    pairs = zip(values, places, strict=True)
    tied = (ops.where(ops.equal(value, top), place, NOWHERE) for value, place in pairs)
    return functools.reduce(ops.minimum, tied)


def _taps(table: Tensor, down: list[Tensor], across: list[Tensor]) -> Iterator[Tensor]:
    """Yield the table's entries [B, R, h, w, C] for each of a bin's windows."""
    batch, height, width, channels = ops.shape(table)
    rows = ops.reshape(table, (batch * height * width, channels))
    start = ops.arange(batch, dtype="int32")[:, None, None] * height
    for y, x in itertools.product(down, across):
        yield take_rows(rows, ((start + y) * width)[..., :, None] + x[..., None, :])


def _window_sides(cells: Tensor) -> list[int]:
    """Return the powers of `TAPS`, until so many windows of the last side span `cells`."""
    sides = [1]
    while sides[-1] * TAPS < (cells if isinstance(cells, int) else LONGEST_TRACED_BIN):
        sides.append(sides[-1] * TAPS)
    return sides


def _window_maxima(maps: list[Tensor], axis: int) -> list[Tensor]:
    """Return the running maxima for each window side, one after another along `axis`.

    `maps` are [values], or [values, their places].
    """
    skipped, maxima = (slice(None),) * axis, [maps]
    for side in _window_sides(ops.shape(maps[0])[axis])[:-1]:
        reach = side * (TAPS - 1)
        shifts = [slice(start, start - reach or None) for start in range(0, reach + 1, side)]
        values, *places = ([x[(*skipped, shift)] for shift in shifts] for x in maxima[-1])
        top = functools.reduce(ops.maximum, values)
        maxima.append([top, *(_first_place(top, values, these) for these in places)])
    return [ops.concatenate(list(sides), axis=axis) for sides in zip(*maxima, strict=True)]


def _windows(edges: Tensor, cells: Tensor) -> tuple[list[Tensor], Tensor]:
    """Return where in the table each bin's windows lie, and whether it has any cells."""
    first, end = (ops.clip(edges[..., side], 0, cells) for side in (0, 1))
    side, section, next_section = ops.ones_like(first), ops.zeros_like(first), 0
    for shorter, longer in itertools.pairwise(_window_sides(cells)):
        next_section = next_section + cells - shorter + 1
        side = ops.where(end - first >= longer, longer, side)
        section = ops.where(end - first >= longer, next_section, section)
    filled = end > first
    starts = (ops.minimum(first + tap * side, end - side) for tap in range(TAPS))
    return [ops.where(filled, section + start, 0) for start in starts], filled
