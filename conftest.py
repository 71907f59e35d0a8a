"""Chooses a backend before any test or doctest imports Keras."""

import keras_rcnn_tx  # noqa: F401
