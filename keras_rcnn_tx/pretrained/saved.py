"""This package's own `.keras` files."""

import zipfile
from pathlib import Path

import keras

from keras_rcnn_tx.files import check_checksums
from keras_rcnn_tx.layers.initializers import WILL_BE_LOADED
from keras_rcnn_tx.models.base import TaskModel
from keras_rcnn_tx.runtime.errors import InputError


def load(path: Path) -> TaskModel:
    """Open a `.keras` file in safe mode, without its optimizer."""
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is not a whole .keras file. It may be cut short, or of another kind."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            check_checksums(archive)
        with WILL_BE_LOADED.set(True):
            model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile) as error:
        cause = str(error).strip().rpartition("Exception encountered: ")[2].partition("\n")[0]
        raise InputError(
            f"{path} is damaged, or holds layers unknown here: {cause[:300]}"
        ) from error
    if not isinstance(model, TaskModel):
        raise InputError(
            f"{path} holds a Keras model, but not a detector or translator of this package."
        )
    return model
