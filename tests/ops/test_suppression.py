import numpy as np
import pytest

from keras_rcnn_tx import ops
from tests.frameworks import array, random_boxes


def plain_nms(boxes, scores, threshold, labels):
    kept = []
    for index in np.argsort(-scores, kind="stable"):
        box, rivals = boxes[index], boxes[[k for k in kept if labels[k] == labels[index]]]
        shared = (np.minimum(box, rivals)[:, 2:] - np.maximum(box, rivals)[:, :2]).clip(0).prod(1)
        union = (box[2:] - box[:2]).prod() + (rivals[:, 2:] - rivals[:, :2]).prod(1) - shared
        if not (shared / union > threshold).any():
            kept.append(index)
    return kept


@pytest.mark.parametrize(("count", "cap"), [(5, 9), (128, 128), (700, 40), (700, 700)])
def test_nms_equals_a_plain_loop_ties_and_classes_included(count, cap):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        boxes, scores = (
            random_boxes(rng, (2, count)),
            rng.random((2, count)).round(2).astype("float32"),
        )
        labels = rng.integers(0, 1 + seed % 3, (2, count), "int32")
        for row, found in enumerate(array(ops.nms(boxes, scores, 0.5, cap, labels)).tolist()):
            assert (
                found == (plain_nms(boxes[row], scores[row], 0.5, labels[row]) + [-1] * cap)[:cap]
            )


def test_a_suppressed_box_suppresses_nothing_along_a_chain():
    left = np.arange(300, dtype="float32") * 3
    boxes = np.stack([left, 0 * left, left + 10, 0 * left + 10], axis=-1)[None]
    assert array(ops.nms(boxes, -left[None], 0.5, 150)).tolist() == [list(range(0, 300, 2))]


def test_padding_and_empty_lists_give_empty_places():
    boxes = np.array([[[0, 0, 9, 9]] * 3], "float32")
    assert array(ops.nms(boxes, [[-np.inf, np.nan, -5.0]], 0.5, 2)).tolist() == [[2, -1]]
    assert array(ops.nms(boxes[:, :0], np.zeros((1, 0), "float32"), 0.5, 2)).tolist() == [[-1, -1]]
