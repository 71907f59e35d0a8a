"""Callbacks that put a task's score in the logs, for other callbacks to monitor with mode="max"."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx import backend
from keras_rcnn_tx.console import say_problems
from keras_rcnn_tx.data import DetectionBatches, DetectionData, Detections
from keras_rcnn_tx.evaluation import translation
from keras_rcnn_tx.evaluation.detection import check_scorable, evaluate_detector, score_detections
from keras_rcnn_tx.models import Detector, KerasBackbone
from keras_rcnn_tx.runtime.errors import InputError

FEW_IMAGES = 200


class ScoreCallback(keras.callbacks.Callback):
    """Adds `scores()` to the logs at the end of each epoch."""

    #: The score that says which weights are best.
    monitor: str

    def scores(self) -> dict[str, float]:
        raise NotImplementedError

    def check(self, model: Any) -> None:
        """Raise `InputError` now, if `scores` could not score `model` after training."""

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self.check(self.model)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if logs is not None:
            logs.update(self.scores())


class DetectionScore(ScoreCallback):
    """Logs `val_ap`, `val_ap50` and `val_voc_ap` on a `DetectionData`, or on batches.

    With `eleven_point`, VOC 2007's `val_voc07_ap` replaces the last, and is the one to monitor.
    A model with masks or keypoints adds `val_mask_ap` or `val_keypoint_ap`. Once training has begun,
    that is the `monitor`, or with both their mean, `val_detail_ap`.

    >>> from keras_rcnn_tx.data.synthetic import draw_scenes
    >>> score = DetectionScore(draw_scenes(4))
    >>> callbacks = [score, keras.callbacks.EarlyStopping(score.monitor, mode="max")]
    """

    def __init__(self, data: Any, eleven_point: bool = False) -> None:
        super().__init__()
        if isinstance(data, Iterator) or not isinstance(data, Iterable) or isinstance(data, str):
            raise InputError(
                "DetectionScore needs a data set, or batches that it can read after every epoch, "
                f"but got a {type(data).__name__}."
            )
        self.data: Any = data.data if isinstance(data, DetectionBatches) else data
        self.names = ("ap", "ap50", "voc07_ap" if eleven_point else "voc_ap")
        self.monitor = "val_voc07_ap" if eleven_point else "val_ap"
        self.details: list[str] = []

    def check(self, model: Any) -> None:
        if not isinstance(model, Detector):
            raise InputError(f"DetectionScore scores a detector, not a {type(model).__name__}.")
        is_data = isinstance(self.data, DetectionData)
        self.details = [
            *(
                ["mask_ap"]
                if model.details.mask_side and (not is_data or self.data.has_masks)
                else []
            ),
            *(
                ["keypoint_ap"]
                if model.details.skeleton and (not is_data or self.data.skeleton)
                else []
            ),
        ]
        if self.details:
            self.monitor = f"val_{self.details[0]}" if len(self.details) == 1 else "val_detail_ap"
        if is_data:
            check_scorable(self.data, model.class_names)
            if "keypoint_ap" in self.details:
                self.data.with_skeleton(model.details.skeleton)
            return
        if not isinstance(first := next(iter(self.data), None), tuple | list) or len(first) < 2:
            raise InputError(
                "DetectionScore needs a DetectionData, or batches of (images, targets). For some "
                "of a data set's images, pass data[:n] or data.subset(samples)."
            )
        batches = (
            model.checked(batch[0], batch[1], number == 0) for number, batch in enumerate(self.data)
        )
        if not any((targets["labels"] >= 0).any() for _, targets in batches):
            raise InputError(
                "The batches to score on have no labelled objects, so AP is undefined."
            )

    def scores(self) -> dict[str, float]:
        if not isinstance(self.data, DetectionData):
            scores = evaluate_detector(self.model, self.data)
        else:
            stream = functools.partial(self._stream(), min_score=0, yield_errors=True)
            found = _shared_out(lambda part: list(stream(part)), self.data.samples)
            # Only decoding shows a cut-off file, and it must not end a run.
            say_problems([f"{f}. It is left out." for f in found if isinstance(f, InputError)])
            pairs = [p for p in zip(self.data, found, strict=True) if isinstance(p[1], Detections)]
            self.data = self.data.subset(sample for sample, _ in pairs)
            scores = score_detections([answer for _, answer in pairs], self.data)
        details = {name: scores.get(name) or 0.0 for name in self.details}
        if len(details) > 1:
            details["detail_ap"] = float(np.mean(list(details.values())))
        return {f"val_{name}": scores[name] for name in self.names} | {
            f"val_{n}": v for n, v in details.items()
        }

    def _stream(self) -> Callable[..., Any]:
        """Return the model's, with one shape for a few images, since each shape takes seconds to compile."""
        model = self.model
        # A backbone from elsewhere sees the padding, and a subclass may do more than its pipeline.
        sees_padding = isinstance(getattr(model, "backbone", None), KerasBackbone)
        is_plain = type(model).stream is Detector.stream and not sees_padding
        if not (is_plain and backend.COMPILES and len(self.data) <= FEW_IMAGES):
            return model.stream
        pipeline = model.pipeline(model.batch_size_for(len(self.data)))
        shapes = [pipeline.resize.canvas(pipeline.resize.size(sample.size)) for sample in self.data]
        return replace(pipeline, canvas=tuple(np.max(shapes, axis=0).tolist())).stream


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

    def check(self, model: Any) -> None:
        if getattr(model, "tokenizer", None) is None:
            raise InputError("TranslationScore scores a translator that has a tokenizer.")

    def scores(self) -> dict[str, float]:
        # Each further shape would take longer to compile than a few hundred sentences to translate.
        found = _shared_out(
            lambda part: self.model.translate(part, self.beam_size, one_shape=True), self.sources
        )
        scores = translation.score_translations(found, self.references, self.tokenizer)
        return {"val_bleu": scores["bleu"], "val_chrf": scores["chrf"]}


def _shared_out(work_out: Callable[[Any], list[Any]], items: Sequence[Any]) -> list[Any]:
    """Return the answers for `items`, of which each training process works out its own part."""
    rank, count = backend.process()
    part = items[rank * len(items) // count : (rank + 1) * len(items) // count]
    return [found for answers in backend.gathered(work_out(part)) for found in answers]
