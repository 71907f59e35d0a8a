"""From files to batches."""

from keras_rcnn_tx.data import synthetic
from keras_rcnn_tx.data.augmentation import Augmentation
from keras_rcnn_tx.data.crop_batches import CropBatches
from keras_rcnn_tx.data.detection_batches import DetectionBatches
from keras_rcnn_tx.data.detection_data import DetectionData, Sample
from keras_rcnn_tx.data.detections import Detections
from keras_rcnn_tx.data.frames import Frames
from keras_rcnn_tx.data.images import read_image
from keras_rcnn_tx.data.loading import load_detection
from keras_rcnn_tx.data.packed_batches import PackedBatches
from keras_rcnn_tx.data.parallel_text import ParallelText, load_parallel
from keras_rcnn_tx.data.resizing import Resize
from keras_rcnn_tx.data.selective_search import SelectiveSearch
from keras_rcnn_tx.data.tiling import Tiling
from keras_rcnn_tx.data.tokenizer import Tokenizer
from keras_rcnn_tx.data.translation_batches import TranslationBatches
from keras_rcnn_tx.data.writing import write_detections
