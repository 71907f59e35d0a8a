"""Muon (Jordan et al., 2024), with all matrices of one shape in a single computation."""

import collections
import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx import backend
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.backend.private import JointOptimizer
from keras_rcnn_tx.serialization import register

#: Each lifts the small singular values; after Polar Express (Amsel et al., 2025).
POLYNOMIALS = (
    (8.1566, -22.4833, 15.8788),
    (4.0429, -2.8089, 0.5000),
    (3.8917, -2.7725, 0.5061),
    (3.2858, -2.3681, 0.4645),
)
#: The root mean square of an update for a rate of 1, which is about Adam's.
UPDATE_SIZE = 0.2


def orthogonalized(matrices: Tensor, dtype: str = "float32") -> Tensor:
    """Return wide `matrices` [N, m, n] with their singular values moved near 1, working in `dtype`."""
    x = matrices / (1.02 * ops.sqrt(ops.sum(matrices**2, axis=(1, 2), keepdims=True)) + 1e-12)
    x = ops.cast(x, dtype)
    for a, b, c in POLYNOMIALS:
        gram = x @ ops.swapaxes(x, 1, 2)
        x = a * x + (b * gram + c * (gram @ gram)) @ x
    return ops.cast(x, "float32")


@register
class Muon(JointOptimizer):
    """Moves each hidden matrix along its orthogonalised momentum, and all else as Adam does.

    A Transformer learns in fewer steps than with Adam, and takes rates of the same order.
    `keras.optimizers.Muon` takes one matrix at a time, which costs a small model more than it gains.
    With `bfloat16` it orthogonalises in that type, which is close enough for a direction.

    >>> weight = keras.Variable([[1.0, 0.0], [0.0, 1.0]])
    >>> Muon(1.0).apply([ops.array([[5.0, 0.0], [0.0, -1.0]])], [weight])
    >>> bool(weight[0, 0] < 0.9 and weight[1, 1] > 1.1)
    True
    """

    def __init__(
        self,
        learning_rate: Any = 1e-3,
        momentum: float = 0.95,
        bfloat16: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum = momentum
        self.bfloat16 = bfloat16

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        by_shape = collections.defaultdict(list)
        for index, variable in enumerate(variables):
            is_hidden = variable.ndim == 2 and not {"table", "embeddings"} & {
                *variable.path.split("/")
            }
            by_shape[tuple(sorted(variable.shape)) if is_hidden else ()].append(index)
        others = tuple(by_shape.pop((), ()))
        self._shapes = tuple(tuple(variable.shape) for variable in variables)
        self._indices = (others, *map(tuple, by_shape.values()))

        def state(*shape: int) -> keras.Variable:
            return self.add_variable(shape, aggregation="only_first_replica")

        size = sum(math.prod(self._shapes[index]) for index in others)
        self._mean, self._square = state(size), state(size)
        self._momenta = [state(len(indices), *shape) for shape, indices in by_shape.items()]

    def directions(self, given: dict[int, Tensor]) -> dict[int, Tensor]:
        dense = [
            ops.convert_to_tensor(given[index], sparse=False)
            if index in given
            else ops.zeros(shape)
            for index, shape in enumerate(self._shapes)
        ]
        others, *groups = self._indices
        steps = dict(zip(others, self._adam([dense[i] for i in others]), strict=True))
        for indices, momentum in zip(groups, self._momenta, strict=True):
            steps.update(
                zip(indices, self._muon([dense[i] for i in indices], momentum), strict=True)
            )
        return {index: step * backend.gradient_share() for index, step in steps.items()}

    def update_step(self, step: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        self.assign_sub(variable, learning_rate * step)

    def _muon(self, gradients: list[Tensor], momentum: keras.Variable) -> list[Tensor]:
        def turned(matrix: Tensor, like: Tensor) -> Tensor:
            return ops.transpose(matrix) if like.shape[0] > like.shape[1] else matrix

        stacked = ops.stack([turned(gradient, gradient) for gradient in gradients])
        moved = self.momentum * momentum + stacked
        momentum.assign(moved)
        steps = orthogonalized(
            stacked + self.momentum * moved, "bfloat16" if self.bfloat16 else "float32"
        )
        steps = ops.unstack(steps * (UPDATE_SIZE * stacked.shape[2] ** 0.5))
        return list(map(turned, steps, gradients, strict=True))

    def _adam(self, gradients: list[Tensor]) -> list[Tensor]:
        if not gradients:
            return []
        flat = ops.concatenate([ops.reshape(gradient, (-1,)) for gradient in gradients])
        mean, square = 0.9 * self._mean + 0.1 * flat, 0.98 * self._square + 0.02 * flat * flat
        self._mean.assign(mean)
        self._square.assign(square)
        count = ops.cast(self.iterations + 1, "float32")
        steps = mean / (ops.sqrt(square) + 1e-9) * (ops.sqrt(1 - 0.98**count) / (1 - 0.9**count))
        ends = itertools.accumulate((math.prod(g.shape) for g in gradients), initial=0)
        spans = zip(itertools.pairwise(ends), gradients, strict=True)
        return [ops.reshape(steps[start:end], g.shape) for (start, end), g in spans]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "momentum": self.momentum, "bfloat16": self.bfloat16}
