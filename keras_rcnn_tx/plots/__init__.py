"""Pictures of boxes, data sets, mistakes and attention."""

from typing import TYPE_CHECKING

from keras_rcnn_tx.plots.boxes import draw_detections
from keras_rcnn_tx.plots.data_set import plot_box_sizes, plot_class_counts, plot_samples
from keras_rcnn_tx.plots.report import write_report
from keras_rcnn_tx.runtime.images.drawing import draw_boxes
from keras_rcnn_tx.startup import on_first_use

if TYPE_CHECKING:
    from keras_rcnn_tx.plots.attention import (
        plot_attention,
        plot_positional_encoding,
        plot_translation,
    )

# These need Keras.
__getattr__, __dir__ = on_first_use(
    __name__,
    {
        "plot_attention": "attention",
        "plot_positional_encoding": "attention",
        "plot_translation": "attention",
    },
)
