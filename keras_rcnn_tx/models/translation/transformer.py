"""The Transformer of "Attention Is All You Need" (Vaswani et al., 2017).

Shapes: B sentences, S source tokens, T target tokens, D channels, K beams, L tokens of output.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops

from keras_rcnn_tx import layers
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.data import Tokenizer
from keras_rcnn_tx.layers.dropout import new_dropout
from keras_rcnn_tx.layers.stacks import Decoder, Encoder
from keras_rcnn_tx.models.parts import seeded
from keras_rcnn_tx.models.translation.search import Decoding
from keras_rcnn_tx.models.translation.translator import Translator, Vocabulary
from keras_rcnn_tx.ops.indexing import gather
from keras_rcnn_tx.runtime.arrays import to_numpy
from keras_rcnn_tx.runtime.errors import InputError, listing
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


@dataclass(frozen=True)
class Wiring:
    """Figure 1 of the paper. The Functional graph, packed training and search all run these two."""

    source_embedding: layers.TokenEmbedding
    target_embedding: layers.TokenEmbedding
    output: layers.TokenEmbedding
    positions: layers.PositionalEncoding | None
    dropout: Any
    encoder: Encoder
    decoder: Decoder

    def encode(self, source: Tensor, offset: Tensor = None, **options: Any) -> Tensor:
        """Return the memory [B, S, D]. The `options` are masks, and `training`."""
        return self.encoder(self._embed(self.source_embedding, source, offset, options), **options)

    def decode(
        self,
        target: Tensor,
        memory: Tensor,
        offset: Tensor = None,
        cache: Any = None,
        **options: Any,
    ) -> tuple[Tensor, Any]:
        """Return the logits [B, T, V] of each next token, and the cache.

        With a `cache`, which holds the memory too, `target` [B, K] is each beam's token at `offset`.
        """
        if cache is None:
            x = self._embed(self.target_embedding, target, offset, options)
            x = self.decoder(x, memory, **options)
        else:
            x = self._embed(self.target_embedding, ops.reshape(target, (-1, 1)), offset, options)
            x = ops.reshape(x, (-1, target.shape[1], x.shape[-1]))
            x, cache = self.decoder.step(x, offset, cache, **options)
        return self.output(x, reverse=True), cache

    def _embed(
        self, table: layers.TokenEmbedding, ids: Tensor, offset: Tensor, options: Any
    ) -> Tensor:
        x = table(ids)
        if self.positions:
            x = self.positions(x) if offset is None else self.positions(x, offset=offset)
        return self.dropout(x, training=options.get("training"))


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
            wiring = Wiring(
                tables[0],
                tables[1],
                tables[2],
                None if biases[0] else encoding or None,
                drop,
                encoder,
                decoder,
            )

            inputs = vocabulary.inputs()
            is_text = ops.not_equal(inputs["source"], vocabulary.special_ids[0])
            memory = wiring.encode(inputs["source"], mask=is_text)
            logits, _ = wiring.decode(inputs["target"], memory, memory_mask=is_text)
        super().__init__(inputs, logits, vocabulary, **{"name": "transformer", **kwargs})

        for name, value in size.items():
            setattr(self, name, value)
        self.preset = preset
        self.wiring = wiring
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

    @property
    def can_pack(self) -> bool:
        # A part of the user's own might look at a token's place in its row.
        kinds = {type(part) for part in (self.attention, self.positions, self.feed_forward)}
        return all(kind.__module__.startswith(layers.__name__) for kind in kinds)

    def packed_logits(self, source: Tensor, target: Tensor, training: bool | None) -> Tensor:
        """Each sentence counts its own positions, and sees only itself and its own source."""
        shifted = self._shifted(target)
        shifted = ops.where(ops.equal(shifted, self.end_id), self.start_id, shifted)

        def numbered(ids: Tensor) -> tuple[Tensor, Tensor]:
            """Return each token's sentence, and minus the place at which that sentence starts."""
            ends = ops.cast(ops.equal(ids, self.end_id), "int32")
            numbers = ops.cumsum(ends, axis=1) - ends
            return numbers, -ops.sum(
                ops.cast(numbers[:, :, None] > numbers[:, None], "int32"), axis=-1
            )

        def alike(queries: Tensor, keys: Tensor) -> Tensor:
            return ops.equal(queries[:, :, None], keys[:, None])

        (theirs, source_offset), (ours, target_offset) = numbered(source), numbered(target)
        memory = self.wiring.encode(
            source, source_offset, attention_mask=alike(theirs, theirs), training=training
        )
        masks = {"attention_mask": alike(ours, ours), "cross_attention_mask": alike(ours, theirs)}
        return self.wiring.decode(shifted, memory, target_offset, training=training, **masks)[0]

    def start_decoding(self, source: Tensor, beams: int, length: int) -> Decoding:
        """Decode a sentence's K beams as K queries into one cache of K·L places.

        Each beam sees its own ancestors through a mask [B, K, K·L]. So a new ranking of the beams
        moves that mask and never the cache, and the memory is not copied for each beam.
        """
        is_text = ops.not_equal(source, self.pad_id)
        memory = self.wiring.encode(source, mask=is_text)
        places, lanes = ops.arange(beams * length, dtype="int32"), ops.arange(beams, dtype="int32")

        def step(tokens: Tensor, position: Tensor, state: Any) -> tuple[Tensor, Any]:
            ancestors, cache, is_text = state
            ancestors = ancestors | ops.equal(places, position * beams + lanes[:, None])
            masks = {"memory_mask": is_text, "attention_mask": ancestors}
            logits, cache = self.wiring.decode(tokens, None, position, cache, **masks)
            return logits, (ancestors, cache, is_text)

        nobody = ops.zeros((ops.shape(source)[0], beams, beams * length), "bool")
        return Decoding(
            (nobody, self.decoder.start_cache(memory, beams, length), is_text),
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
