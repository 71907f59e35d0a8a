import keras
import numpy as np
import pytest

from keras_rcnn_tx import layers
from tests.frameworks import array, close, gradients, normal, randomize

QUERY, VALUE, KEY = normal(2, 4, 6), normal(2, 5, 7, seed=1), normal(2, 5, 3, seed=2)
PADDING = np.arange(5) < np.array([[5], [2]])


def built(*inputs, **kwargs):
    layer = layers.MultiHeadAttention(2, 5, **kwargs)
    layer(*inputs)
    randomize(layer)
    return layer


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"value_mask": PADDING},
        {"use_causal_mask": True},
        {"attention_mask": (normal(2, 4, 5) > 0) | (np.arange(5) == 0)},
    ],
    ids=["plain", "padding", "causal", "any"],
)
def test_attention_equals_keras_own_layer(options):
    ours, theirs = built(QUERY, VALUE, KEY), keras.layers.MultiHeadAttention(2, 5)
    theirs(QUERY, VALUE, KEY)
    pairs = zip(ours.get_weights(), theirs.weights, strict=True)
    theirs.set_weights([value.T.reshape(weight.shape) for value, weight in pairs])
    outputs, weights = theirs(QUERY, VALUE, KEY, return_attention_scores=True, **options)
    close(ours(QUERY, VALUE, KEY, **options), array(outputs))
    close(ours(QUERY, VALUE, KEY, return_attention_scores=True, **options)[1], array(weights))


def test_the_shapes_of_the_worked_example():
    layer, x = layers.MultiHeadAttention(num_heads=8, head_dim=3), normal(2, 4)
    outputs, weights = layer(x, x, return_attention_scores=True)
    assert (tuple(outputs.shape), tuple(weights.shape)) == ((2, 4), (8, 2, 2))
    assert tuple(layer.keys_and_values(x)[1].shape) == (8, 2, 3)
    assert tuple(layer.to_output.kernel.shape) == (4, 24)


def test_a_query_that_sees_no_key_gives_zeros_and_finite_gradients():
    layer, mask = built(QUERY, VALUE), PADDING & np.array([[True], [False]])
    assert not array(layer(QUERY, VALUE, value_mask=mask))[1].any()
    found = gradients(
        lambda q, v: keras.ops.sum(layer(q, v, value_mask=mask)), [QUERY, VALUE], layer.weights
    )
    assert all(np.isfinite(gradient).all() for gradient in found)


def test_a_cache_filled_in_steps_equals_causal_attention():
    layer = built(QUERY, QUERY)
    cache, steps = layer.empty_cache(2, 6), []
    for start, end in ((0, 2), (2, 3), (3, 4)):
        x = QUERY[:, start:end]
        outputs, cache = layer(x, x, cache=cache, cache_index=start, use_causal_mask=True)
        steps.append(array(outputs))
    close(np.concatenate(steps, axis=1), array(layer(QUERY, QUERY, use_causal_mask=True)))


def test_dropout_acts_in_training_alone():
    layer = built(QUERY, VALUE, dropout=0.5)
    close(layer(QUERY, VALUE), array(layer(QUERY, VALUE)), 0)
    assert not np.allclose(array(layer(QUERY, VALUE, training=True)), array(layer(QUERY, VALUE)))


@pytest.mark.parametrize("width", [6, 7])
def test_positional_encoding_follows_the_formula_from_any_offset(width):
    angles = np.arange(40, 43)[:, None] / 10000 ** (np.arange(width) // 2 * 2 / width)
    expected = 1 + np.where(np.arange(width) % 2, np.cos(angles), np.sin(angles))
    close(layers.PositionalEncoding()(np.ones((1, 3, width), "float32"), offset=40)[0], expected)


@pytest.mark.parametrize("pre_norm", [False, True])
def test_keras_masks_reach_every_block_of_a_users_model(pre_norm):
    source, target = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    table, positions = keras.layers.Embedding(9, 8, mask_zero=True), layers.PositionalEncoding()
    parts = (
        layers.MultiHeadAttention(2, 4),
        layers.FeedForward(16),
        layers.AddNorm(pre_norm=pre_norm),
    )
    memory = layers.EncoderBlock(*parts)(positions(table(source)))
    memory = parts[2](memory, parts[0](memory, parts[2].before(memory)))
    memory = layers.EncoderBlock(*parts)(parts[1](memory))
    model = keras.Model([source, target], layers.DecoderBlock(*parts)(table(target), memory))
    plain = model([np.array([[3, 4]]), np.array([[5, 6]])])
    close(model([np.array([[3, 4, 0, 0]]), np.array([[0, 5, 6]])])[:, 1:], array(plain))
