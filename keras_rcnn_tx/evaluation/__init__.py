"""Average precision and BLEU, as functions and as callbacks."""

from keras_rcnn_tx.evaluation.callbacks import DetectionScore, ScoreCallback
from keras_rcnn_tx.evaluation.detection import evaluate_detector, score_detections
