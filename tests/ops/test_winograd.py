import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.backend import winograd
from tests.frameworks import array, close, gradients, normal, randomize


def plain(inputs, kernel):
    padded = np.pad(inputs.astype("float64"), [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return np.einsum("bhwcij,ijco->bhwo", windows, kernel, optimize=True)


@pytest.mark.parametrize("shape", [(2, 5, 11), (1, 8, 4)])
def test_it_equals_a_plain_convolution_with_its_gradients(shape):
    inputs, kernel = normal(*shape, 3), normal(3, 3, 3, 5, seed=1) / 5
    upstream = keras.ops.array(normal(*shape, 5, seed=2))
    close(winograd.convolve(*map(keras.ops.array, (inputs, kernel))), plain(inputs, kernel))
    ours, theirs = (
        gradients(lambda x, k, f=f: keras.ops.mean(f(x, k) * upstream), [inputs, kernel])
        for f in (winograd.convolve, lambda x, k: keras.ops.conv(x, k, 1, "same"))
    )
    for found, expected in zip(ours, theirs, strict=True):
        close(found, expected, 1e-6)


def test_a_wide_block_takes_it_in_float32_on_a_cpu_and_rounds_little():
    inputs, block = normal(1, 30, 35, 128), krt.layers.ConvBlock(136, 3)
    block.build(inputs.shape)
    randomize(block, scale=0.01)
    assert winograd.is_faster(inputs, block.kernel) == (not krt.backend.gpu())
    assert not winograd.is_faster(keras.ops.cast(inputs, "bfloat16"), block.kernel)
    close(block(inputs), plain(inputs, array(block.kernel)) + array(block.bias), 5e-5)


@pytest.mark.parametrize(
    "side", [2, 12]
)  # The kernel is larger than the one map, and not the other.
def test_frozen_batch_norm_is_the_same_on_a_small_map_and_a_large_one(side):
    inputs, block = normal(1, side, side, 8), krt.layers.ConvBlock(5, 3, use_norm=True)
    block.build(inputs.shape)
    gamma, beta, mean = normal(3, 5, seed=1)
    block.norm.set_weights([gamma, beta, mean, np.full(5, 4 - 1e-5)])
    close(block(inputs), (plain(inputs, array(block.kernel)) - mean) / 2 * gamma + beta, 1e-4)
