"""Average precision and BLEU, as functions and as callbacks."""

from keras_rcnn_tx.evaluation.callbacks import DetectionScore, ScoreCallback, TranslationScore
from keras_rcnn_tx.evaluation.detection import evaluate_detector, score_detections
from keras_rcnn_tx.evaluation.mistakes import find_mistakes
from keras_rcnn_tx.evaluation.proposals import proposal_recall
from keras_rcnn_tx.evaluation.translation import evaluate_translator, score_translations
