import keras
import numpy as np
import pytest

from keras_rcnn_tx import ops
from tests.frameworks import array, close, gradients, random_boxes, reloaded


def test_iou_of_boxes_on_paper():
    others = [[[0, 0, 4, 2], [2, 0, 6, 2], [4, 0, 6, 2], [0, 0, 0, 0]]]
    close(ops.pairwise_iou([[[0, 0, 4, 2], [0, 0, 0, 0]]], others), [[[1, 1 / 3, 0, 0], [0] * 4]])


def test_generalized_iou_falls_with_the_gap():
    close(ops.generalized_iou([[0, 0, 1, 1]], [[3, 0, 4, 1]]), [-0.5])


def test_deltas_follow_the_paper_and_decode_back():
    deltas = ops.encode_boxes([[10, 0, 50, 10]], [[0, 0, 20, 10]], (10, 10, 5, 5))
    close(deltas, [[10, 0, 5 * np.log(2), 0]])
    boxes, references = random_boxes(np.random.default_rng(0), (2, 50))
    close(ops.decode_boxes(ops.encode_boxes(boxes, references), references), boxes, 1e-3)


def test_huge_deltas_and_padding_stay_finite():
    assert np.isfinite(array(ops.decode_boxes([[0, 0, 1e4, 1e4]], [[0, 0, 9, 9]]))).all()
    zeros = np.zeros((1, 2, 4), "float32")
    for function in (ops.encode_boxes, ops.pairwise_iou, ops.generalized_iou):
        [gradient] = gradients(lambda b, f=function: keras.ops.sum(f(b, zeros)), [zeros])
        assert np.isfinite(gradient).all()


def test_clipping_tells_height_from_width():
    close(ops.clip_boxes([[[-5, -5, 90, 90]]], [[20, 30]]), [[[0, 0, 30, 20]]])


@pytest.mark.parametrize(("keep_best", "expected"), [(False, [-2, -1, -1]), (True, [0, -1, 1])])
def test_matching_keeps_each_boxs_best_candidate_on_request(keep_best, expected):
    candidates = [[[0, 0, 10, 20], [0, 0, 10, 90], [50, 50, 90, 90]]]
    boxes = [[[0, 0, 10, 10], [50, 50, 60, 60], [0, 0, 10, 90]]]
    matched = ops.match_boxes(candidates, boxes, [[3, 0, -1]], None, 0.7, 0.3, keep_best)
    assert array(matched).tolist() == [expected]


def test_ignored_boxes_are_neither_objects_nor_background():
    candidates = [[[0, 0, 50, 50], [5, 5, 9, 9], [20, 20, 30, 30], [70, 70, 80, 80]]]
    matched = ops.match_boxes(
        candidates, [[[0, 0, 50, 50], [20, 20, 30, 30]]], [[0, 0]], [[True, False]]
    )
    assert array(matched).tolist() == [[-2, -2, 1, -1]]


@pytest.mark.parametrize(
    ("objects", "background", "expected"), [(9, 9, (2, 6)), (1, 9, (1, 7)), (0, 3, (0, 3))]
)
def test_a_sample_keeps_its_share_of_foreground(objects, background, expected):
    matched = np.array([[0] * objects + [-2] * 5 + [-1] * background])
    noise = np.random.default_rng(0).random(matched.shape, "float32")
    chosen = array(ops.sample_balanced(matched, noise, 8, 0.25))[0]
    kinds = matched[0, np.unique(chosen[chosen >= 0])].tolist()
    assert (kinds.count(0), kinds.count(-1)) == expected
    assert (chosen < 0).sum() == 8 - sum(expected)


def test_ops_stand_in_a_functional_model_that_saves(tmp_path):
    boxes, scores = keras.Input((None, 4)), keras.Input((None,))
    outputs = [
        ops.nms(boxes, scores, 0.5, 2),
        ops.pairwise_iou(boxes, boxes),
        ops.encode_boxes(boxes, boxes, (1, 1, 2, 2)),
    ]
    model = reloaded(keras.Model([boxes, scores], outputs), tmp_path)
    kept, overlap, deltas = model(
        [np.array([[[0, 0, 4, 4], [0, 0, 4, 3.0]]]), np.array([[0.1, 0.9]])]
    )
    assert array(kept).tolist() == [[1, -1]]
    close(overlap, [[[1, 0.75], [0.75, 1]]])
    close(deltas, np.zeros((1, 2, 4)))
