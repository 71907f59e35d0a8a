"""Writing a model so that a failure never damages an earlier one."""

import errno
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import keras

from keras_rcnn_tx.files import replacing
from keras_rcnn_tx.runtime.errors import InputError


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse a path that `save_model` could not write, and make its folder."""
    path = Path(path)
    if path.suffix != ".keras" or path.is_dir():
        raise InputError(f"The model's file must be named like model.keras, not {path}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    return path


def save_model(model: keras.Model, path: str | os.PathLike[str]) -> None:
    """Like `model.save`, but the file at `path` is always either the old model or the new."""
    with replacing(Path(path)) as partial:
        model.save(partial)


def save_somewhere(model: keras.Model, path: Path, make_room: Callable[[], None]) -> None:
    """Save to `path`, or else to the temporary folder, and then raise an error that says where."""
    try:
        try:
            save_model(model, path)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            make_room()
            save_model(model, path)
    except OSError as error:
        refuge = Path(tempfile.mkdtemp(prefix="keras-rcnn-tx-"), path.name)
        save_model(model, refuge)
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. The model is saved as {refuge}."
        ) from error
