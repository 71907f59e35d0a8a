"""The ResNet inside a detector's checkpoint."""

from collections.abc import Sequence
from typing import Any

from keras_rcnn_tx.models import ResNet
from keras_rcnn_tx.models.backbones.resnet import BLOCKS_A_STAGE
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.weights.tensors import Checkpoint


def load(checkpoint: Checkpoint, prefix: str, strides: Sequence[int], **kwargs: Any) -> ResNet:
    """Return the ResNet whose tensors begin with `prefix`, of the depth that they show."""
    blocks = next(n for n in range(99) if f"{prefix}layer3.{n}.conv1.weight" not in checkpoint)
    bottleneck = f"{prefix}layer1.0.conv3.weight" in checkpoint
    depths = [
        d for d, counts in BLOCKS_A_STAGE.items() if counts[2] >= blocks and (d >= 50) == bottleneck
    ]
    if not blocks or not depths:
        raise InputError(
            f"The backbone '{prefix}' in {checkpoint.source} is not a ResNet of depth "
            f"{', '.join(map(str, BLOCKS_A_STAGE))}."
        )
    model = ResNet(depths[0], strides, len(checkpoint[f"{prefix}bn1.weight"]), **kwargs)
    model.load_checkpoint(checkpoint, prefix)
    return model
