"""Object detection and translation for Keras 3, on TensorFlow, JAX and PyTorch."""

from keras_rcnn_tx import startup  # isort: skip  (It must run before Keras is imported.)
from keras_rcnn_tx import (
    data,
    devices,
    evaluation,
    layers,
    models,
    ops,
    plots,
    pretrained,
    training,
)
from keras_rcnn_tx.errors import InputError

__version__ = "0.3.0"
