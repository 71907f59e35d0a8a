"""A 3×3 convolution with a quarter of the multiplications (Lavin and Gray, 2016).

Convolving is multiplying polynomials. So each tile of 6 × 6 cells and the kernel are evaluated at 36
points, multiplied there, and interpolated to 4 × 4 outputs. Every step is one matrix product.

Shapes: B images, maps of H × W × C, O filters, T tiles in the batch.
"""

import keras
import numpy as np
from keras import ops

from keras_rcnn_tx.backend.compiling import EXPORTING
from keras_rcnn_tx.backend.framework import NAME, Tensor, gpu
from keras_rcnn_tx.backend.kernels import take_rows
from keras_rcnn_tx.backend.replicas import replicas

TILE = 4
#: With infinity they are six. These round less than the usual 0, ±1 and ±2.
POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
#: With fewer channels or cells, the changes of basis cost more than they save.
LEAST_CHANNELS, LEAST_CELLS = 128, 1000 if NAME == "tensorflow" else 400
#: The tiles take several times the memory of the input.
MOST_VALUES = 2**25


def is_faster(inputs: Tensor, kernel: Tensor) -> bool:
    """Return whether `convolve` beats the framework's own kernel, and is precise enough."""
    # cuDNN and the engines make this choice themselves, and tiles would mix the shares of several devices.
    if (
        gpu()
        or replicas() > 1
        or EXPORTING.get()
        or not all(isinstance(n, int) for n in inputs.shape)
    ):
        return False
    batch, height, width, channels = inputs.shape
    return (
        keras.backend.standardize_dtype(inputs.dtype) == "float32"
        and tuple(kernel.shape[:2]) == (3, 3)
        and min(kernel.shape[2:]) >= LEAST_CHANNELS
        and min(height, width) >= TILE
        and LEAST_CELLS <= batch * height * width <= MOST_VALUES / channels
    )


def convolve(inputs: Tensor, kernel: Tensor) -> Tensor:
    """Return `inputs` [B, H, W, C] convolved with `kernel` [3, 3, C, O], with "same" padding."""
    batch, height, width, channels = inputs.shape
    down, across, filters = -(-height // TILE), -(-width // TILE), kernel.shape[-1]

    # The cells are one list, which ends in a cell of zeros for all that lies outside the map.
    cells = ops.pad(ops.reshape(inputs, (-1, channels)), [(0, 1), (0, 0)])
    numbers = np.arange(batch * height * width).reshape(batch, height, width)
    numbers = np.pad(numbers, [(0, 0), (1, TILE), (1, TILE)], constant_values=numbers.size)
    i, j, image, y, x = np.ix_(*map(range, (TILE + 2, TILE + 2, batch, down, across)))
    tiles = _rows(cells, numbers[image, TILE * y + i, TILE * x + j])  # [6, 6, B, down, across, C]

    tiles = _both_ways(np.linalg.inv(_powers(TILE + 2)).T, tiles, (-1, channels))  # [36, T, C]
    products = tiles @ _both_ways(_powers(3), kernel, (channels, filters))  # [36, T, O]
    outputs = _both_ways(_powers(TILE).T, products, (-1, filters))  # [16, T, O]

    image, y, x = np.ix_(*map(range, (batch, height, width)))
    place = (y % TILE, x % TILE, image, y // TILE, x // TILE)
    return _rows(outputs, np.ravel_multi_index(place, (TILE, TILE, batch, down, across)))


def _powers(terms: int) -> np.ndarray:
    """Return the matrix [6, terms] that evaluates a polynomial at each point."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _both_ways(matrix: np.ndarray, grids: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Apply `matrix` [n, m] down and across `grids` [m, m, ...], to give [n · n, *shape]."""
    both = ops.convert_to_tensor(np.kron(matrix, matrix).astype("float32"))
    return ops.reshape(both @ ops.reshape(grids, (both.shape[1], -1)), (both.shape[0], *shape))


def _rows(table: Tensor, numbers: np.ndarray) -> Tensor:
    rows = ops.reshape(table, (-1, table.shape[-1]))
    return take_rows(rows, ops.convert_to_tensor(numbers.astype("int32")))
