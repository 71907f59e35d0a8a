"""First weights, drawn on the host: JAX would compile a kernel for each shape.

So a seed also gives the same weights on every backend.
"""

import contextvars
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_rcnn_tx.backend import Shape

Initializer = Callable[..., Any]
#: On while a model is built whose every weight a file is about to replace.
WILL_BE_LOADED = contextvars.ContextVar("will_be_loaded", default=False)


def normal(stddev: float) -> Initializer:
    return _drawing(lambda rng, shape: rng.standard_normal(shape, "float32") * np.float32(stddev))


def glorot_uniform() -> Initializer:
    """For a matrix: uniform within ±√(6 / (rows + columns))."""

    def draw(rng: np.random.Generator, shape: Shape) -> Any:
        return (rng.random(shape, "float32") - 0.5) * np.float32(2 * (6 / sum(shape)) ** 0.5)

    return _drawing(draw)


def _drawing(draw: Callable[[np.random.Generator, Shape], Any]) -> Initializer:
    rng = np.random.default_rng(random.getrandbits(64))

    def initializer(shape: Shape, dtype: str | None = None) -> np.ndarray:
        return np.zeros(shape, "float32") if WILL_BE_LOADED.get() else draw(rng, shape)

    return initializer
