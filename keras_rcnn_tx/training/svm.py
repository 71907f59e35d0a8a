"""The second and third stages of R-CNN and SPPNet: an SVM and a box regression for each class.

Shapes: N regions of all images, K classes, D hidden features, P pooled features.
"""

import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import IO, Any, NamedTuple

import numpy as np
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.data import DetectionData, Sample
from keras_rcnn_tx.models import ProposalDetector
from keras_rcnn_tx.runtime.arrays import to_numpy
from keras_rcnn_tx.runtime.boxes import areas, mostly_inside, overlaps
from keras_rcnn_tx.runtime.detect import GraphInput, prepared
from keras_rcnn_tx.runtime.errors import InputError, import_extra

#: As in the paper: the true boxes are an SVM's positives, and its negatives overlap none of them by
#: 0.3; a box learns to move from an overlap of 0.6; and features are scaled to a mean norm of 20.
NEGATIVE_IOU, REGRESSION_IOU, MEAN_NORM = 0.3, 0.6, 20
SVM_COST, RIDGE_PENALTY = 0.01, 100
MINING_ROUNDS, NEGATIVES_A_ROUND = 4, 5000
REGRESSION_EXAMPLES, REGRESSION_BYTES = 3000, 1 << 29
CALIBRATION_EXAMPLES = 50_000
#: The logit of a class that had no object to learn from.
NEVER = -20.0


class Regions(NamedTuple):
    """The described proposals and true boxes of a data set."""

    hidden: np.ndarray  # [N, D], on disk
    overlap: np.ndarray  # [N, K]: the best IoU with an object of each class, or -1 if unclear
    close: list[list[tuple[np.ndarray, ...]]]  # for each class: pooled features, box, true box


def scikit_learn() -> Any:
    for module in ("sklearn.linear_model", "sklearn.svm", "sklearn"):
        package = import_extra(module, "proposals", "Fitting SVMs")
    return package


def fit_svms(
    model: ProposalDetector,
    data: DetectionData,
    progress: Callable[[Iterable[Any]], Iterable[Any]] = iter,
    deadline: float = np.inf,
) -> int:
    """Fit the SVMs and the box regression of an `RCNN` or an `SPPNet` to its present features.

    Both become weights of its `SVMHead`, and the SVMs are calibrated so that a score is the chance
    that a proposal overlaps an object by half. `progress` wraps the images, and may end them early.
    Past `deadline`, a reading of `time.monotonic`, each class does with one round of mining.
    Returns the bytes of features that were cached on disk.
    """
    if not getattr(model, "has_svms", False):
        raise InputError(f"A {type(model).__name__} has no SVMs; `fit` trains all of it.")
    sklearn, head = scikit_learn(), model.box_head
    data, coder = data.with_classes(model.class_names), model.get_layer("region_stage").box_coder
    with tempfile.TemporaryFile() as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", sklearn.exceptions.ConvergenceWarning)
        regions = _gather(progress(_described(model, data)), len(model.class_names), file)
        svms = [_svm(regions.hidden, overlap, deadline) for overlap in regions.overlap.T]
    head.svms.set_weights([np.stack(part) for part in zip(*svms, strict=True)])
    width = head.regressor.kernel.shape[1]
    ridges = [_ridge(examples, coder, width) for examples in regions.close]
    head.regressor.set_weights([np.concatenate(part) for part in zip(*ridges, strict=True)])
    head.one_versus_rest = True
    model.forget_compiled_functions()
    return regions.hidden.nbytes


