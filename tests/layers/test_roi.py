import keras
import numpy as np
import pytest

from keras_rcnn_tx.layers import EdgeHead, RoIAlign, RoIPooling
from keras_rcnn_tx.layers.box_coder import REGION_CODER
from keras_rcnn_tx.ops.roi_pool import bin_edges, bin_maxima
from tests.frameworks import array, close, gradients, normal, random_boxes


def plain_pool(features, box, bins, scale):
    left, top, right, bottom = (np.sign(box) * np.floor(np.abs(box) * scale + 0.5)).astype(int)
    steps = [
        np.float32(max(b - a + 1, 1)) / np.float32(n)
        for a, b, n in ((top, bottom, bins[0]), (left, right, bins[1]))
    ]
    pooled = np.zeros((*bins, features.shape[-1]))
    for cell in np.ndindex(*bins):
        window = features[
            tuple(
                slice(
                    max(start + int(np.floor(i * step)), 0),
                    max(start + int(np.ceil((i + 1) * step)), 0),
                )
                for i, step, start in zip(cell, steps, (top, left), strict=True)
            )
        ]
        pooled[cell] = window.max(axis=(0, 1)) if window.size else 0
    return pooled


@pytest.mark.parametrize("bins", [(7, 7), (1, 3)])
def test_pooling_equals_a_plain_loop_with_boxes_partly_outside(bins):
    features, boxes = normal(2, 16, 37, 3), random_boxes(np.random.default_rng(0), (2, 200), 90)
    boxes[0, 0] = [-500, -500, 900, 900]
    expected = [
        [plain_pool(f, box, bins, 0.5) for box in rows]
        for f, rows in zip(features, boxes, strict=True)
    ]
    close(RoIPooling(bins, 0.5)(features, boxes), expected, 0)
    close(bin_maxima(keras.ops.array(features), *bin_edges(boxes, bins, 0.5)), expected, 0)


def test_pooling_sends_the_gradient_to_the_maximum_alone():
    ramp, box = (
        np.arange(15, dtype="float32").reshape(1, 3, 5, 1),
        np.array([[[0, 0, 2, 1]]], "float32"),
    )
    layer = RoIPooling(1, 1)
    [gradient] = gradients(lambda f: keras.ops.sum(layer(f, box)), [ramp])
    close(gradient, ramp == 7)


def test_aligning_a_ramp_reads_each_bins_centre():
    ramp = (10 * np.arange(6)[:, None] + np.arange(9)).astype("float32")[None, :, :, None]
    pooled = RoIAlign((1, 2), 0.5)((ramp, np.array([[[3, 2, 15, 8]]], "float32")))
    close(pooled[0, 0, :, :, 0], [[22.5, 25.5]])


def test_each_box_reads_the_level_that_suits_its_size():
    pyramid = [np.full((1, 256 // 2**k, 192 // 2**k, 1), k, "float32") for k in range(4)]
    boxes = np.array(
        [[[40, 40, 40 + side, 40 + side] for side in (9, 111, 112, 224, 448, 700)]], "float32"
    )
    close(RoIAlign(1, 1 / 4)(pyramid, boxes)[0, :, 0, 0, 0], [0, 0, 1, 2, 3, 3])


def test_boxes_keep_their_pixels_under_bfloat16():
    stripes = (np.arange(1010) % 2).astype("float32").reshape(1, 1, -1, 1)
    box = np.array([[[1001, 0, 1001, 0]]], "float32")
    close(RoIPooling(1, 1, dtype="mixed_bfloat16")(stripes, box), [[[[[1]]]]])
    close(RoIAlign(1, 1, 1, dtype="mixed_bfloat16")(stripes, box + np.float32(0.5)), [[[[[1]]]]])


def test_boxes_without_a_batch_axis_are_refused():
    with pytest.raises(ValueError, match=r"boxes \[B, R, 4\]"):
        RoIAlign(2, 1)(normal(1, 4, 4, 1), normal(3, 4))


def test_a_bin_outside_the_map_sends_no_gradient_even_to_a_zero():
    zeros, box = np.zeros((1, 3, 5, 1), "float32"), np.array([[[20, 20, 30, 30]]], "float32")
    layer = RoIPooling(2, 1)
    close(gradients(lambda f: keras.ops.sum(layer(f, box)), [zeros])[0], zeros, 0)


def test_a_margin_is_whole_bins_around_the_box():
    features, box = normal(1, 12, 14, 2), np.array([[[4.0, 3.0, 10.0, 6.0]]], "float32")
    wider = box + np.array([-2, -1, 2, 1], "float32")
    expected = array(RoIAlign(5)(features, wider))
    close(RoIAlign(5, margin=1)(features, box), expected)
    with pytest.raises(ValueError, match="margin of 2"):
        RoIAlign(4, margin=2)


def test_an_edge_head_puts_each_edge_at_the_bin_that_votes_for_it():
    head, regions = EdgeHead(1, [], channels=5, margin=1), np.zeros((1, 1, 6, 6, 5), "float32")
    for side, (row, column) in enumerate([(2, 0), (1, 3), (4, 3), (5, 1)]):
        regions[0, 0, row, column, side] = 1
    head.build(regions.shape)
    head.set_weights([np.zeros(weight.shape) for weight in head.weights])
    head.narrow.kernel.assign(np.eye(5))
    head.norm.gamma.assign(np.ones(5))
    head.voter.kernel.assign(10 * np.eye(8, 5) * (np.arange(8) < 4)[:, None])
    # The box has four bins of 10 px each way, and bin 0 lies outside it.
    box = REGION_CODER.decode(head(regions)[1][0, 0], [[100.0, 200.0, 140.0, 240.0]])
    close(box, [[95, 205, 125, 245]], 1e-3)
