"""Writes a model's graph and its settings, with a script that runs them without this package."""

from keras_rcnn_tx.export.destination import check_destination
from keras_rcnn_tx.export.files import export
