"""Writing a model so that a failure never damages an earlier one."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import keras

from keras_rcnn_tx.errors import InputError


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


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` once it is whole and on disk."""
    path = path.resolve()
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_model(model: keras.Model, path: str | os.PathLike[str]) -> None:
    """Like `model.save`, but the file at `path` is always either the old model or the new."""
    with replacing(Path(path)) as partial:
        model.save(partial)
