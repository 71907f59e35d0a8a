"""The Transformer of "Attention Is All You Need" (Vaswani et al., 2017).

Shapes: B sentences, S source tokens, T target tokens, D channels, K beams, L tokens of output.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_rcnn_tx import layers
from keras_rcnn_tx.backend import Tensor, to_numpy
from keras_rcnn_tx.data import Tokenizer
from keras_rcnn_tx.errors import InputError, listing
from keras_rcnn_tx.layers.dropout import new_dropout
from keras_rcnn_tx.models.base import seeded
from keras_rcnn_tx.models.stacks import Decoder, Encoder
from keras_rcnn_tx.models.translation.search import Decoding
from keras_rcnn_tx.models.translation.translator import Translator, Vocabulary
from keras_rcnn_tx.ops.indexing import gather
from keras_rcnn_tx.serialization import clone, register

_SETTINGS = (
    "width",
    "num_heads",
    "ff_width",
    "encoder_layers",
    "decoder_layers",
    "dropout",
    "pre_norm",
)
#: "base" and "big" are table 3 of the paper.
PRESETS = {
    name: dict(zip(_SETTINGS, values, strict=True))
    for name, values in {
        "tiny": (128, 4, 512, 3, 3, 0.1, True),
        "small": (256, 4, 1024, 3, 3, 0.1, True),
        "base": (512, 8, 2048, 6, 6, 0.1, False),
        "big": (1024, 16, 4096, 6, 6, 0.3, False),
    }.items()
}


@register
class Transformer(Translator):
    """An encoder and a decoder of attention blocks, around one tied embedding.

    Give it a `Tokenizer`, or `vocab_size`: one number, or (source, target) for two embeddings.
    `special_ids` are (padding, start, end), by default (0, 1, 2). Sizes that you leave open come
    from the `preset`. `attention`, `feed_forward`, `add_norm`, `positions` and `embedding` replace
    those parts; each place that needs one gets a copy. `positions=False` adds none, for attention
    that encodes them itself. For further keywords see `Translator`.

    >>> model = Transformer(vocab_size=20, width=16, num_heads=2, ff_width=32)
    >>> model.generate([[5, 6, 7, 2]], max_length=1).shape
    (1, 1)
    """

    def __init__(
        self,
        tokenizer: Tokenizer | int | Sequence[int] | None = None,
        vocab_size: int | Sequence[int] | None = None,
        *,
        preset: str = "tiny",
        width: int | None = None,
        num_heads: int | None = None,
        ff_width: int | None = None,
        encoder_layers: int | None = None,
        decoder_layers: int | None = None,
        dropout: float | None = None,
        embedding_dropout: float | None = None,
        pre_norm: bool | None = None,
        attention: layers.MultiHeadAttention | None = None,
        feed_forward: layers.FeedForward | None = None,
        add_norm: layers.AddNorm | None = None,
        positions: layers.PositionalEncoding | layers.RelativePositionBias | bool | None = None,
        embedding: layers.TokenEmbedding | None = None,
        tie_output: bool = True,
        special_ids: Sequence[int] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if preset not in PRESETS:
            raise InputError(
                f"There is no preset '{preset}'. Choose from {listing(list(PRESETS))}."
            )
        given = (width, num_heads, ff_width, encoder_layers, decoder_layers, dropout, pre_norm)
        size: dict[str, Any] = {
            name: PRESETS[preset][name] if value is None else value
            for name, value in zip(_SETTINGS, given, strict=True)
        }
        size["embedding_dropout"] = (
            size["dropout"] if embedding_dropout is None else embedding_dropout
        )
        vocabulary = Vocabulary.of(tokenizer, vocab_size, special_ids)
        with seeded(seed):
            parts = (
                attention
                or layers.MultiHeadAttention(
                    size["num_heads"], max(size["width"] // size["num_heads"], 1)
                ),
                feed_forward or layers.FeedForward(size["ff_width"]),
                add_norm or layers.AddNorm(size["dropout"], size["pre_norm"]),
            )
            if positions is None or positions is True:
                positions = layers.PositionalEncoding()
            encoding = positions and clone(positions, "positions")
            biases: list[Any] = [None, None]
            if isinstance(encoding, layers.RelativePositionBias):
                biases = [encoding, clone(encoding, "positions", bidirectional=False)]
            encoder = Encoder(
                layers.EncoderBlock(*parts), size["encoder_layers"], biases[0], name="encoder"
            )
            decoder = Decoder(
                layers.DecoderBlock(*parts), size["decoder_layers"], biases[1], name="decoder"
            )
            tables = vocabulary.embeddings(embedding or size["width"], tie_output)
            drop = new_dropout(size["embedding_dropout"], name="embedding_dropout")

            def embed(table: layers.TokenEmbedding, ids: Tensor) -> Tensor:
                return drop(encoding(table(ids)) if encoding and not biases[0] else table(ids))

            inputs = vocabulary.inputs()
            is_text = ops.not_equal(inputs["source"], vocabulary.special_ids[0])
            memory = encoder(embed(tables[0], inputs["source"]), mask=is_text)
            decoded = decoder(embed(tables[1], inputs["target"]), memory, memory_mask=is_text)
            logits = tables[2](decoded, reverse=True)
        super().__init__(inputs, logits, vocabulary, **{"name": "transformer", **kwargs})

        for name, value in size.items():
            setattr(self, name, value)
        self.preset = preset
        self.encoder = encoder
        self.decoder = decoder
        self.positions: Any = encoding
        self.source_embedding, self.target_embedding, self.embedding = tables
        self.tie_output = tie_output
        self.seed = seed

    @property
    def attention(self) -> layers.MultiHeadAttention:
        return self.encoder.block.attention

    @property
    def feed_forward(self) -> layers.FeedForward:
        return self.encoder.block.feed_forward

    @property
    def add_norm(self) -> layers.AddNorm:
        return self.encoder.block.add_norm

    def _embed(self, table: layers.TokenEmbedding, ids: Tensor, offset: Tensor = 0) -> Tensor:
        adds = self.positions and not self.encoder.relative_bias
        return self.positions(table(ids), offset=offset) if adds else table(ids)

    @property
    def can_pack(self) -> bool:
        # A part of the user's own might look at a token's place in its row.
        kinds = {type(part) for part in (self.attention, self.positions, self.feed_forward)}
        return all(kind.__module__.startswith(layers.__name__) for kind in kinds)

    def packed_logits(self, source: Tensor, target: Tensor, training: bool | None) -> Tensor:
        """Each sentence counts its own positions, and sees only itself and its own source."""
        drop = self.get_layer("embedding_dropout")
        shifted = self._shifted(target)
        shifted = ops.where(ops.equal(shifted, self.end_id), self.start_id, shifted)

        def sentence_numbers(ids: Tensor) -> Tensor:
            ends = ops.cast(ops.equal(ids, self.end_id), "int32")
            return ops.cumsum(ends, axis=1) - ends

        def embed(table: layers.TokenEmbedding, ids: Tensor, numbers: Tensor) -> Tensor:
            starts = ops.sum(ops.cast(numbers[:, :, None] > numbers[:, None], "int32"), axis=-1)
            return drop(self._embed(table, ids, -starts), training=training)

        theirs, ours = sentence_numbers(source), sentence_numbers(target)
        memory = self.encoder(
            embed(self.source_embedding, source, theirs),
            attention_mask=ops.equal(theirs[:, :, None], theirs[:, None]),
            training=training,
        )
        decoded = self.decoder(
            embed(self.target_embedding, shifted, ours),
            memory,
            attention_mask=ops.equal(ours[:, :, None], ours[:, None]),
            cross_attention_mask=ops.equal(ours[:, :, None], theirs[:, None]),
            training=training,
        )
        return self.embedding(decoded, reverse=True)

    def start_decoding(self, source: Tensor, beams: int, length: int) -> Decoding:
        """Decode a sentence's K beams as K queries into one cache of K·L places.

        Each beam sees its own ancestors through a mask [B, K, K·L]. So a new ranking of the beams
        moves that mask and never the cache, and the memory is not copied for each beam.
        """
        is_text = ops.not_equal(source, self.pad_id)
        memory = self.encoder(self._embed(self.source_embedding, source), mask=is_text)
        blocks, batch = self.decoder.blocks, ops.shape(source)[0]
        rooms, remembered = zip(
            *(b.start_cache(memory, beams * length) for b in blocks), strict=True
        )
        places, lanes = ops.arange(beams * length, dtype="int32"), ops.arange(beams, dtype="int32")

        def step(tokens: Tensor, position: Tensor, state: Any) -> tuple[Tensor, Any]:
            ancestors, rooms, remembered, is_text = state
            ancestors = ancestors | ops.equal(places, position * beams + lanes[:, None])
            x = self._embed(self.target_embedding, ops.reshape(tokens, (-1, 1)), position)
            x, bias = ops.reshape(x, (-1, beams, x.shape[-1])), None
            if self.decoder.relative_bias:
                bias = self.decoder.relative_bias(ops.reshape(position, (1,)), places // beams)
            shared = {"memory_mask": is_text, "attention_mask": ancestors, "bias": bias}
            shared["token_positions"], written = ops.zeros_like(lanes) + position, []
            # The cache stands in for the memory, so a block's second argument goes unread.
            for block, cache in zip(blocks, zip(rooms, remembered, strict=True), strict=True):
                x, (room, _) = block(x, x, cache=cache, cache_index=position * beams, **shared)
                written.append(room)
            logits = self.embedding(self.decoder.norm(x), reverse=True)
            return logits, (ancestors, tuple(written), remembered, is_text)

        nobody = ops.zeros((batch, beams, beams * length), "bool")
        return Decoding(
            (nobody, rooms, remembered, is_text),
            step,
            lambda state, parents: (gather(state[0], parents), *state[1:]),
        )

    def attention_maps(self, source: Any, target: Any) -> dict[str, Any]:
        """Return the weights [layers, B, heads, T, S] of "encoder", "decoder" and "cross" attention.

        `source` and `target` are ids, as the graph takes them.
        """
        inputs = {"source": np.asarray(source), "target": np.asarray(target)}
        self.check_batch(inputs, None)
        watched = {
            "encoder": [block.attention for block in self.encoder.blocks],
            "decoder": [block.attention for block in self.decoder.blocks],
            "cross": [block.cross_attention for block in self.decoder.blocks],
        }
        with contextlib.ExitStack() as stack:
            seen = {
                kind: [stack.enter_context(a.recording()) for a in found]
                for kind, found in watched.items()
            }
            self(inputs, training=False)
        return {
            kind: np.stack([to_numpy(calls[0]) for calls in found]) for kind, found in seen.items()
        }
