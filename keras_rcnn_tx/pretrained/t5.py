"""transformers' `T5ForConditionalGeneration`: the first T5, and the gated T5 1.1 and FLAN-T5."""

from typing import Any

import numpy as np

from keras_rcnn_tx import layers
from keras_rcnn_tx.data import Tokenizer
from keras_rcnn_tx.models import Transformer
from keras_rcnn_tx.models.checkpoint import Checkpoint
from keras_rcnn_tx.pretrained.blocks import fill_attention
from keras_rcnn_tx.pretrained.repository import Repository

#: transformers divides a beam's log-probability by its length, and stops early. Public models have
#: read lines of two sentences, so only longer lines are split.
PUBLIC_DECODING: dict[str, Any] = {
    "length_penalty": 1.0,
    "length_offset": 0.0,
    "stop_early": True,
    "split_above": 96,
    "max_source_length": 256,
}


def load(repository: Repository) -> Transformer:
    checkpoint, setting = repository.checkpoint(), repository.config.get
    width, heads, dropout = (
        repository["d_model"],
        repository["num_heads"],
        setting("dropout_rate", 0.1),
    )
    gated, _, activation = setting("feed_forward_proj", "relu").rpartition("-")
    activation = "gelu_new" if gated and activation == "gelu" else activation
    scaled = setting("scale_decoder_outputs", setting("tie_word_embeddings", True))
    tied = "lm_head.weight" not in checkpoint or np.array_equal(
        checkpoint["lm_head.weight"], checkpoint["shared.weight"]
    )
    ids = (
        setting("pad_token_id", 0),
        setting("decoder_start_token_id") or 0,
        setting("eos_token_id", 1),
    )
    distances = (
        setting("relative_attention_num_buckets", 32),
        setting("relative_attention_max_distance", 128),
    )
    model = Transformer(
        Tokenizer(repository.base64("spiece.model"), ids),
        repository["vocab_size"],
        width=width,
        num_heads=heads,
        ff_width=repository["d_ff"],
        encoder_layers=repository["num_layers"],
        decoder_layers=setting("num_decoder_layers") or repository["num_layers"],
        dropout=dropout,
        attention=layers.MultiHeadAttention(heads, repository["d_kv"], use_bias=False, scale=1.0),
        feed_forward=layers.FeedForward(
            repository["d_ff"], repository.activation(activation), use_bias=False, gated=bool(gated)
        ),
        add_norm=layers.AddNorm(
            dropout, True, rms=True, epsilon=setting("layer_norm_epsilon", 1e-6)
        ),
        positions=layers.RelativePositionBias(heads, True, *distances),
        embedding=layers.TokenEmbedding(
            1, width, scale=1.0, logit_scale=width**-0.5 if scaled else 1.0
        ),
        tie_output=tied,
        name="t5",
        **PUBLIC_DECODING,
    )
    checkpoint.fill(model.target_embedding, "shared")
    if not tied:
        checkpoint.fill(model.embedding, "lm_head")
    for side, stack in (("encoder", model.encoder), ("decoder", model.decoder)):
        checkpoint.fill(
            stack.relative_bias, f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias"
        )
        checkpoint.fill(stack.norm, f"{side}.final_layer_norm")
        for index, block in enumerate(stack.blocks):
            _fill_block(checkpoint, block, f"{side}.block.{index}.layer")
    # Copies of the embedding, and a bias that the first T5 files hold and no T5 reads.
    checkpoint.finish(model, spare=r"embed_tokens|EncDecAttention\.relative_attention_bias")
    return model


def _fill_block(
    checkpoint: Checkpoint, block: layers.EncoderBlock | layers.DecoderBlock, at: str
) -> None:
    fill_attention(checkpoint, block.attention, f"{at}.0.SelfAttention", "qkvo")
    norms = [block.add_norm, block.feed_forward_norm]
    if isinstance(block, layers.DecoderBlock):
        fill_attention(checkpoint, block.cross_attention, f"{at}.1.EncDecAttention", "qkvo")
        norms.insert(1, block.cross_norm)
    for index, norm in enumerate(norms):
        checkpoint.fill(norm, f"{at}.{index}.layer_norm")
    network, at = block.feed_forward, f"{at}.{len(norms) - 1}.DenseReluDense"
    checkpoint.fill(network.expand, f"{at}.wi_0" if network.gated else f"{at}.wi")
    if network.gated:
        checkpoint.fill(network.gate, f"{at}.wi_1")
    checkpoint.fill(network.contract, f"{at}.wo")
