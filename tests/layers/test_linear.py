import keras
import numpy as np
import pytest

from keras_rcnn_tx.backend.kernels import MANY_ROWS
from keras_rcnn_tx.layers import Linear
from tests.frameworks import array, close, gradients, normal, randomize


def linear(weight, bias):
    layer = Linear(len(weight))
    layer.build((None, len(weight[0])))
    layer.set_weights([np.array(weight), np.array(bias)])
    return layer


def test_the_forward_example():
    close(linear([[5, 6], [7, 8]], [1, 2])(np.array([[1, 2], [3, 4]])), [[18, 25], [40, 55]])


def test_the_backward_example():
    weight = [[0.1, 0.2, -0.1, 0, 0.1], [0.2, 0.1, 0, -0.2, 0.1], [-0.1, 0, 0.2, 0.1, -0.1]]
    x = [[1, 2, 1, 0, -1], [0, 1, 2, 1, 0], [-1, 0, 1, 2, 1]]
    grad = [[1, 0.5, -1], [-0.5, 1, 0], [0, -1, 1]]
    d_x, d_weight, d_bias = linear(weight, [0.1, -0.1, 0.2]).backward(x, grad)
    close(
        d_x,
        [[0.3, 0.25, -0.3, -0.2, 0.25], [0.15, 0, 0.05, -0.2, 0.05], [-0.3, -0.1, 0.2, 0.3, -0.2]],
    )
    close(d_weight, np.transpose(grad) @ x)
    close(d_bias, [0.5, 0.5, 0])


@pytest.mark.parametrize("leading", [(4,), (2, 3)])
def test_backward_equals_automatic_differentiation(leading):
    layer, x, grad = Linear(3), normal(*leading, 5), normal(*leading, 3, seed=1)
    layer.build(x.shape)
    randomize(layer)
    automatic = gradients(
        lambda x: keras.ops.sum(layer(x) * keras.ops.array(grad)), [x], layer.weights
    )
    for by_hand, expected in zip(layer.backward(x, grad), automatic, strict=True):
        close(by_hand, expected)


def test_many_rows_give_the_same_outputs_and_gradients():
    layer, x, grad = Linear(3), normal(2, MANY_ROWS, 5), normal(2, MANY_ROWS, 3, seed=1) / 100
    layer.build(x.shape)
    randomize(layer)
    close(layer(x), x @ array(layer.kernel).T + array(layer.bias))
    automatic = gradients(
        lambda x: keras.ops.sum(layer(x) * keras.ops.array(grad)), [x], layer.weights
    )
    for by_hand, expected in zip(layer.backward(x, grad), automatic, strict=True):
        close(by_hand, expected)


def test_the_bias_starts_at_zero_and_a_wrong_width_is_named():
    layer = Linear(3)
    layer(normal(1, 5))
    assert not array(layer.bias).any()
    for wrong in (normal(1, 4), keras.Input((4,))):
        with pytest.raises(ValueError, match="width 5, but got width 4"):
            layer(wrong)
