"""Dropout that a model's seed governs on every backend."""

import random
from typing import Any

import keras


def new_dropout(rate: float, name: str = "dropout", dtype: Any = None) -> keras.layers.Dropout:
    """Return a dropout with a seed of its own. On torch, one without uses torch's global state."""
    return keras.layers.Dropout(rate, seed=random.getrandbits(30), name=name, dtype=dtype)
