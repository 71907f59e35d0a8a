"""transformers' `T5ForConditionalGeneration`: the first T5, and the gated 1.1, FLAN-T5 and mT5."""

import numpy as np

from keras_rcnn_tx import layers
from keras_rcnn_tx.models import Transformer
from keras_rcnn_tx.pretrained import search_settings, t5_tokenizer
from keras_rcnn_tx.pretrained.blocks import fill_attention
from keras_rcnn_tx.pretrained.repository import Repository
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.weights.tensors import Checkpoint


def load(repository: Repository) -> Transformer:
    ids, decoding = search_settings.read(
        repository, pad_token_id=0, decoder_start_token_id=0, eos_token_id=1
    )
    tokenizer = t5_tokenizer.load(repository, ids)
    checkpoint, setting = repository.checkpoint(), repository.config.get
    width, heads, dropout = (
        repository["d_model"],
        repository["num_heads"],
        setting("dropout_rate", 0.1),
    )
    usual = "gated-gelu" if repository["model_type"] == "mt5" else "relu"
    gated, _, activation = setting("feed_forward_proj", usual).rpartition("-")
    activation = setting(
        "dense_act_fn", "gelu_new" if gated and activation == "gelu" else activation
    )
    gated = setting("is_gated_act", gated)
    scaled, table = _scales_outputs(repository), _input_table(checkpoint)
    tied = "lm_head.weight" not in checkpoint or np.array_equal(
        checkpoint["lm_head.weight"], checkpoint[f"{table}.weight"]
    )
    distances = (
        setting("relative_attention_num_buckets", 32),
        setting("relative_attention_max_distance", 128),
    )
    model = Transformer(
        tokenizer,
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
        **decoding,
    )
    checkpoint.fill(model.target_embedding, table)
    if not tied:
        checkpoint.fill(model.embedding, "lm_head")
    for side, stack in (("encoder", model.encoder), ("decoder", model.decoder)):
        checkpoint.fill(
            stack.relative_bias, f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias"
        )
        checkpoint.fill(stack.norm, f"{side}.final_layer_norm")
        for index, block in enumerate(stack.blocks):
            _fill_block(checkpoint, block, f"{side}.block.{index}.layer")
    # A bias that the first T5 files hold and no T5 reads.
    checkpoint.finish(model, spare=r"EncDecAttention\.relative_attention_bias")
    return model


def _scales_outputs(repository: Repository) -> bool:
    """Whether the logits are divided by the root of the width, which once went with tied tables."""
    setting, is_t5 = repository.config.get, repository["model_type"] == "t5"
    # transformers 5 calls every model's tables tied, and never scales an mT5.
    if not is_t5 and not str(setting("transformers_version")).startswith("4."):
        return False
    return bool(setting("scale_decoder_outputs", setting("tie_word_embeddings", is_t5)))


def _input_table(checkpoint: Checkpoint) -> str:
    """Return the name of the embedding of both stacks, which a file holds under any of three."""
    names = ("shared", "encoder.embed_tokens", "decoder.embed_tokens")
    first, *copies = [name for name in names if f"{name}.weight" in checkpoint] or names[:1]
    for copy in copies:
        if not np.array_equal(checkpoint[f"{copy}.weight"], checkpoint[f"{first}.weight"]):
            raise InputError(
                f"'{copy}' and '{first}' differ in {checkpoint.source}, but a T5 has one table for both."
            )
    return first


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
