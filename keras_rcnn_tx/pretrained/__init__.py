"""Saved and public models, as this package's own."""

from keras_rcnn_tx.pretrained.loading import load
from keras_rcnn_tx.pretrained.new_classes import with_classes
