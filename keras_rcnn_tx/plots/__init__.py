"""Pictures of boxes and of attention."""

from keras_rcnn_tx.plots.boxes import draw_detections
