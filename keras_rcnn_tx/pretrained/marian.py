"""transformers' `MarianMTModel`: the OPUS-MT translators."""

import json

import numpy as np

from keras_rcnn_tx import layers
from keras_rcnn_tx.data.marian_tokenizer import MarianTokenizer
from keras_rcnn_tx.models import Transformer
from keras_rcnn_tx.pretrained.blocks import fill_stack
from keras_rcnn_tx.pretrained.repository import Repository
from keras_rcnn_tx.pretrained.t5 import PUBLIC_DECODING


def load(repository: Repository) -> Transformer:
    repository.require(
        normalize_before=False, decoder_attention_heads=repository["encoder_attention_heads"]
    )
    checkpoint, setting, width = (
        repository.checkpoint(),
        repository.config.get,
        repository["d_model"],
    )
    separate = repository.has("tokenizer_config.json") and repository.json(
        "tokenizer_config.json"
    ).get("separate_vocabs")
    tokenizer = MarianTokenizer(
        repository.base64("source.spm"),
        repository.base64("target.spm"),
        json.dumps(repository.json("vocab.json")),
        json.dumps(repository.json("target_vocab.json")) if separate else None,
        (
            repository["pad_token_id"],
            repository["decoder_start_token_id"],
            repository["eos_token_id"],
        ),
    )

    def first_of(*names: str) -> str:  # A file holds a tied table under any one of its names.
        return next((name for name in names if f"{name}.weight" in checkpoint), names[0])

    shared = setting("share_encoder_decoder_embeddings", True)
    source = first_of("model.encoder.embed_tokens", *["model.shared", "lm_head"] * shared)
    target = source if shared else first_of("model.decoder.embed_tokens", "lm_head")
    output = first_of("lm_head", target)
    tied = np.array_equal(checkpoint[f"{output}.weight"], checkpoint[f"{target}.weight"])
    model = Transformer(
        tokenizer,
        repository["vocab_size"]
        if shared
        else (repository["vocab_size"], repository["decoder_vocab_size"]),
        width=width,
        num_heads=repository["encoder_attention_heads"],
        ff_width=repository["encoder_ffn_dim"],
        encoder_layers=repository["encoder_layers"],
        decoder_layers=repository["decoder_layers"],
        dropout=setting("dropout", 0.1),
        pre_norm=False,
        feed_forward=layers.FeedForward(
            repository["encoder_ffn_dim"], repository.activation(repository["activation_function"])
        ),
        positions=layers.PositionalEncoding(interleaved=False),
        embedding=layers.TokenEmbedding(
            1, width, None if setting("scale_embedding") else 1.0, use_bias=True
        ),
        tie_output=tied,
        name="marian",
        **PUBLIC_DECODING,
    )
    tables = (model.source_embedding, model.target_embedding, model.embedding)
    for embedding, name in zip(tables, (source, target, output), strict=True):
        checkpoint.assign(embedding.table.kernel, f"{name}.weight")
    checkpoint.assign(
        model.embedding.table.bias, "final_logits_bias", checkpoint["final_logits_bias"].ravel()
    )
    fill_stack(checkpoint, model.encoder, "model.encoder")
    fill_stack(checkpoint, model.decoder, "model.decoder")
    checkpoint.finish(
        model, spare=r"embed_positions|embed_tokens|model\.shared"
    )  # sinusoids, and copies
    return model
