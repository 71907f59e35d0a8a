"""Each layer alone in a Functional model: shapes, mixed precision, `predict` and saving."""

import keras
import numpy as np
import pytest

from keras_rcnn_tx import layers
from tests.frameworks import array, close, normal, random_boxes, reloaded

MAP, COARSE, TOKENS = normal(2, 6, 9, 4), normal(2, 3, 5, 8), normal(2, 5, 8)
BOXES = random_boxes(np.random.default_rng(0), (2, 5))
SIZES, LABELS = np.array([[80, 120]] * 2, "int32"), np.array([[0, 1, 2, -1, -1]] * 2, "int32")
REGIONS = [[MAP], 50 * abs(normal(2, 96, 144, 3)), BOXES, abs(LABELS)]


def parts():
    return layers.MultiHeadAttention(2, 3), layers.FeedForward(6, "gelu_tanh", gated=True)


CASES = {
    "Linear": (lambda: layers.Linear(3, use_bias=False), [TOKENS]),
    "ConvBlock": (lambda: layers.ConvBlock(4, 3, 2, "relu", use_norm=True), [MAP]),
    "MaxPool": (lambda: layers.MaxPool(3), [abs(MAP), np.ones(MAP.shape[:3], bool)]),
    "FeaturePyramid": (lambda: layers.FeaturePyramid(5, extra_levels=1), [[MAP, COARSE]]),
    "Anchors": (lambda: layers.Anchors([[8, 9]], [1, 2], [4]), [[MAP]]),
    "RPN": (lambda: layers.RPN(channels=8, proposals=7), [MAP]),
    "RoIAlign": (lambda: layers.RoIAlign((2, 3), 1 / 16, 1, False), [[MAP, MAP], BOXES]),
    "RoIPooling": (lambda: layers.RoIPooling(2, 1 / 16), [MAP, BOXES]),
    "BoxHead": (lambda: layers.BoxHead(3, [8], [4]), [normal(2, 5, 2, 2, 3)]),
    "EdgeHead": (lambda: layers.EdgeHead(3, [8], 4, margin=1), [normal(2, 5, 4, 4, 3)]),
    "MaskHead": (
        lambda: layers.MaskHead(layers.RoIAlign(2, 1 / 16), 3, channels=4, depth=1),
        REGIONS,
    ),
    "FineMaskHead": (lambda: layers.FineMaskHead(layers.RoIAlign(2, 1 / 16), 6, 2, 4, 1), REGIONS),
    "KeypointHead": (
        lambda: layers.KeypointHead(layers.RoIAlign(2, 1 / 16), 3, channels=4, depth=1),
        REGIONS,
    ),
    "VisionTransformer": (lambda: layers.VisionTransformer(2, 3, 8, 1, 2), [normal(2, 6, 6, 3)]),
    "SVMHead": (lambda: layers.SVMHead(3, [8], True), [normal(2, 5, 2, 2, 3)]),
    "SpatialPyramidPooling": (lambda: layers.SpatialPyramidPooling((2, 1), 1 / 16), [MAP, BOXES]),
    "RegionWarp": (lambda: layers.RegionWarp(4), [abs(MAP[..., :3]), BOXES / 16]),
    "Matcher": (lambda: layers.Matcher(0.7, 0.1, True), [BOXES + 3, BOXES, LABELS]),
    "BalancedSampler": (lambda: layers.BalancedSampler(3, seed=4), [LABELS]),
    "DetectionFilter": (
        lambda: layers.DetectionFilter(0.2, 0.3),
        [BOXES[:, :, None], abs(TOKENS), SIZES],
    ),
    "MultiHeadAttention": (lambda: layers.MultiHeadAttention(2, 3, output_dim=7), [TOKENS, TOKENS]),
    "PositionalEncoding": (lambda: layers.PositionalEncoding(interleaved=False), [TOKENS]),
    "TokenEmbedding": (lambda: layers.TokenEmbedding(9, 4), [LABELS + 1]),
    "FeedForward": (lambda: parts()[1], [TOKENS]),
    "AddNorm": (lambda: layers.AddNorm(rms=True), [TOKENS, TOKENS]),
    "EncoderBlock": (
        lambda: layers.EncoderBlock(*parts(), layers.AddNorm(pre_norm=True)),
        [TOKENS],
    ),
    "DecoderBlock": (lambda: layers.DecoderBlock(*parts(), causal=False), [TOKENS, TOKENS[:, :3]]),
}


def functional(name):
    make, inputs = CASES[name]
    flat = keras.tree.flatten(inputs)
    symbols = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in flat]
    outputs = make()(*keras.tree.pack_sequence_as(inputs, symbols))
    return keras.Model(symbols if len(flat) > 1 else symbols[0], outputs), flat if len(
        flat
    ) > 1 else flat[0]


@pytest.mark.parametrize("name", CASES)
def test_a_layer_gives_the_shapes_it_declares_and_the_same_values_after_saving(name, tmp_path):
    model, inputs = functional(name)
    before = keras.tree.flatten(model(inputs))
    after = keras.tree.flatten(reloaded(model, tmp_path).predict_on_batch(inputs))
    for symbol, expected, actual in zip(model.outputs, before, after, strict=True):
        assert all(a in (None, b) for a, b in zip(symbol.shape, actual.shape, strict=True))
        close(actual.astype("float32"), array(expected).astype("float32"), 1e-3)


@pytest.mark.parametrize("name", CASES)
def test_a_layer_runs_in_mixed_precision_with_float32_weights(name):
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        model, inputs = functional(name)
    finally:
        keras.config.set_dtype_policy("float32")
    assert {weight.dtype for weight in model.weights} <= {"float32"}
    for output in keras.tree.flatten(model(inputs)):
        assert np.isfinite(array(keras.ops.cast(output, "float32"))).all()


@pytest.mark.parametrize("channels", [256, 512])
def test_the_papers_rpn_has_18_scores_and_36_deltas(channels):
    rpn = layers.RPN(channels=channels)
    rpn(keras.Input((4, 6, 8)))
    kernels = [tuple(weight.shape) for weight in rpn.weights if weight.name == "kernel"]
    assert kernels == [(3, 3, 8, channels), (1, 1, channels, 18), (1, 1, channels, 36)]


def test_proposals_are_the_best_anchors_cut_to_the_image():
    rpn = layers.RPN(layers.Anchors([[24]], [1], [16]), channels=1, proposals=3)
    features = np.array([1, 3], "float32").reshape(1, 1, 2, 1)
    rpn.build(features.shape)
    rpn.set_weights([np.zeros(weight.shape) for weight in rpn.weights])
    rpn.hidden[0].kernel.assign(np.pad([[1.0]], 1)[..., None, None])
    rpn.scorer.kernel.assign(np.array([0.0, 1.0]).reshape(1, 1, 1, 2))
    outputs = rpn(features)
    close(outputs["proposals"], [[[12, 0, 32, 16], [0, 0, 20, 16], [0, 0, 0, 0]]])
    close(outputs["scores"], [[1 / (1 + np.exp(-3)), 1 / (1 + np.exp(-1)), -1]])
