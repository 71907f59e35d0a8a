"""Opening the MODEL of a command."""

from argparse import Namespace
from typing import Any

from keras_rcnn_tx import backend, devices, pretrained
from keras_rcnn_tx.errors import InputError
from keras_rcnn_tx.models import FasterRCNN


def open_model(args: Namespace, kind: type = object) -> Any:
    """Return `args.model` in the precision that suits this device, if it is of the right `kind`."""
    model = pretrained.load(args.model)
    if not isinstance(model, kind):
        raise InputError(
            f"{args.model} is a {type(model).__name__}, but this needs a {kind.__name__.lower()}."
        )
    # Public checkpoints should give their published answers. On a CPU, only convolutions gain much.
    gains = args.model.endswith(".keras") and (backend.gpu() or isinstance(model, FasterRCNN))
    model.set_precision(args.precision or (devices.fastest_precision() if gains else "float32"))
    return model
