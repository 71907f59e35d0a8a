"""Has this package choose a backend when a test or a doctest imports Keras."""

import keras_rcnn_tx  # noqa: F401
