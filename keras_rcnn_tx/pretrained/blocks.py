"""Filling Transformer blocks from the modules of transformers' DETR and Marian, which are alike."""

from collections.abc import Sequence
from typing import Any

from keras_rcnn_tx.layers import DecoderBlock, MultiHeadAttention
from keras_rcnn_tx.models.checkpoint import Checkpoint


def fill_attention(
    checkpoint: Checkpoint, layer: MultiHeadAttention, at: str, names: Sequence[str]
) -> None:
    projections = (layer.to_query, layer.to_key, layer.to_value, layer.to_output)
    for projection, name in zip(projections, names, strict=True):
        checkpoint.fill(projection, f"{at}.{name}")


def fill_stack(checkpoint: Checkpoint, stack: Any, prefix: str) -> None:
    names = ("q_proj", "k_proj", "v_proj", "out_proj")
    for index, block in enumerate(stack.blocks):
        at = f"{prefix}.layers.{index}"
        fill_attention(checkpoint, block.attention, f"{at}.self_attn", names)
        checkpoint.fill(block.add_norm, f"{at}.self_attn_layer_norm")
        if isinstance(block, DecoderBlock):
            fill_attention(checkpoint, block.cross_attention, f"{at}.encoder_attn", names)
            checkpoint.fill(block.cross_norm, f"{at}.encoder_attn_layer_norm")
        checkpoint.fill(block.feed_forward.expand, f"{at}.fc1")
        checkpoint.fill(block.feed_forward.contract, f"{at}.fc2")
        checkpoint.fill(block.feed_forward_norm, f"{at}.final_layer_norm")
