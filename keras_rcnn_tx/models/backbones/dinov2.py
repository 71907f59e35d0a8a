"""DINOv2 (Oquab et al., 2023) as a backbone: it knows what things are, and a CNN where they end.

    image ─→ a small square ─→ Vision Transformer ─→ overview, stretched to each coarse map ─┐
      └────→ `detail`, a CNN ─→ its maps ────────────────────────────────────────────────────┴→ joined

Shapes: B images, a grid of G × G patches, D channels. Pairs are (down, across).
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.backend.compiling import inference_function
from keras_rcnn_tx.layers import Normalize, VisionTransformer
from keras_rcnn_tx.models.backbones.backbone import Backbone
from keras_rcnn_tx.models.parts import named_layers
from keras_rcnn_tx.models.precision import set_policy
from keras_rcnn_tx.ops.graph import fused_op
from keras_rcnn_tx.ops.resampling import resample
from keras_rcnn_tx.serialization import clone, register
from keras_rcnn_tx.weights.tensors import Checkpoint

#: Finer maps that `detail` has do without the overview, which a pyramid hands down to them.
FINEST_OVERVIEW = 8


@register
class DINOv2(Backbone):
    """A `transformer` that sees each image as one square, with random weights, and perhaps a CNN.

    Its overview is stretched to each of `strides`, and joined to the map of `detail` where that
    has one. So its cost is the same for images of any size.

    >>> small = VisionTransformer(grid=2, width=8, depth=1, num_heads=2)
    >>> [level.shape for level in DINOv2((16, 32), transformer=small)(keras.Input((64, 96, 3)))]
    [(None, 4, 6, 8), (None, 2, 3, 8)]
    """

    def __init__(
        self,
        strides: Sequence[int] | None = None,
        detail: Backbone | None = None,
        transformer: VisionTransformer | None = None,
        **kwargs: Any,
    ) -> None:
        strides = tuple(strides or (8, 16, 32))
        transformer = transformer or VisionTransformer(name="transformer")
        images = keras.Input((None, None, 3), dtype="float32", name="images")
        pixels, inside = Normalize(name="normalize")(images)
        square, placement = _as_square(pixels, inside, transformer.side)
        maps = _maps(images, transformer(square), placement, detail, strides)
        super().__init__(images, maps, strides, **{"name": "dinov2", **kwargs})
        self.detail = detail
        self.transformer = transformer

    def overview_function(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a compiled function from images of the transformer's size to features [B, G, G, D].

        It has its own copy of the weights, so it can run beside `fit`, which on JAX takes them away.
        """
        twin, normalize = clone(self.transformer, "twin"), self.get_layer("normalize")
        twin.build((None, twin.side, twin.side, 3))
        twin.set_weights(self.transformer.get_weights())
        set_policy([twin, *(layer for _, layer in named_layers(twin))], twin.dtype_policy)
        return inference_function(
            twin, lambda squares: ops.cast(twin(normalize(squares)[0]), "float16"), xla=False
        )

    def maps_from(self, images: Tensor, overview: Tensor, placement: Tensor) -> list[Tensor]:
        """Return the maps for an `overview` that is known, which spares running the transformer.

        `placement` [B, 2, 2] has each image's corner, and one pixel's sides, as shares of the square.
        """
        return list(_maps(images, overview, placement, self.detail, self.strides).values())

    def load_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Copy the tensors of transformers' `Dinov2Model`, and freeze them."""
        transformer = self.transformer
        name = "embeddings.patch_embeddings.projection"
        kernel = np.moveaxis(checkpoint[f"{name}.weight"], 1, -1)
        checkpoint.assign(
            transformer.projection.kernel, f"{name}.weight", kernel.reshape(len(kernel), -1)
        )
        checkpoint.assign(transformer.projection.bias, f"{name}.bias")
        [positions] = checkpoint[name := "embeddings.position_embeddings"]
        first = positions[:1] + checkpoint["embeddings.cls_token"][0]
        others = _regridded(positions[1:], transformer.grid)
        checkpoint.assign(transformer.embeddings, name, np.concatenate([first, others]))
        for index, block in enumerate(transformer.encoder.blocks):
            _fill_block(checkpoint, block, f"encoder.layer.{index}")
        checkpoint.fill(transformer.encoder.norm, "layernorm")
        checkpoint.finish(transformer, spare="mask_token")
        transformer.trainable = False


