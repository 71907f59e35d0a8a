"""Callbacks that put a task's score in the logs, for other callbacks to monitor with mode="max"."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_rcnn_tx import backend
from keras_rcnn_tx.data import DetectionBatches, DetectionData
from keras_rcnn_tx.evaluation import translation
from keras_rcnn_tx.evaluation.detection import evaluate_detector, score_detections


class ScoreCallback(keras.callbacks.Callback):
    """Adds `scores()` to the logs at the end of each epoch."""

    #: The score that says which weights are best.
    monitor: str

    def scores(self) -> dict[str, float]:
        raise NotImplementedError

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if logs is not None:
            logs.update(self.scores())


class DetectionScore(ScoreCallback):
    """Logs `val_ap`, `val_ap50` and `val_voc_ap` on a `DetectionData`, or on batches.

    With `eleven_point`, VOC 2007's `val_voc07_ap` replaces the last, and is the one to monitor.

    >>> from keras_rcnn_tx.data.synthetic import draw_scenes
    >>> score = DetectionScore(draw_scenes(4))
    >>> callbacks = [score, keras.callbacks.EarlyStopping(score.monitor, mode="max")]
    """

    def __init__(self, data: Any, eleven_point: bool = False) -> None:
        super().__init__()
        self.data = data
        self.names = ("ap", "ap50", "voc07_ap" if eleven_point else "voc_ap")
        self.monitor = "val_voc07_ap" if eleven_point else "val_ap"

    def scores(self) -> dict[str, float]:
        data = self.data.data if isinstance(self.data, DetectionBatches) else self.data
        if isinstance(data, DetectionData):
            found = _shared_out(lambda part: self.model.detect(part, min_score=0), data.samples)
            scores = score_detections(found, data)
        else:
            scores = evaluate_detector(self.model, data)
        return {f"val_{name}": scores[name] for name in self.names}


class TranslationScore(ScoreCallback):
    """Logs `val_bleu` and `val_chrf` on pairs, or on sources and references, by greedy search.

    The references and BLEU's tokenizer are checked at once, not after the first epoch.

    >>> TranslationScore([("A dog.", "Ein Hund.")]).tokenizer
    '13a'
    """

    monitor = "val_chrf"  # Steadier than BLEU on few sentences, and above 0 from the start.

    def __init__(
        self, sources: Any, references: Any = None, tokenizer: str | None = None, beam_size: int = 1
    ) -> None:
        super().__init__()
        self.sources, self.references = translation.sources_and_references(sources, references)
        self.tokenizer = tokenizer or translation.bleu_tokenizer(self.references[0])
        self.beam_size = beam_size
        translation.bleu_metric(self.tokenizer)

    def scores(self) -> dict[str, float]:
        found = _shared_out(lambda part: self.model.translate(part, self.beam_size), self.sources)
        scores = translation.score_translations(found, self.references, self.tokenizer)
        return {"val_bleu": scores["bleu"], "val_chrf": scores["chrf"]}


def _shared_out(answer: Callable[[Any], list[Any]], items: Sequence[Any]) -> list[Any]:
    """Return the answers for `items`, of which each training process works out its own part."""
    rank, count = backend.process()
    part = items[rank * len(items) // count : (rank + 1) * len(items) // count]
    return [found for answers in backend.gathered(answer(part)) for found in answers]
