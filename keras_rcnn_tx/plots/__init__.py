"""Pictures of boxes, data sets, mistakes and attention."""

from keras_rcnn_tx.data.drawing import draw_boxes
from keras_rcnn_tx.plots.attention import plot_attention, plot_positional_encoding, plot_translation
from keras_rcnn_tx.plots.boxes import draw_detections
from keras_rcnn_tx.plots.data_set import plot_box_sizes, plot_class_counts, plot_samples
from keras_rcnn_tx.plots.report import write_report
