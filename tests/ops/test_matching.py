import keras
import numpy as np
import pytest

from keras_rcnn_tx.layers import Matcher
from keras_rcnn_tx.ops import matching
from keras_rcnn_tx.runtime.boxes import overlaps
from tests.frameworks import array, random_boxes


@pytest.mark.parametrize("keep_best", [False, True])
def test_a_few_boxes_at_a_time_match_as_all_at_once_do(keep_best, monkeypatch):
    rng = np.random.default_rng(0)
    candidates, boxes = random_boxes(rng, (2, 301)), random_boxes(rng, (2, 23))
    labels, ignore = np.where(rng.random((2, 23)) < 0.8, 1, -1), rng.random((2, 23)) < 0.2
    settings = {"foreground_iou": 0.6, "background_iou": 0.3, "keep_best": keep_best}
    whole = array(matching.match_boxes(candidates, boxes, labels, ignore, **settings))
    assert {-2, -1} < set(whole.ravel())
    real = np.flatnonzero((labels[0] >= 0) & ~ignore[0])
    nearest = real[overlaps(candidates[0], boxes[0, real]).argmax(axis=1)]
    assert (whole[0] == nearest)[whole[0] >= 0].all()

    sizes, plain = [], matching.pairwise_iou
    monkeypatch.setattr(matching, "MOST_PAIRS", 5 * 2 * 301)
    monkeypatch.setattr(
        matching, "pairwise_iou", lambda a, b: sizes.append(a.shape[1]) or plain(a, b)
    )
    # One more box of padding makes a shape that has not been compiled.
    more = [np.concatenate([x, x[:, :1] * 0 - 1], axis=1) for x in (boxes, labels, ignore * 1)]
    assert (array(matching.match_boxes(candidates, *more, **settings)) == whole).all()
    assert set(sizes) == {5}


def test_a_matcher_stands_in_a_graph_whose_sizes_are_unknown():
    boxes, labels = keras.Input((None, 4)), keras.Input((None,), dtype="int32")
    model = keras.Model([boxes, labels], Matcher()(boxes, boxes, labels))
    given = np.array([[[0, 0, 9, 9], [20, 20, 30, 30]]], "float32"), np.array([[0, -1]], "int32")
    assert model.predict_on_batch(given).tolist() == [[0, -1]]
