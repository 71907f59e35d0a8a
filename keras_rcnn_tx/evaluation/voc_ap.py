"""Pascal VOC's average precision, at an IoU of 0.5."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_rcnn_tx.data import Detections, Sample
from keras_rcnn_tx.runtime.boxes import mostly_inside, overlaps


class Ranking(NamedTuple):
    """One class's detections over a whole data set, best first."""

    scores: np.ndarray
    hits: np.ndarray
    objects: int

    def average_precision(self, eleven_point: bool = False) -> float:
        """Return the area under the precision envelope, or VOC 2007's mean at eleven recalls."""
        found = np.cumsum(self.hits)
        envelope = np.maximum.accumulate(self.curve()[0][::-1])[::-1]
        if not eleven_point:
            return float(envelope[self.hits].sum() / self.objects)
        reached = np.searchsorted(10 * found, np.arange(11) * self.objects)
        return float(np.append(envelope, 0)[reached].mean())

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the precision and the recall with each detection's score as the floor."""
        found = np.cumsum(self.hits)
        return found / np.arange(1, len(found) + 1), found / self.objects

    def best_f1(self) -> tuple[float, float]:
        """Return the best F1 that a score floor can give, and that floor."""
        f1 = 2 * np.cumsum(self.hits) / (np.arange(1, len(self.hits) + 1) + self.objects)
        f1[:-1] *= self.scores[:-1] > self.scores[1:]  # A floor cannot part equal scores.
        return (float(f1.max()), float(self.scores[f1.argmax()])) if f1.any() else (0.0, 1.0)

    def precision_and_recall(self, min_score: float) -> tuple[float, float]:
        hits = self.hits[self.scores >= min_score]
        return float(hits.sum() / max(len(hits), 1)), float(hits.sum() / self.objects)


def rankings(found: Sequence[Detections], truth: Sequence[Sample], classes: int) -> list[Ranking]:
    """Return each class's `Ranking`, without the detections that fall on ignored boxes."""
    judged = [_judge(*pair) for pair in zip(found, truth, strict=True)]
    labels, scores, hits = (np.concatenate(column) for column in zip(*judged, strict=True))
    objects = np.concatenate([sample.labels[~sample.ignore] for sample in truth]).astype(int)
    order = np.lexsort((hits, -scores))  # The order of the images must not settle a tie.
    labels, scores, hits = labels[order], scores[order], hits[order]
    counts = enumerate(np.bincount(objects, minlength=classes).tolist())
    return [Ranking(scores[labels == k], hits[labels == k], count) for k, count in counts]


def _judge(found: Detections, truth: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the labels and scores of the detections that count, and which of them are hits."""
    order = np.argsort(-found.scores, kind="stable")
    boxes, labels, scores = found.boxes[order], found.labels[order], found.scores[order]
    if not len(truth.labels):
        return labels, scores, np.zeros(len(labels), bool)
    alike = labels[:, None] == truth.labels
    crowd = np.zeros_like(truth.ignore) if truth.crowd is None else truth.crowd
    overlap = np.where(alike & ~crowd, overlaps(boxes, truth.boxes), 0)

    nearest, close = overlap.argmax(1), overlap.max(1) >= 0.5
    hits = np.zeros(len(labels), bool)
    claims = np.flatnonzero(close)
    hits[claims[np.unique(nearest[claims], return_index=True)[1]]] = True
    in_crowd = (alike & crowd & mostly_inside(boxes, truth.boxes)).any(1)
    counted = ~(close & truth.ignore[nearest]) & (hits | ~in_crowd)
    return labels[counted], scores[counted], hits[counted]
