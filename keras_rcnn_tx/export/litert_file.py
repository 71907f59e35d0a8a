"""Writing a detector for LiteRT, which runs it on phones: one image of a fixed size, with NMS inside."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.export import saved_model
from keras_rcnn_tx.export.destination import GRAPH_NAME
from keras_rcnn_tx.export.plans import Plan
from keras_rcnn_tx.runtime.engines import SETTINGS_FILE
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.images.resizing import round_up


def write(model: Any, plan: Plan, settings: str, path: Path, int8: bool) -> None:
    """With `int8` the weights have 8 bits, and each layer rounds its input by that input's own range."""
    side = _side(model)
    function = saved_model.traced(plan._replace(shapes={"images": (1, side, side, 3)}))["serve"]
    try:
        path.write_bytes(saved_model.as_litert(function, int8))
    except Exception as error:  # The converter's own class is private.
        raise InputError(
            f"LiteRT cannot express this model: {str(error)[-400:]}. Export NAME.onnx."
        ) from error
    # LiteRT's own tools keep a model's files in the same way.
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(SETTINGS_FILE, settings)
        archive.comment = GRAPH_NAME.encode()


def trial_for(model: Any, plan: Plan) -> dict[str, np.ndarray]:
    return {"images": plan.trial["images"][:, : _side(model), : _side(model)]}


def _side(model: Any) -> int:
    """A square holds wide and upright images alike."""
    return round_up(model.tiling.side if model.tiling else model.image_size[1])
