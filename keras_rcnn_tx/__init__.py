"""Object detection and translation for Keras 3, on TensorFlow, JAX and PyTorch."""

from typing import TYPE_CHECKING

from keras_rcnn_tx import startup  # isort: skip  (It notes the time, so it comes first.)
from keras_rcnn_tx.runtime.errors import InputError

__version__ = "0.3.0"

if TYPE_CHECKING:
    from keras_rcnn_tx import (
        backend,
        data,
        devices,
        evaluation,
        layers,
        models,
        ops,
        plots,
        pretrained,
        runtime,
        training,
    )

__getattr__, __dir__ = startup.on_first_use(
    __name__,
    dict.fromkeys(
        (
            "backend",
            "data",
            "devices",
            "evaluation",
            "layers",
            "models",
            "ops",
            "plots",
            "pretrained",
            "training",
        )
    ),
)
startup.register_with_keras()
