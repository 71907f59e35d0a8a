"""Filling Transformer blocks from the modules of transformers' DETR and Marian, which are alike."""

from collections.abc import Sequence
from typing import Any

from keras_rcnn_tx.layers import DecoderBlock, MultiHeadAttention
from keras_rcnn_tx.pretrained.repository import Repository, differing
from keras_rcnn_tx.weights.tensors import Checkpoint

_OTHER_DROPOUTS = (
    "attention_dropout",
    "activation_dropout",
    "encoder_layerdrop",
    "decoder_layerdrop",
)


def check_stacks(repository: Repository, **usual_training: Any) -> None:
    """Refuse a decoder that is unlike its encoder, and name what our training does not follow."""
    repository.require(
        decoder_attention_heads=repository["encoder_attention_heads"],
        decoder_ffn_dim=repository["encoder_ffn_dim"],
    )
    usual = dict.fromkeys(_OTHER_DROPOUTS, 0) | usual_training
    repository.note_left_out(differing(repository.config, usual), "any further training")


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
