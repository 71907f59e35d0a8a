"""The recurrent encoder-decoder that the Transformer replaced.

Shapes: B sentences, S source tokens, T target tokens, D channels, K beams.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx import layers
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.data import Tokenizer
from keras_rcnn_tx.layers.dropout import new_dropout
from keras_rcnn_tx.layers.two_way_lstm import TwoWayLSTM
from keras_rcnn_tx.models.parts import seeded
from keras_rcnn_tx.models.translation.search import Decoding
from keras_rcnn_tx.models.translation.translator import Translator, Vocabulary
from keras_rcnn_tx.ops.indexing import gather
from keras_rcnn_tx.serialization import register


@dataclass(frozen=True)
class Wiring:
    """The way through the layers, which the Functional graph and search both take."""

    source_embedding: layers.TokenEmbedding
    embedding: layers.TokenEmbedding
    dropout: Any
    encoder: TwoWayLSTM
    decoder: keras.layers.LSTM
    attention: layers.MultiHeadAttention | None
    combine: layers.Linear

    def encode(self, source: Tensor, is_text: Tensor) -> tuple[Tensor, Tensor]:
        """Return the memory [B, S, D], and a summary [B, D] of it."""
        return self.encoder(self.dropout(self.source_embedding(source)), is_text)

    def decode(
        self, target: Tensor, state: Any, memory: Any, is_text: Tensor, one_step: bool = False
    ) -> tuple[Tensor, Any]:
        """Return the logits [B, T, V] of each next token, from the LSTM's `state`.

        In `one_step`, `target` [B, K] is each beam's last token, `memory` is its keys and values,
        and the next state is returned too.
        """
        x = self.dropout(self.embedding(target))
        if one_step:
            x, *state = (ops.reshape(part, (-1, part.shape[-1])) for part in (x, *state))
            _, state = self.decoder.cell(x, state)
            state = [ops.reshape(part, (-1, target.shape[1], part.shape[-1])) for part in state]
            x = state[0]
        else:
            x = self.decoder(x, initial_state=state)
        if self.attention and one_step:
            x = ops.concatenate(
                [x, self.attention(x, x, value_mask=is_text, cache=memory)[0]], axis=-1
            )
        elif self.attention:
            x = ops.concatenate([x, self.attention(x, memory, value_mask=is_text)], axis=-1)
        return self.embedding(self.dropout(ops.tanh(self.combine(x))), reverse=True), state


@register
class LSTMTranslator(Translator):
    """A two-way LSTM reads the source, and its last state starts an LSTM that writes the target.

    With `use_attention`, each output also looks back at the source (Luong et al., 2015). Without
    it, the whole sentence must pass through that one state (Sutskever et al., 2014). The vocabulary
    is given as for `Transformer`; for further keywords see `Translator`.

    >>> LSTMTranslator(vocab_size=20, width=8).generate([[5, 6, 2]], max_length=1).shape
    (1, 1)
    """

    def __init__(
        self,
        tokenizer: Tokenizer | int | Sequence[int] | None = None,
        vocab_size: int | Sequence[int] | None = None,
        *,
        width: int = 256,
        dropout: float = 0.1,
        use_attention: bool = True,
        special_ids: Sequence[int] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        vocabulary = Vocabulary.of(tokenizer, vocab_size, special_ids)
        with seeded(seed):
            source_table, target_table, _ = vocabulary.embeddings(width)
            encoder = TwoWayLSTM(width // 2, name="encoder")
            decoder = keras.layers.LSTM(width // 2 * 2, return_sequences=True, name="decoder")
            attention = (
                layers.MultiHeadAttention(1, width, name="attention") if use_attention else None
            )
            combine = layers.Linear(width, name="combine")
            drop = new_dropout(dropout)
            wiring = Wiring(source_table, target_table, drop, encoder, decoder, attention, combine)

            inputs = vocabulary.inputs()
            is_text = ops.not_equal(inputs["source"], vocabulary.special_ids[0])
            memory, summary = wiring.encode(inputs["source"], is_text)
            logits, _ = wiring.decode(inputs["target"], [summary, summary], memory, is_text)
        super().__init__(inputs, logits, vocabulary, **{"name": "lstm_translator", **kwargs})

        self.width = width
        self.dropout = dropout
        self.use_attention = use_attention
        self.seed = seed
        self.source_embedding, self.embedding = source_table, target_table
        self.encoder, self.decoder = encoder, decoder
        self.attention, self.combine = attention, combine
        self.wiring = wiring

    def start_decoding(self, source: Tensor, beams: int, length: int) -> Decoding:
        is_text = ops.not_equal(source, self.pad_id)
        memory, summary = self.wiring.encode(source, is_text)
        cache = self.attention.keys_and_values(memory) if self.attention else ()

        def step(tokens: Tensor, position: Tensor, state: Any) -> tuple[Tensor, Any]:
            *cells, is_text, cache = state
            logits, cells = self.wiring.decode(tokens, cells, cache, is_text, one_step=True)
            return logits, (*cells, is_text, cache)

        def reorder(state: Any, parents: Tensor) -> Any:
            return gather(state[0], parents), gather(state[1], parents), *state[2:]

        first = ops.repeat(summary[:, None], beams, axis=1)
        return Decoding((first, first, is_text, cache), step, reorder)
