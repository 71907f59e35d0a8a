"""The recurrent encoder-decoder that the Transformer replaced.

Shapes: B sentences, S source tokens, T target tokens, D channels, K beams.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx import layers
from keras_rcnn_tx.backend import Shape, Tensor
from keras_rcnn_tx.data import Tokenizer
from keras_rcnn_tx.layers.dropout import new_dropout
from keras_rcnn_tx.models.base import seeded
from keras_rcnn_tx.models.translation.search import Decoding
from keras_rcnn_tx.models.translation.translator import Translator, Vocabulary
from keras_rcnn_tx.ops.indexing import gather
from keras_rcnn_tx.serialization import Layer, register


@register
class TwoWayLSTM(Layer):
    """Reads [B, S, D] both ways, as far as `is_text` [B, S] reaches.

    Returns what both directions know at each token [B, S, 2·units], and at their ends [B, 2·units].
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.onward = keras.layers.LSTM(units, return_sequences=True, name="onward")
        self.backward = keras.layers.LSTM(units, return_sequences=True, name="backward")

    def build(self, inputs_shape: Shape) -> None:
        self.onward.build(inputs_shape)
        self.backward.build(inputs_shape)

    def call(self, inputs: Tensor, is_text: Tensor) -> tuple[Tensor, Tensor]:
        # Each sentence is turned around in place, so both LSTMs meet its padding last.
        last = ops.sum(ops.cast(is_text, "int32"), axis=1, keepdims=True) - 1
        turned = last - ops.arange(ops.shape(inputs)[1], dtype="int32")
        onward, backward = self.onward(inputs), self.backward(gather(inputs, turned))
        ends = gather(ops.concatenate([onward, backward], axis=-1), last)[:, 0]
        return ops.concatenate([onward, gather(backward, turned)], axis=-1), ends

    def compute_output_shape(self, inputs_shape: Shape) -> tuple[Shape, Shape]:
        return (*inputs_shape[:2], 2 * self.units), (inputs_shape[0], 2 * self.units)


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

            inputs = vocabulary.inputs()
            is_text = ops.not_equal(inputs["source"], vocabulary.special_ids[0])
            memory, summary = encoder(drop(source_table(inputs["source"])), is_text)
            x = decoder(drop(target_table(inputs["target"])), initial_state=[summary, summary])
            logits = target_table(drop(_read(x, memory, is_text, attention, combine)), reverse=True)
        super().__init__(inputs, logits, vocabulary, **{"name": "lstm_translator", **kwargs})

        self.width = width
        self.dropout = dropout
        self.use_attention = use_attention
        self.seed = seed
        self.source_embedding, self.embedding = source_table, target_table
        self.encoder, self.decoder, self.attention, self.combine = (
            encoder,
            decoder,
            attention,
            combine,
        )

    def start_decoding(self, source: Tensor, beams: int, length: int) -> Decoding:
        is_text = ops.not_equal(source, self.pad_id)
        memory, summary = self.encoder(self.source_embedding(source), is_text)
        units = self.decoder.units
        cache = self.attention.keys_and_values(memory) if self.attention else ()

        def step(tokens: Tensor, position: Tensor, state: Any) -> tuple[Tensor, Any]:
            *cells, is_text, cache = state
            rows = [ops.reshape(part, (-1, units)) for part in cells]
            _, rows = self.decoder.cell(self.embedding(ops.reshape(tokens, (-1,))), rows)
            cells = [ops.reshape(part, (-1, beams, units)) for part in rows]
            x = _read(cells[0], cells[0], is_text, self.attention, self.combine, cache or None)
            return self.embedding(x, reverse=True), (*cells, is_text, cache)

        def reorder(state: Any, parents: Tensor) -> Any:
            return gather(state[0], parents), gather(state[1], parents), *state[2:]

        first = ops.repeat(summary[:, None], beams, axis=1)
        return Decoding((first, first, is_text, cache), step, reorder)


def _read(
    x: Tensor, memory: Tensor, is_text: Tensor, attention: Any, combine: Any, cache: Any = None
) -> Tensor:
    if attention:
        context = attention(x, memory, value_mask=is_text, cache=cache)
        x = ops.concatenate([x, context[0] if cache else context], axis=-1)
    return ops.tanh(combine(x))
