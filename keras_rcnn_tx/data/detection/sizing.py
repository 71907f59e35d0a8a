"""The image size, tiles and anchors that suit a data set's objects."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.runtime.boxes import cell_anchors, overlaps, shared_areas, spanning_sizes
from keras_rcnn_tx.runtime.images.resizing import Resize, round_up
from keras_rcnn_tx.runtime.tiling import LEVEL_STEP, Tiling

#: The side, in resized pixels, that the smaller objects of every class should have.
WANTED_OBJECT_SIDE = 22
#: Objects that would be smaller than this call for tiles.
LEAST_OBJECT_SIDE = 12
#: The longest side of an object that the maps up to stride 16 see whole, with some of its surroundings.
LARGEST_FOR_STRIDE_16 = 176
#: The short side of images whose objects are large.
LEAST_SIDE = 256
#: The pixels an image may have in a run of ten minutes on a CPU, and in any run.
CPU_PIXELS, MOST_PIXELS = 384 * 512, 800 * 1100


def image_size_for(
    data: DetectionData,
    pixels: float = CPU_PIXELS,
    least: int = LEAST_SIDE,
    object_side: float = WANTED_OBJECT_SIDE,
) -> tuple[int, int]:
    """Return the least (short, long) at which every class has `object_side`, within so many `pixels`."""
    shorts = np.array([min(sample.size) for sample in data])
    elongation = np.array([max(sample.size) for sample in data]) / shorts
    # A strip among the photos shrinks to fit, and must not set the size of them all.
    typical, longest = np.percentile(elongation, (50, 95), method="lower")
    longest = min(longest, 3 * typical)
    needed, own = object_side / small_side(data, 1 / shorts), np.median(shorts)
    # Enlarging adds no detail and costs steps, but it gives the smallest objects cells of their own.
    wanted = max(min(needed, own), 0.75 * needed, least)
    short = min(wanted, math.sqrt(pixels / typical), 2 * own)
    short = max(32 * round(short / 32), 64)
    return short, round_up(max(min(short * longest, 3 * pixels / short), short))


def choose_tiling(data: DetectionData, image_size: Any, always: bool = False) -> Tiling | None:
    """Return tiles, if whole images at `image_size` would lose their objects and tiles would not."""
    scales, own = _scales(data, Resize.of(image_size)), np.ones(len(data))
    scale = min(WANTED_OBJECT_SIDE / small_side(data, own), 2)
    # Resampling blurs, which a scale that is nearly 1 does not repay.
    scale = 1.0 if 0.85 < scale < 1.35 else round(scale, 2)
    sides, _ = data.object_sides(scales)
    many_lost = np.percentile(np.sqrt(sides.prod(axis=1)), 30) < LEAST_OBJECT_SIDE
    class_lost = small_side(data, scales, 50) < LEAST_OBJECT_SIDE and np.median(scales) < 0.5
    if not always and not ((many_lost or class_lost) and scale > 1.3 * np.median(scales)):
        return None
    longer = np.percentile(data.object_sides(own * scale)[0].max(axis=1), 99)
    overlap = int(np.clip(round_up(1.5 * longer), 64, 160))
    return Tiling(max(512, 4 * overlap), overlap, scale)


def choose_anchors(
    data: DetectionData, resize: Resize | Tiling, strides: Sequence[int]
) -> tuple[list[list[int]], list[float]]:
    """Return each level's anchor sizes, and their ratios, so that they span the resized boxes."""
    sides, _ = data.object_sides(_scales(data, resize))
    small, large = np.percentile(np.sqrt(sides.prod(axis=1)), (1, 99))
    if isinstance(resize, Tiling):  # A larger object is a coarser level's.
        large = min(large, 2 * resize.overlap)
    flat, tall = np.percentile(np.log2(sides[:, 1] / sides[:, 0]), (2, 98))
    count = int(np.clip(math.ceil((tall - flat) / 1.1), 1, 9))
    middles = flat + (np.arange(count) + 0.5) * (tall - flat) / count
    smallest = float(np.clip(small, strides[0], 3 * strides[0]))
    ratios = [float(f"{2**middle:.2g}") for middle in middles]
    return spanning_sizes(smallest, max(large, 3 * strides[-1]), len(strides)), ratios


def choose_strides(data: DetectionData, resize: Resize | Tiling, fine: bool) -> tuple[int, ...]:
    sides, _ = data.object_sides(_scales(data, resize))
    tiny = np.percentile(np.sqrt(sides.prod(axis=1)), 15) < 14
    # The last stage costs a quarter of the time or more, and sees nothing that small objects need.
    coarse = fine or sides.max() > (64 if isinstance(resize, Tiling) else LARGEST_FOR_STRIDE_16)
    strides = (4, 8, 16) if fine or tiny else (8, 16)
    return (*strides, 32) if coarse else strides


def usual_side(data: DetectionData, resize: Resize | Tiling) -> float:
    """Return the longer side of the middling object, once it is resized."""
    return float(np.median(data.object_sides(_scales(data, resize))[0].max(axis=1)))


def default_anchor_coverage(data: DetectionData) -> float:
    """Return the share of the objects that an anchor of a default CPU run can overlap by half."""
    size = image_size_for(data)
    resize = choose_tiling(data, size) or Resize.of(size)
    sizes, ratios = choose_anchors(data, resize, choose_strides(data, resize, fine=False))
    sides, _ = data.object_sides(_scales(data, resize))
    shapes = cell_anchors(np.ravel(sizes).tolist(), ratios)
    steps = range(len(resize.scales(data[0].size))) if isinstance(resize, Tiling) else [0]
    boxes = np.hstack([-sides, sides]) / 2
    best = np.max([overlaps(boxes / LEVEL_STEP**level, shapes).max(axis=1) for level in steps], 0)
    return float((best >= 0.5).mean())


def crowding(data: DetectionData, tiling: Tiling | None) -> tuple[int, int]:
    """Return the most boxes that the model meets at once, and a usual number in a full image."""
    counts = [len(sample.labels) for sample in data]
    most, usual = max(counts), int(np.percentile(counts, 90))
    if tiling:
        most = most_in_a_window(data, tiling.side / tiling.scale)
    return most, min(usual, most)


def _scales(data: DetectionData, resize: Resize | Tiling) -> np.ndarray:
    if isinstance(resize, Tiling):
        return np.full(len(data), resize.scale)
    return np.array([resize.scale(sample.size) for sample in data])


def small_side(data: DetectionData, scales: np.ndarray, percentile: float = 20) -> float:
    """Return the side of the smaller objects of the class whose objects are smallest."""
    sides, labels = data.object_sides(scales)
    sides = np.sqrt(sides.prod(axis=1))
    return float(min(np.percentile(sides[labels == k], percentile) for k in np.unique(labels)))


def most_in_a_window(data: DetectionData, side: float) -> int:
    """Return a bound on the boxes that a square of `side` pixels touches, wherever it lies."""
    most = 0
    for sample in data:
        if len(sample.boxes) > most:
            # Such a square lies inside one of these larger ones, which are a quarter side apart.
            grid = np.mgrid[: sample.size[1] : side / 4, : sample.size[0] : side / 4]
            corners = grid.reshape(2, -1).T
            windows = np.hstack([corners, corners + 1.25 * side])
            for part in np.array_split(windows, len(windows) // 256 + 1):
                most = max(most, int((shared_areas(part, sample.boxes) > 0).sum(axis=1).max()))
    return most
