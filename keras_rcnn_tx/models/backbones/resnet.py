"""ResNet (He et al., 2016), as timm and torchvision build it."""

from collections.abc import Sequence
from typing import Any

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers.max_pool import MaxPool
from keras_rcnn_tx.models.backbones.backbone import Blocks, ImageNetBackbone
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.serialization import register

BLOCKS_A_STAGE = {
    10: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
}


@register
class ResNet(ImageNetBackbone):
    """A ResNet of `depth` layers whose first stage has `width` channels, with random weights.

    >>> import keras
    >>> [level.shape for level in ResNet(10, strides=(8, 16))(keras.Input((64, 96, 3)))]
    [(None, 8, 12, 128), (None, 4, 6, 256)]
    """

    early_blocks = r"conv1|layer1"

    def __init__(
        self,
        depth: int = 18,
        strides: Sequence[int] | None = None,
        width: int = 64,
        epsilon: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        if depth not in BLOCKS_A_STAGE:
            raise InputError(f"A ResNet's depth is one of {list(BLOCKS_A_STAGE)}, not {depth}.")

        def graph(x: Tensor, inside: Tensor, blocks: Blocks) -> dict[int, Tensor]:
            def conv(name: str, norm: str, *shape: int, activation: str | None = "relu") -> Any:
                return blocks(name, norm, *shape, activation=activation, epsilon=epsilon)

            x, inside = conv("conv1", "bn1", width, 7, 2)(x), inside[:, ::2, ::2]
            x, inside = MaxPool(3, name="pool")(x, inside), inside[:, ::2, ::2]
            maps = {}
            for stage, count in enumerate(BLOCKS_A_STAGE[depth]):
                channels = width * 2**stage
                for index in range(count):
                    at, step = f"layer{stage + 1}.{index}", 2 if stage and not index else 1
                    shapes = [(channels, 3, step), (channels, 3, 1)]
                    if depth >= 50:  # a bottleneck
                        shapes = [(channels, 1, 1), (channels, 3, step), (4 * channels, 1, 1)]
                    shortcut = x
                    if step == 2 or x.shape[-1] != shapes[-1][0]:
                        names = (f"{at}.downsample.0", f"{at}.downsample.1")
                        shortcut = conv(*names, shapes[-1][0], 1, step, activation=None)(x)
                    for i, shape in enumerate(shapes, 1):
                        last = {"shortcut": shortcut} if i == len(shapes) else {}
                        x = conv(f"{at}.conv{i}", f"{at}.bn{i}", *shape)(x, inside, **last)
                        if shape[2] == 2:
                            inside = inside[:, ::2, ::2]
                maps[4 * 2**stage] = x
            return maps

        super().__init__(graph, strides, **{"name": f"resnet{depth}", **kwargs})
        self.depth = depth
        self.width = width
        self.epsilon = epsilon
