"""Average precision and BLEU, as functions and as callbacks."""

from typing import TYPE_CHECKING

from keras_rcnn_tx.evaluation.detection import evaluate_detector, score_detections
from keras_rcnn_tx.evaluation.mistakes import find_mistakes
from keras_rcnn_tx.evaluation.proposals import proposal_recall
from keras_rcnn_tx.evaluation.translation import evaluate_translator, score_translations
from keras_rcnn_tx.startup import on_first_use

if TYPE_CHECKING:
    from keras_rcnn_tx.evaluation.callbacks import DetectionScore, ScoreCallback, TranslationScore

# These need Keras.
__getattr__, __dir__ = on_first_use(
    __name__,
    {"DetectionScore": "callbacks", "ScoreCallback": "callbacks", "TranslationScore": "callbacks"},
)
