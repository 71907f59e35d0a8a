"""A Label Studio region as an object, in shares of the image's sides."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_rcnn_tx.data.detection.formats import shapes
from keras_rcnn_tx.data.detection.formats.record import Box, number

#: The fields that say where a region is.
GEOMETRY = ("x", "y", "width", "height", "rotation", "radiusX", "radiusY", "points", "rle")


def is_keypoint(value: dict[str, Any]) -> bool:
    return "x" in value and not {"height", "radiusX"} & value.keys()


def as_object(value: dict[str, Any], size: tuple[float, float], where: str) -> Box | None:
    """Return a rectangle, polygon, ellipse or brush, as yet without a name, and None for anything else."""
    height, width = size

    def pixels(across: str, down: str) -> tuple[float, float]:
        # Shapes are in per cent of each side, and turn in units that are alike both ways.
        return number(value[across], where) * width / 100, number(value[down], where) * height / 100

    degrees = number(value.get("rotation") or 0, where)
    if "points" in value:
        return shapes.polygon("", [number(v, where) / 100 for xy in value["points"] for v in xy])
    if "rle" in value:
        try:
            box = shapes.bitmap("", _brushed(value["rle"], int(height), int(width)))
        except ValueError:
            return None
    elif "radiusX" in value:  # Here x and y are the centre.
        box = shapes.ellipse("", *pixels("x", "y"), *pixels("radiusX", "radiusY"), degrees)
    elif "height" in value:
        (x, y), (across, down) = pixels("x", "y"), pixels("width", "height")
        box = Box("", shapes.around_turned((x, y, x + across, y + down), degrees, pivot=(x, y)))
    else:
        return None
    return shapes.in_shares(box, (round(height), round(width))) if min(size) >= 1 else None


def _brushed(code: list[int], height: int, width: int) -> np.ndarray:
    runs, pixels = list(_painted(code, height * width)), np.zeros(height * width, bool)
    for start, stop in runs:
        pixels[start:stop] = True
    return pixels.reshape(height, width)


def _painted(code: list[int], pixels: int) -> Iterator[tuple[int, int]]:
    """Yield the runs of pixels that a brush's code paints, or raise ValueError if it is damaged.

    The code is a stream of bits. Its header has the count of RGBA values, their width, and four
    widths for a length. Each block then has a length, and either one value or that many.
    """
    bits, at = "".join(f"{byte:08b}" for byte in bytes(code)), 0

    def take(count: int) -> int:
        nonlocal at
        at += count
        if at > len(bits):
            raise ValueError("The code is cut short.")
        return int(bits[at - count : at], 2)

    total, value_bits = take(32), take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    if total != 4 * pixels:
        raise ValueError("The code is for an image of another size.")
    done = 0
    while done < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        for step in [length] if repeats else [1] * length:
            # A pixel's last value is its opacity, so these are the pixels whose opacity is set.
            if take(value_bits):
                yield done // 4, (done + step) // 4
            done += step
