"""Stacks of Transformer blocks, shared by the translators and DETR.

Shapes: B sequences, T tokens, S tokens of the encoder's memory, D channels.
"""

from typing import Any

import keras
from keras import ops

from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.backend.private import all_layers
from keras_rcnn_tx.layers.blocks import DecoderBlock, EncoderBlock
from keras_rcnn_tx.layers.positions import RelativePositionBias
from keras_rcnn_tx.serialization import Layer, clone, register


class _Stack(Layer):
    """`depth` copies of `block`, and a last norm, which pre-norm blocks get by default."""

    def __init__(
        self,
        block: EncoderBlock | DecoderBlock,
        depth: int,
        relative_bias: RelativePositionBias | None = None,
        final_norm: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if depth < 1:
            raise ValueError(f"A stack needs at least one block, not {depth}.")
        self.depth = depth
        self.blocks = [clone(block, f"block_{index}") for index in range(depth)]
        self.relative_bias = relative_bias
        self.final_norm = block.add_norm.pre_norm if final_norm is None else final_norm
        self.norm = (
            block.add_norm.new_norm("norm")
            if self.final_norm
            else keras.layers.Identity(name="norm")
        )
        self.supports_masking = True

    @property
    def block(self) -> Any:
        return self.blocks[0]

    def keep_sum_in_float32(self, needed: bool) -> None:
        """Guard the running sum of pre-norm blocks from float16, which ends at 65,504.

        Nothing bounds that sum, and T5's reaches several times as far.
        """
        needed = needed and self.block.add_norm.pre_norm
        for layer in (self, *self.blocks):
            layer.autocast = not needed
        if not needed:
            return
        self.norm.dtype_policy = "float32"
        for block in self.blocks:
            norms = [block.add_norm, block.feed_forward_norm, getattr(block, "cross_norm", None)]
            for part in filter(None, [*norms, getattr(block.feed_forward, "contract", None)]):
                for layer in all_layers(part):
                    layer.dtype_policy = "float32"

    def _bias(self, inputs: Tensor) -> Tensor | None:
        positions = ops.arange(ops.shape(inputs)[1], dtype="int32")
        return self.relative_bias(positions, positions) if self.relative_bias else None

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape


@register
class Encoder(_Stack):
    """Encoder blocks, one after another, over the tokens that `mask` [B, T] marks as real."""

    def build(self, inputs_shape: Shape) -> None:
        for layer in (*self.blocks, self.norm):
            layer.build(inputs_shape)

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        positions: Tensor | None = None,
        attention_mask: Tensor | None = None,
    ) -> Tensor:
        bias = self._bias(inputs)
        for block in self.blocks:
            inputs = block(
                inputs, mask=mask, positions=positions, bias=bias, attention_mask=attention_mask
            )
        return self.norm(inputs)


@register
class Decoder(_Stack):
    """Decoder blocks, one after another, each of which reads the encoder's `memory`.

    With `norm_between`, the last norm also follows every block.
    """

    def __init__(self, *args: Any, norm_between: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.norm_between = norm_between

    def build(self, inputs_shape: Shape, memory_shape: Shape) -> None:
        for block in self.blocks:
            block.build(inputs_shape, memory_shape)
        self.norm.build(inputs_shape)

    def call(
        self,
        inputs: Tensor,
        memory: Tensor,
        memory_mask: Tensor | None = None,
        positions: Tensor | None = None,
        memory_positions: Tensor | None = None,
        every_block: bool = False,
        attention_mask: Tensor | None = None,
        cross_attention_mask: Tensor | None = None,
    ) -> Tensor:
        """Return [B, T, D], or with `every_block` the outputs of them all, [depth, B, T, D]."""
        shared = {
            "memory_mask": memory_mask,
            "attention_mask": attention_mask,
            "cross_attention_mask": cross_attention_mask,
            "positions": positions,
            "memory_positions": memory_positions,
        }
        bias, outputs = self._bias(inputs), []
        for block in self.blocks:
            outputs.append(block(inputs, memory, bias=bias, **shared))
            inputs = self.norm(outputs[-1]) if self.norm_between else outputs[-1]
        if not every_block:
            return self.norm(inputs)
        return ops.stack([self.norm(x) for x in (*outputs[:-1], inputs)])

    def start_cache(self, memory: Tensor, beams: int, length: int) -> tuple[Any, ...]:
        """Return each block's cache, with room for `length` tokens on each of the `beams`."""
        return tuple(block.start_cache(memory, beams * length) for block in self.blocks)

    def step(
        self, inputs: Tensor, position: Tensor, cache: Any, **masks: Tensor
    ) -> tuple[Tensor, Any]:
        """Like `call`, for one token on each of K beams [B, K, D]. The earlier ones are in `cache`."""
        beams, bias, written = inputs.shape[1], None, []
        if self.relative_bias:
            places = ops.arange(ops.shape(masks["attention_mask"])[-1], dtype="int32")
            bias = self.relative_bias(ops.reshape(position, (1,)), places // beams)
        shared = {
            "cache_index": position * beams,
            "token_positions": ops.zeros((beams,), "int32") + position,
        }
        for block, own in zip(self.blocks, cache, strict=True):
            # The cache stands in for the memory, so a block's second argument goes unread.
            inputs, (room, _) = block(inputs, inputs, cache=own, bias=bias, **shared, **masks)
            written.append((room, own[1]))
        return self.norm(inputs), tuple(written)
