"""Boxes as small corrections to reference boxes."""

from dataclasses import dataclass

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.boxes import decode_boxes, encode_boxes
from keras_rcnn_tx.serialization import Configurable, register


@register
@dataclass(frozen=True)
class BoxCoder(Configurable):
    """Turns boxes into deltas and back. `scales` bring typical deltas near unit variance.

    >>> float(BoxCoder((10, 10, 5, 5)).encode([[5, 0, 15, 10]], [[0, 0, 10, 10]])[0, 0])
    5.0
    """

    scales: tuple[float, ...] = (1, 1, 1, 1)

    def encode(self, boxes: Tensor, references: Tensor) -> Tensor:
        return encode_boxes(boxes, references, self.scales)

    def decode(self, deltas: Tensor, references: Tensor) -> Tensor:
        return decode_boxes(deltas, references, self.scales)


#: The coder of a second stage, whose corrections are small.
REGION_CODER = BoxCoder((10, 10, 5, 5))
