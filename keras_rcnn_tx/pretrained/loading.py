"""Telling what kind of model a name or a path stands for."""

import os
from pathlib import Path
from typing import Any

from keras_rcnn_tx.errors import InputError
from keras_rcnn_tx.pretrained import saved


def load(source: str | os.PathLike[str], dtype: str | None = None) -> Any:
    """Return the model in a `.keras` file, computing under the policy `dtype`."""
    if not Path(source).is_file():
        raise InputError(f"{source} does not exist.")
    model = saved.load(Path(source))
    if dtype:
        model.set_precision(dtype)
    return model
