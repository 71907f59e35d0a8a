"""The Vision Transformer (Dosovitskiy et al., 2020): an encoder whose tokens are patches.

Shapes: B images, a grid of G × G patches, D channels.
"""

from typing import Any

from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.layers.add_norm import AddNorm
from keras_rcnn_tx.layers.attention import MultiHeadAttention
from keras_rcnn_tx.layers.blocks import EncoderBlock
from keras_rcnn_tx.layers.feed_forward import FeedForward
from keras_rcnn_tx.layers.initializers import normal
from keras_rcnn_tx.layers.linear import Linear
from keras_rcnn_tx.layers.stacks import Encoder
from keras_rcnn_tx.serialization import Layer, register


@register
class VisionTransformer(Layer):
    """Takes normalised squares of `grid` × `grid` patches, and describes each patch: [B, G, G, D].

    >>> tuple(VisionTransformer(grid=2, width=8, depth=1, num_heads=2)(ops.ones((1, 28, 28, 3))).shape)
    (1, 2, 2, 8)
    """

    def __init__(
        self,
        grid: int = 20,
        patch: int = 14,
        width: int = 384,
        depth: int = 12,
        num_heads: int = 6,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.grid = grid
        self.patch = patch
        self.width = width
        self.depth = depth
        self.num_heads = num_heads
        block = EncoderBlock(
            MultiHeadAttention(num_heads, width // num_heads),
            FeedForward(4 * width, "gelu"),
            AddNorm(pre_norm=True, epsilon=1e-6),
        )
        self.projection = Linear(width, name="projection")
        self.encoder = Encoder(block, depth, name="encoder")

    @property
    def side(self) -> int:
        return self.grid * self.patch

    def build(self, pixels_shape: Shape) -> None:
        # The first place has no patch. It gathers what concerns the whole image.
        shape = (1 + self.grid**2, self.width)
        self.embeddings = self.add_weight(shape, normal(0.02), name="embeddings")
        self.projection.build((None, 3 * self.patch**2))
        self.encoder.build((None, *shape))

    def call(self, pixels: Tensor) -> Tensor:
        grid, patch = self.grid, self.patch
        patches = ops.swapaxes(ops.reshape(pixels, (-1, grid, patch, grid, 3 * patch)), 2, 3)
        tokens = self.projection(ops.reshape(patches, (-1, grid**2, 3 * patch**2)))
        tokens = ops.add(ops.pad(tokens, [(0, 0), (1, 0), (0, 0)]), self.embeddings)
        return ops.reshape(self.encoder(tokens)[:, 1:], (-1, grid, grid, self.width))

    def compute_output_shape(self, pixels_shape: Shape) -> Shape:
        return (pixels_shape[0], self.grid, self.grid, self.width)