def _described(model: ProposalDetector, data: DetectionData) -> Iterator[tuple[Any, ...]]:
    """Yield each sample with its true boxes among its proposals, and their two kinds of features."""

    def features(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        pooled = model.roi_layer(model.feature_maps(inputs["images"]), inputs["proposals"])
        flat, hidden = model.box_head.features(pooled)
        return {"pooled": ops.cast(flat, "float16"), "hidden": ops.cast(hidden, "float16")}

    def prepare(sample: Sample) -> tuple[Sample, GraphInput]:
        # The true boxes take the last proposals' places, so that the shape stays the same.
        truth = sample.boxes[~sample.ignore]
        proposals: Any = sample.proposals
        boxes = np.vstack(
            [truth, proposals[: max(len(proposals) - len(truth), len(proposals) // 2)]]
        )
        return replace(sample, proposals=boxes), model.example(sample, boxes)

    for sample, example in prepared(model.with_proposals(data), prepare):
        [(_, found)] = model.run_graph("svm_features", features, [example])
        yield sample, found["pooled"], found["hidden"][: len(example.proposals)]


def _gather(described: Iterable[tuple[Any, ...]], classes: int, file: IO[bytes]) -> Regions:
    rows, close = [], [[] for _ in range(classes)]  # type: ignore[var-annotated]
    for sample, pooled, hidden in described:
        file.write(hidden.tobytes())
        boxes, objects = sample.proposals, sample.keeping(~sample.ignore)
        iou, overlap = overlaps(boxes, objects.boxes), np.zeros((len(boxes), classes), "float16")
        np.maximum.at(overlap.T, objects.labels, iou.T)
        inside = mostly_inside(boxes, sample.boxes[sample.ignore])
        overlap[(inside.any(axis=1)[:, None] & (overlap < 1)) | (areas(boxes) == 0)[:, None]] = -1
        rows.append(overlap)
        room = min(REGRESSION_EXAMPLES, REGRESSION_BYTES // (classes * pooled[0].nbytes))
        for row in np.flatnonzero(iou.max(axis=1, initial=0) >= REGRESSION_IOU):
            nearest = iou[row].argmax()
            if len(examples := close[objects.labels[nearest]]) < room:
                examples.append((pooled[row].copy(), boxes[row], objects.boxes[nearest]))
    file.flush()
    overlap = np.concatenate(rows)
    return Regions(np.memmap(file, "float16", "r").reshape(len(overlap), -1), overlap, close)


def _svm(hidden: np.ndarray, overlap: np.ndarray, deadline: float) -> tuple[np.ndarray, float]:
    """Return the calibrated weights [D] and bias for the class that these overlaps [N] are with."""
    sklearn, rng = scikit_learn(), np.random.default_rng(0)
    positives = np.flatnonzero(overlap == 1)
    negatives = np.flatnonzero((overlap >= 0) & (overlap < NEGATIVE_IOU))
    if not len(positives) or not len(negatives):
        return np.zeros(hidden.shape[1]), 0.0 if len(positives) else NEVER
    hard = rng.permutation(negatives)[:NEGATIVES_A_ROUND]
    scale = _unit_scale(hidden[hard])
    svm = sklearn.svm.LinearSVC(
        loss="hinge", C=SVM_COST, intercept_scaling=10, class_weight={1: 2}, random_state=0
    )
    for _ in range(MINING_ROUNDS):
        rows = np.concatenate([positives, hard])
        svm.fit(hidden[rows].astype(float) * scale, (overlap[rows] == 1).astype(int))
        weights, bias = (svm.coef_[0] * scale).astype("float32"), svm.intercept_[0]
        parts = np.array_split(hidden, len(hidden) // 4096 + 1)
        margins = np.concatenate([part @ weights for part in parts]) + bias
        # A hard negative lies inside the margin. The easy ones among the old make room.
        new = np.setdiff1d(negatives[margins[negatives] > -1], hard)
        if not len(new) or time.monotonic() > deadline:
            break
        worst = new[np.argsort(-margins[new])[:NEGATIVES_A_ROUND]]
        hard = np.union1d(hard[margins[hard] > -1.2], worst)

    # Platt's scaling, on all the rare hits and a weighted sample of the misses.
    hits, misses = np.flatnonzero(overlap >= 0.5), np.flatnonzero((overlap >= 0) & (overlap < 0.5))
    drawn = rng.permutation(misses)[:CALIBRATION_EXAMPLES]
    rows = np.concatenate([hits, drawn])
    is_hit = overlap[rows] >= 0.5
    platt = sklearn.linear_model.LogisticRegression(alpha=0.01)
    platt.fit(margins[rows, None], is_hit, np.where(is_hit, 1, len(misses) / len(drawn)))
    return weights * platt.coef_.item(), bias * platt.coef_.item() + platt.intercept_.item()


def _ridge(examples: list[tuple[np.ndarray, ...]], coder: Any, width: int) -> tuple[Any, Any]:
    """Return the weights [4, P] and biases [4] that move one class's proposals onto their objects."""
    if not examples:
        return np.zeros((4, width)), np.zeros(4)
    pooled, boxes, truth = (
        np.stack(column, dtype="float32") for column in zip(*examples, strict=True)
    )
    scale = _unit_scale(pooled)
    ridge = scikit_learn().linear_model.Ridge(RIDGE_PENALTY)
    ridge.fit(pooled * scale, to_numpy(coder.encode(truth, boxes)))
    return ridge.coef_ * scale, ridge.intercept_


def _unit_scale(features: np.ndarray) -> float:
    return MEAN_NORM / max(float(np.linalg.norm(features.astype("float32"), axis=1).mean()), 1e-6)
