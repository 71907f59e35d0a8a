"""What a detector needs of a backbone, and how any Keras model becomes one."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.layers import ConvBlock, Normalize
from keras_rcnn_tx.layers.canvas import IMAGENET_MEAN, IMAGENET_STD
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.serialization import Configurable, Functional, register
from keras_rcnn_tx.weights.tensors import Checkpoint


class Backbone(Configurable, Functional):
    """Images [B, H, W, 3] in 0..255, padded with -1, to one feature map for each of `strides`."""

    def __init__(
        self, images: Tensor, maps: dict[int, Tensor], strides: Any, /, **kwargs: Any
    ) -> None:
        strides = tuple(strides or sorted(maps))
        if not set(strides) <= set(maps):
            raise InputError(f"This backbone has the strides {sorted(maps)}, not {strides}.")
        policy = kwargs.pop("dtype", None)
        if kwargs.get("trainable"):
            del kwargs["trainable"]  # Keras would thaw the frozen layers inside.
        super().__init__(inputs=images, outputs=[maps[stride] for stride in strides], **kwargs)
        self.dtype_policy = policy
        self.strides = strides

    def call(self, images: Tensor, training: bool | None = None) -> list[Tensor]:
        return keras.tree.flatten(super().call(images, training=training))

    def compute_output_spec(self, images: Tensor, training: bool | None = None) -> list[Tensor]:
        return keras.tree.flatten(super().compute_output_spec(images))


class ImageNetBackbone(Backbone):
    """A classifier's trunk, whose blocks bear the names of timm's modules with `_` for `.`.

    It begins by taking (pixels - `mean`) / `std`.
    """

    #: A pattern for the modules that stay frozen in fine-tuning: they see only edges and colour.
    early_blocks: str

    def __init__(
        self,
        graph: Callable[[Tensor, Tensor, Blocks], dict[int, Tensor]],
        strides: Sequence[int] | None,
        /,
        *,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        **kwargs: Any,
    ) -> None:
        images, blocks = keras.Input((None, None, 3), dtype="float32", name="images"), Blocks()
        pixels, inside = Normalize(tuple(mean), tuple(std), name="normalize")(images)
        maps = graph(pixels, inside, blocks)
        super().__init__(images, maps, strides, **kwargs)
        self._blocks = blocks
        self.mean = tuple(mean)
        self.std = tuple(std)

    def load_checkpoint(self, checkpoint: Checkpoint, prefix: str = "") -> None:
        """Copy the trunk's tensors, and freeze batch norm and the early blocks for fine-tuning."""
        for block in self.layers:
            if isinstance(block, ConvBlock):
                conv, norm = self._blocks.modules[block.name]
                checkpoint.fill_conv(block, prefix + conv, norm and prefix + norm)
                block.trainable = not re.match(self.early_blocks, conv)
                if norm:
                    block.norm.trainable = False

    def spare_tensors(self) -> str:
        """Return a pattern for the classifier's tensors, and those of stages past the last stride."""
        built = {layer.name for layer in self.layers}
        unbuilt = (pair for name, pair in self._blocks.modules.items() if name not in built)
        modules = [re.escape(module) for pair in unbuilt for module in pair if module]
        return (
            rf"^({'|'.join(['fc', 'head', 'pre_logits', 'conv_head', 'classifier', *modules])})\."
        )


class Blocks:
    """Makes a trunk's `ConvBlock`s, and notes which checkpoint modules fill each."""

    def __init__(self) -> None:
        self.modules: dict[str, tuple[str, str | None]] = {}

    def __call__(self, conv: str, norm: str | None, *args: Any, **kwargs: Any) -> ConvBlock:
        kwargs.update(use_norm=bool(norm), name=conv.replace(".", "_"))
        block = ConvBlock(*args, **kwargs)
        self.modules[block.name] = conv, norm
        return block


@register
class KerasBackbone(Backbone):
    """Any Keras model that turns images of any size into one or more feature maps.

    The model gets (pixels - mean) / std, by default the pixels as they are, with zeros for
    padding, and with `bgr` in that order. Its strides are measured, and `strides` chooses among them.

    >>> model = keras.Sequential([keras.Input((None, None, 3)), keras.layers.Conv2D(4, 8, 8)])
    >>> KerasBackbone(model).strides
    (8,)
    """

    def __init__(
        self,
        model: keras.Model,
        strides: Sequence[int] | None = None,
        mean: Sequence[float] = (0, 0, 0),
        std: Sequence[float] = (1, 1, 1),
        bgr: bool = False,
        **kwargs: Any,
    ) -> None:
        found = probed_strides(model)
        images = keras.Input((None, None, 3), dtype="float32", name="images")
        pixels, _ = Normalize(tuple(mean), tuple(std), name="normalize")(images)
        pixels = keras.ops.flip(pixels, axis=-1) if bgr else pixels
        maps = dict(zip(found, keras.tree.flatten(model(pixels)), strict=True))
        super().__init__(images, maps, strides, **kwargs)
        self.model = model
        self.mean = tuple(mean)
        self.std = tuple(std)
        self.bgr = bgr


def probed_strides(model: keras.Model) -> list[int]:
    """Return the stride of each map that `model` gives."""
    side = 1024
    try:
        probes = keras.tree.flatten(model(keras.Input((side, side, 3))))
    except ValueError as error:
        raise InputError(
            f"The backbone '{model.name}' must take images of any size. Build it with the "
            "input shape (None, None, 3)."
        ) from error
    if any(len(probe.shape) != 4 for probe in probes):
        raise InputError(
            f"The backbone '{model.name}' must give feature maps [B, H, W, C], but gives "
            f"{[probe.shape for probe in probes]}. Leave out its pooling and its classifier."
        )
    return [2 ** round(math.log2(side / probe.shape[1])) for probe in probes]
