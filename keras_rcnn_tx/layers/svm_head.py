"""The head of R-CNN and SPPNet, whose last layers are fitted after the network has been trained.

Shapes: B images, R regions, K classes.
"""

import math
from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.layers.box_head import BoxHead
from keras_rcnn_tx.layers.linear import Linear
from keras_rcnn_tx.serialization import register


@register
class SVMHead(BoxHead):
    """A `BoxHead` that `fit` trains as a softmax classifier alone, leaving the boxes as they are.

    Once `one_versus_rest` is set, the logits come from `svms`, one linear SVM a class on the last
    hidden layer, and the deltas from `regressor`, a ridge regression on the pooled features.
    `training.fit_svms` fits both and sets it.

    >>> logits, deltas = SVMHead(num_classes=3, units=[8])(ops.ones((1, 5, 2, 2, 4)))
    >>> tuple(logits.shape), float(ops.max(ops.abs(deltas)))
    ((1, 5, 4), 0.0)
    """

    def __init__(
        self,
        num_classes: int,
        units: Sequence[int] = (1024, 1024),
        one_versus_rest: bool = False,
        name: str | None = None,
        trainable: bool = True,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_classes, units, name=name, trainable=trainable, dtype=dtype)
        self.one_versus_rest = one_versus_rest
        self.svms = Linear(num_classes, name="svms", trainable=False, dtype=self.dtype_policy)
        self.regressor.trainable = False

    def build(self, input_shape: Shape) -> None:
        self.regressor.build((None, math.prod(input_shape[2:])))
        super().build(input_shape)
        self.svms.build((None, self.classifier.kernel.shape[1]))

    def call(self, regions: Tensor) -> tuple[Tensor, Tensor]:
        pooled, hidden = self.features(regions)
        shape = (*ops.shape(pooled)[:2], self.num_classes, 4)
        if not self.one_versus_rest:
            return ops.cast(self.classifier(hidden), "float32"), ops.zeros(shape, "float32")
        # Background has no SVM; each class's logit is its odds against all the rest.
        logits = ops.pad(ops.cast(self.svms(hidden), "float32"), [(0, 0), (0, 0), (1, 0)])
        return logits, ops.cast(ops.reshape(self.regressor(pooled), shape), "float32")
