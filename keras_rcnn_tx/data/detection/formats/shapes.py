"""The upright box around a shape. Boxes are xyxy, and angles are degrees, clockwise on the screen."""

import cmath
import math
from collections.abc import Iterable, Sequence


def enclosing(
    points: Sequence[float], degrees: float = 0, pivot: tuple[float, float] = (0, 0)
) -> tuple[float, ...]:
    """Return the box around the points x, y, x, y…, once they are turned about `pivot`."""
    turn, centre = cmath.rect(1, math.radians(degrees)), complex(*pivot)
    turned = [
        centre + turn * (complex(*xy) - centre)
        for xy in zip(points[::2], points[1::2], strict=False)
    ]
    across, down = [p.real for p in turned] or [0], [p.imag for p in turned] or [0]
    return min(across), min(down), max(across), max(down)


def from_centre(x: float, y: float, width: float, height: float) -> tuple[float, ...]:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def around_turned(
    box: Sequence[float], degrees: float, pivot: tuple[float, float] | None = None
) -> tuple[float, ...]:
    """Return the box around `box`, once it is turned about `pivot`, or else about its centre."""
    left, top, right, bottom = box
    if not degrees:
        return left, top, right, bottom
    points = (left, top, right, top, right, bottom, left, bottom)
    return enclosing(points, degrees, pivot or ((left + right) / 2, (top + bottom) / 2))


def around_ellipse(
    x: float, y: float, across: float, down: float, degrees: float
) -> tuple[float, ...]:
    """Return the box around the ellipse about (x, y) with the radii `across` and `down`."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    width, height = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    return from_centre(x, y, 2 * width, 2 * height)


def around_runs(runs: Iterable[tuple[int, int]], width: int) -> tuple[float, ...]:
    """Return the box around a mask's runs (start, stop), whose pixels count row by row.

    >>> around_runs([(11, 13), (22, 25)], width=10)
    (1.0, 1.0, 5.0, 3.0)
    """
    points: list[float] = []
    for start, stop in runs:
        if start < stop:
            (top, left), (bottom, right) = divmod(start, width), divmod(stop - 1, width)
            if top < bottom:  # A run that wraps touches both edges.
                left, right = 0, width - 1
            points += (left, top, right + 1, bottom + 1)
    return enclosing(points)
