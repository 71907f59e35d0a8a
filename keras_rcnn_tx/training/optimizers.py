"""What the recipes need of an optimizer beyond Keras's own."""

from collections.abc import Mapping
from typing import Any

import keras

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.backend.private import weight_path
from keras_rcnn_tx.serialization import Configurable, register


@register
class InverseSquareRoot(Configurable, keras.optimizers.schedules.LearningRateSchedule):
    """The Transformer paper's learning rate, whose `peak` is (width · warm_up_steps) ^ -0.5.

    >>> float(InverseSquareRoot(peak=1.0, warm_up_steps=100)(399))
    0.5
    """

    def __init__(self, peak: float, warm_up_steps: int = 4000) -> None:
        self.peak = peak
        self.warm_up_steps = warm_up_steps

    def __call__(self, step: Tensor) -> Tensor:
        share = (keras.ops.cast(step, "float32") + 1) / self.warm_up_steps
        return self.peak * keras.ops.minimum(share, 1 / keras.ops.sqrt(share))


@register
class LayerwiseAdamW(keras.optimizers.AdamW):
    """AdamW whose rate for a weight is multiplied by `factors[weight.path]`, if it is there.

    >>> LayerwiseAdamW(1e-4, factors={"head/kernel": 10}).get_config()["factors"]
    {'head/kernel': 10}
    """

    def __init__(self, *args: Any, factors: Mapping[str, float], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.factors = dict(factors)

    def update_step(
        self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor
    ) -> None:
        factor = self.factors.get(weight_path(self, variable), 1)
        super().update_step(gradient, variable, learning_rate * factor)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "factors": dict(self.factors)}


@register
class SGDWithL2(keras.optimizers.SGD):
    """SGD that adds `l2` times each weight to its gradient, so that momentum carries the decay too.

    That is the papers' weight decay. Keras's `weight_decay` bypasses the momentum.

    >>> weight, optimizer = keras.Variable([2.0]), SGDWithL2(0.5, l2=0.5)
    >>> optimizer.apply([keras.ops.zeros(1)], [weight])
    >>> weight.numpy().tolist()
    [1.5]
    """

    def __init__(self, *args: Any, l2: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.l2 = l2

    def update_step(
        self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor
    ) -> None:
        decay = self.l2 * keras.ops.stop_gradient(keras.ops.convert_to_tensor(variable))
        super().update_step(gradient + decay, variable, learning_rate)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "l2": self.l2}
