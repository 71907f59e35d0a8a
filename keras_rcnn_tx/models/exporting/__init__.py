"""ONNX and SavedModel files, each with a script that runs it without this package."""

from keras_rcnn_tx.models.exporting import detect, translate
from keras_rcnn_tx.models.exporting.writing import Plan, check_destination, export
