"""Pictures of boxes and of attention."""

from keras_rcnn_tx.plots.attention import plot_attention, plot_positional_encoding, plot_translation
from keras_rcnn_tx.plots.boxes import draw_detections
