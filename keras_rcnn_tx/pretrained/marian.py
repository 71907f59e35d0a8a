"""transformers' `MarianMTModel`: the OPUS-MT translators."""

import json

import numpy as np

from keras_rcnn_tx import layers
from keras_rcnn_tx.models import Transformer
from keras_rcnn_tx.pretrained import search_settings
from keras_rcnn_tx.pretrained.blocks import check_stacks, fill_stack
from keras_rcnn_tx.pretrained.repository import Repository, differing
from keras_rcnn_tx.pretrained.t5_tokenizer import added_tokens
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.text.marian_tokenizer import MarianTokenizer


def load(repository: Repository) -> Transformer:
    repository.require(normalize_before=False)
    check_stacks(repository)
    ids, decoding = search_settings.read(repository)
    vocabulary = repository.json("vocab.json")
    added = [t["content"] for t in added_tokens(repository, {}) if t["content"] not in vocabulary]
    if added:
        raise InputError(
            f"{repository.source} has the added tokens {listing(added)}. A Marian model's "
            "tokenizer takes only those of its vocab.json."
        )
    checkpoint, setting, width = (
        repository.checkpoint(),
        repository.config.get,
        repository["d_model"],
    )
    tokenizing = repository.optional_json("tokenizer_config.json")
    separate = tokenizing.get("separate_vocabs")
    unfollowed = {"clean_up_tokenization_spaces": False, "sp_model_kwargs": {}}
    repository.note_left_out(differing(tokenizing, unfollowed), "its tokenizer")
    tokenizer = MarianTokenizer(
        repository.base64("source.spm"),
        repository.base64("target.spm"),
        json.dumps(vocabulary),
        json.dumps(repository.json("target_vocab.json")) if separate else None,
        ids,
    )

    def first_of(*names: str) -> str:  # A file holds a tied table under any one of its names.
        return next((name for name in names if f"{name}.weight" in checkpoint), names[0])

    shared = setting("share_encoder_decoder_embeddings", True)
    others = ("model.shared", "lm_head") if shared else ()
    source = first_of("model.encoder.embed_tokens", *others)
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
        **decoding,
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