def _maps(
    images: Tensor, overview: Tensor, placement: Tensor, detail: Any, strides: Sequence[int]
) -> dict[int, Tensor]:
    own = dict(zip(detail.strides, detail(images), strict=True)) if detail else {}
    return {
        stride: own[stride]
        if stride in own and stride < FINEST_OVERVIEW
        else _with_overview(images, overview, placement, stride, own.get(stride))
        for stride in strides
    }


@fused_op
def _as_square(pixels: Tensor, inside: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Return each image, less its padding, at `side` × `side` pixels, and its placement on that."""
    edges = (inside[:, :, 0], inside[:, 0])
    size = ops.stack([ops.sum(ops.cast(edge, "float32"), axis=1) for edge in edges], axis=-1)
    size, corner = ops.maximum(size, 1.0), ops.zeros_like(size)
    square = resample(pixels, (side, side), corner, size / side, size)
    return square, ops.stack([corner, 1 / size], axis=1)


@fused_op
def _with_overview(
    images: Tensor, overview: Tensor, placement: Tensor, stride: int, own: Tensor | None = None
) -> Tensor:
    cells = ops.shape(images[:, ::stride, ::stride] if own is None else own)[1:3]
    grid = overview.shape[1]
    start, step = placement[:, 0] * grid, placement[:, 1] * (grid * stride)
    stretched = resample(overview, cells, start, step, ops.zeros_like(start) + grid)
    return stretched if own is None else ops.concatenate([own, ops.cast(stretched, own.dtype)], -1)


def _fill_block(checkpoint: Checkpoint, block: Any, at: str) -> None:
    attention, network = block.attention, block.feed_forward
    for layer, name in {
        block.add_norm: "norm1",
        attention.to_query: "attention.attention.query",
        attention.to_key: "attention.attention.key",
        attention.to_value: "attention.attention.value",
        block.feed_forward_norm: "norm2",
        network.expand: "mlp.fc1",
    }.items():
        checkpoint.fill(layer, f"{at}.{name}")
    # DINOv2 scales each channel of a sublayer's output, which its last `Linear` can do as well.
    last = ((attention.to_output, "attention.output.dense"), (network.contract, "mlp.fc2"))
    for number, (layer, name) in enumerate(last, 1):
        scale = checkpoint[f"{at}.layer_scale{number}.lambda1"]
        weight, bias = f"{at}.{name}.weight", f"{at}.{name}.bias"
        checkpoint.assign(layer.kernel, weight, checkpoint[weight] * scale[:, None])
        checkpoint.assign(layer.bias, bias, checkpoint[bias] * scale)


def _regridded(positions: np.ndarray, grid: int) -> np.ndarray:
    """Return the embeddings [n², D] of a square's places for `grid`², by torch's bicubic weights."""
    count = round(len(positions) ** 0.5)
    centres = (np.arange(grid)[:, None] + 0.5) * count / grid - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    x = np.abs(taps - centres)
    cubic = np.where(x <= 1, 1.25 * x**3 - 2.25 * x**2 + 1, -0.75 * (x - 1) * (x - 2) ** 2)
    weights = (cubic[..., None] * (taps.clip(0, count - 1)[..., None] == np.arange(count))).sum(1)
    square = positions.reshape(count, count, -1)
    return np.einsum("ai,bj,ijd->abd", weights, weights, square, optimize=True).reshape(grid**2, -1)
