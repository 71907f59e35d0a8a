"""From files to batches."""

from typing import TYPE_CHECKING

from keras_rcnn_tx.data import synthetic
from keras_rcnn_tx.data.detection.augmentation import Augmentation
from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.data.detection.loading import load_detection
from keras_rcnn_tx.data.detection.results import write_detections
from keras_rcnn_tx.data.text.corpus import load_parallel
from keras_rcnn_tx.runtime.images.frames import Frames
from keras_rcnn_tx.runtime.images.reading import read_image
from keras_rcnn_tx.runtime.images.resizing import Resize
from keras_rcnn_tx.runtime.instances import Detections, Sample
from keras_rcnn_tx.runtime.keypoints import Skeleton
from keras_rcnn_tx.runtime.masks import Cutout
from keras_rcnn_tx.runtime.selective_search import SelectiveSearch
from keras_rcnn_tx.runtime.text.pairs import ParallelText
from keras_rcnn_tx.runtime.text.tokenizer import Tokenizer
from keras_rcnn_tx.runtime.tiling import Tiling
from keras_rcnn_tx.startup import on_first_use

if TYPE_CHECKING:
    from keras_rcnn_tx.data.detection.batches import DetectionBatches
    from keras_rcnn_tx.data.detection.crops import CropBatches
    from keras_rcnn_tx.data.text.batches import TranslationBatches
    from keras_rcnn_tx.data.text.packing import PackedBatches

# These need Keras.
__getattr__, __dir__ = on_first_use(
    __name__,
    {
        "CropBatches": "detection.crops",
        "DetectionBatches": "detection.batches",
        "PackedBatches": "text.packing",
        "TranslationBatches": "text.batches",
    },
)
