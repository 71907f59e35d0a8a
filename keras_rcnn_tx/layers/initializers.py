"""First weights, drawn on the host: JAX would compile a kernel for each shape.

So a seed also gives the same weights on every backend.
"""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_rcnn_tx.backend import Shape

Initializer = Callable[..., Any]


def normal(stddev: float) -> Initializer:
    rng = np.random.default_rng(random.getrandbits(64))
    return lambda shape, dtype=None: rng.standard_normal(shape, "float32") * np.float32(stddev)


def glorot_uniform() -> Initializer:
    """For a matrix: uniform within ±√(6 / (rows + columns))."""
    rng = np.random.default_rng(random.getrandbits(64))

    def draw(shape: Shape, dtype: str | None = None) -> Any:
        return (rng.random(shape, "float32") - 0.5) * np.float32(2 * (6 / sum(shape)) ** 0.5)

    return draw
