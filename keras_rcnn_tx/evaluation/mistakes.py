"""Which objects a detector misses or mistakes, and what it sees that is not there."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_rcnn_tx.data import DetectionData, Detections, Sample
from keras_rcnn_tx.evaluation.detection import in_the_datas_classes
from keras_rcnn_tx.runtime.boxes import areas, mostly_inside, overlaps

#: Boxes that overlap less than this have nothing to do with each other.
NEAR_IOU = 0.1


class Mistake(NamedTuple):
    sample: Sample
    box: np.ndarray
    name: str
    score: float  # for a miss, the best that the object got under its own class
    why: str = ""
    other_box: np.ndarray | None = (
        None  # for a miss the nearest detection, for a false alarm the object
    )


class Mistakes(NamedTuple):
    confusion: np.ndarray  # [K + 1, K + 1]: truth by rows, detections by columns, nothing last
    misses: list[Mistake]  # the least seen first
    false_alarms: list[Mistake]  # the most confident first


def find_mistakes(
    found: Sequence[Detections], data: DetectionData, min_score: float = 0.5
) -> Mistakes:
    """Pair each object with a detection from `min_score` up that overlaps it by half.

    One of its own class comes first, and then one of any class. Detections on ignored boxes do not
    count.
    """
    names, nothing = data.class_names, len(data.class_names)
    mistakes = Mistakes(np.zeros((nothing + 1, nothing + 1), int), [], [])
    for every, sample in zip(in_the_datas_classes(found, data), data, strict=True):
        objects, seen = sample.keeping(~sample.ignore), every.keeping(every.scores >= min_score)
        close = overlaps(objects.boxes, seen.boxes) >= 0.5
        alike = objects.labels[:, None] == seen.labels
        partner, taken = np.full(len(objects.labels), -1), np.zeros(len(seen), bool)
        pairs = np.argwhere(close)
        for row, column in pairs[np.lexsort((-seen.scores[pairs[:, 1]], ~alike[close]))]:
            if partner[row] < 0 and not taken[column]:
                partner[row], taken[column] = column, True
        said = np.append(seen.labels, nothing)[partner]
        ignored = mostly_inside(seen.boxes, sample.boxes[sample.ignore])
        alarms = ~taken & ~ignored.any(axis=1)
        np.add.at(mistakes.confusion, (objects.labels, said), 1)
        np.add.at(mistakes.confusion, (nothing, seen.labels[alarms]), 1)

        wrong = said != objects.labels
        for box, label in zip(objects.boxes[wrong], objects.labels[wrong], strict=True):
            near = (overlaps(box[None], every.boxes)[0] >= 0.5) & (every.labels == label)
            best = float(every.scores[near].max(initial=0))
            mistakes.misses.append(
                Mistake(
                    sample, box, names[label], best, *_why_missed(box, label, best, seen, min_score)
                )
            )
        alarms[partner[wrong & (partner >= 0)]] = True
        for box, label, score in zip(
            *(x[alarms] for x in (seen.boxes, seen.labels, seen.scores)), strict=True
        ):
            mistakes.false_alarms.append(
                Mistake(
                    sample, box, names[label], float(score), *_why_false(box, label, objects, names)
                )
            )
    mistakes.misses.sort(key=lambda miss: (miss.score, -areas(miss.box)))
    mistakes.false_alarms.sort(key=lambda alarm: -alarm.score)
    return mistakes


def _why_missed(
    box: np.ndarray, label: int, best: float, seen: Detections, min_score: float
) -> tuple[str, Any]:
    overlap, index = _nearest(box, seen.boxes)
    if overlap >= 0.5 and seen.labels[index] != label:
        return f"taken for {seen.names[index]}", seen.boxes[index]
    if overlap >= 0.5:
        return "its box went to a neighbour", seen.boxes[index]
    if best:
        return f"scored {best:.2f}, under {min_score:g}", None
    if overlap >= NEAR_IOU:
        return f"the nearest box overlaps only {overlap:.2f}", seen.boxes[index]
    return "nothing was found here", None


def _why_false(
    box: np.ndarray, label: int, objects: Sample, names: Sequence[str]
) -> tuple[str, Any]:
    overlap, index = _nearest(box, objects.boxes)
    if overlap < NEAR_IOU:
        return "nothing is labelled here", None
    name, other = names[objects.labels[index]], objects.boxes[index]
    if overlap < 0.5:
        return f"overlaps a true {name} only {overlap:.2f}", other
    return (
        f"a second box on a true {name}"
        if objects.labels[index] == label
        else f"the truth is {name}"
    ), other


def _nearest(box: np.ndarray, others: np.ndarray) -> tuple[float, int]:
    near = np.append(overlaps(box[None], others)[0], 0)
    return float(near.max()), int(near.argmax())
