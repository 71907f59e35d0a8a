"""What every translator shares: its loss, `batches`, `generate` and `translate`.

Shapes: B sentences, S source tokens, T target tokens, a vocabulary of V.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_rcnn_tx import backend
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.console import say
from keras_rcnn_tx.data import PackedBatches, ParallelText, Tokenizer, TranslationBatches
from keras_rcnn_tx.data.ragged import as_arrays
from keras_rcnn_tx.data.text.store import Side
from keras_rcnn_tx.layers import TokenEmbedding
from keras_rcnn_tx.models.base import TaskModel
from keras_rcnn_tx.models.translation.generation import SearchOptions, search_all
from keras_rcnn_tx.models.translation.search import Decoding
from keras_rcnn_tx.ops.cross_entropy import smoothed_cross_entropy
from keras_rcnn_tx.runtime.arrays import to_numpy
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.text.glossary import Glossary
from keras_rcnn_tx.runtime.translate import Translating, TranslationPipeline
from keras_rcnn_tx.serialization import clone


class Vocabulary(NamedTuple):
    """The sizes of a model's two vocabularies, and its special ids."""

    tokenizer: Tokenizer | None
    source_size: int
    target_size: int
    shared: bool
    special_ids: tuple[int, ...]  # padding, start, end

    @classmethod
    def of(cls, tokenizer: Any, vocab_size: Any, special_ids: Any) -> Vocabulary:
        if not isinstance(tokenizer, Tokenizer):
            tokenizer, vocab_size = None, vocab_size or tokenizer
        sizes = vocab_size or (tokenizer and tokenizer.vocab_size)
        if not sizes or np.asarray(sizes).dtype.kind != "i" or np.size(sizes) > 2:
            raise InputError("A translator needs a Tokenizer, or vocab_size: one number or two.")
        ids = tuple(special_ids or (tokenizer.special_ids if tokenizer else (0, 1, 2)))
        source_size, target_size = np.broadcast_to(sizes, 2).tolist()
        return cls(tokenizer, source_size, target_size, np.size(sizes) == 1, ids)

    def inputs(self) -> dict[str, Tensor]:
        return {
            name: keras.Input((None,), dtype="int32", name=name) for name in ("source", "target")
        }

    def embeddings(self, like: TokenEmbedding | int, tie_output: bool = True) -> list[Any]:
        """Return the source's, the target's and the output's embedding, shared where they can be."""
        like = TokenEmbedding(1, like) if isinstance(like, int) else like
        output = target = clone(like, "embedding", vocab_size=self.target_size)
        if not tie_output:
            target = clone(output, "target_embedding", use_bias=False)
        if self.shared:
            return [target, target, output]
        return [
            clone(like, "source_embedding", vocab_size=self.source_size, use_bias=False),
            target,
            output,
        ]


class Translator(Translating, TaskModel):
    """A model from "source" [B, S] and "target" [B, T] to logits [B, T, V] for each next token.

    The graph's "target" begins with `start_id`. `fit` takes `(source, target)` where both end with
    `end_id` and are padded with `pad_id`, and shifts the target itself.

    An output may have `length_ratio` tokens for each source token, and ten more. Search divides by
    ((`length_offset` + n) / (`length_offset` + 1)) ^ `length_penalty`, and goes on while a beam can
    still win; `stop_early` gives up sooner, by transformers' rule. A line is translated a
    sentence at a time, in pieces of up to `max_source_length` tokens, each after `prefix`.
    `losses` replaces "token_loss" or adds to it, with functions of logits and targets that return
    [B, T].
    """

    def __init__(
        self,
        inputs: dict[str, Tensor],
        logits: Tensor,
        vocabulary: Vocabulary,
        /,
        *,
        label_smoothing: float = 0.1,
        losses: Mapping[str, Callable[[Tensor, Tensor], Tensor]] | None = None,
        length_ratio: float = 2.0,
        length_penalty: float = 1.0,
        length_offset: float = 5.0,
        stop_early: bool = False,
        max_source_length: int = 128,
        prefix: str = "",
        **kwargs: Any,
    ) -> None:
        kwargs.pop("split_above", None)  # Files saved by 0.2.0 and earlier hold it.
        names = dict.fromkeys(["token_loss", *(losses or ())])
        super().__init__(inputs, logits, list(names), ["accuracy"], **kwargs)
        self.tokenizer = vocabulary.tokenizer
        self.source_size, self.target_size = vocabulary.source_size, vocabulary.target_size
        self.vocab_size = (
            self.source_size if vocabulary.shared else (self.source_size, self.target_size)
        )
        self.pad_id, self.start_id, self.end_id = self.special_ids = vocabulary.special_ids
        self.label_smoothing = label_smoothing
        self.loss_functions = dict(losses or {})
        self.length_ratio = length_ratio
        self.length_penalty = length_penalty
        self.length_offset = length_offset
        self.stop_early = stop_early
        self.max_source_length = max_source_length
        self.prefix = prefix

    def start_decoding(self, source: Tensor, beams: int, length: int) -> Decoding:
        """Encode `source` [B, S], and return how to decode up to `length` tokens on each beam."""
        raise NotImplementedError

    @property
    def can_pack(self) -> bool:
        """Whether it trains on rows that hold several sentences."""
        return False

    def packed_logits(self, source: Tensor, target: Tensor, training: bool | None) -> Tensor:
        """Return the logits [B, T, V] for each token of `target`, on `PackedBatches`."""
        raise NotImplementedError

    def _shifted(self, targets: Tensor) -> Tensor:
        return ops.pad(targets, [(0, 0), (1, 0)], constant_values=self.start_id)[:, :-1]

    def blank_targets(self, targets: np.ndarray) -> np.ndarray:
        return np.full_like(targets, self.pad_id)

    def measure(
        self, inputs: Tensor, targets: Tensor, sample_weight: Tensor | None, training: bool | None
    ) -> dict[str, Tensor]:
        targets = ops.cast(targets, "int32")
        if isinstance(inputs, Mapping):
            logits = self.packed_logits(ops.cast(inputs["packed"], "int32"), targets, training)
        else:
            logits = self.call({"source": inputs, "target": self._shifted(targets)}, training)
        loss, correct = smoothed_cross_entropy(logits, targets, self.label_smoothing)
        losses = {
            name: own(ops.cast(logits, "float32"), targets)
            for name, own in self.loss_functions.items()
        }

        weights = is_text = ops.cast(ops.not_equal(targets, self.pad_id), "float32")
        if sample_weight is not None:  # for each sentence, or for each token
            weights = is_text * ops.reshape(
                ops.cast(sample_weight, "float32"), (ops.shape(targets)[0], -1)
            )
        count = ops.sum(is_text)
        totals = {
            name: ops.sum(values * weights)
            for name, values in {"token_loss": loss, **losses}.items()
        }
        totals["accuracy"] = ops.sum(ops.cast(correct, "float32") * is_text)
        return {name: total / ops.maximum(count, 1.0) for name, total in totals.items()} | {
            "count": count
        }

    def get_metrics_result(self) -> dict[str, Any]:
        logs = super().get_metrics_result()
        if self.loss_functions.keys() <= {"token_loss"}:
            del logs["token_loss"]
        return logs

    def as_batch(self, inputs: Any, targets: Any) -> tuple[Any, Any]:
        def padded(ids: Any) -> Any:
            return ids if ids is None else as_arrays(ids, lambda key: self.pad_id)

        return padded(inputs), padded(targets)

    def check_batch(self, inputs: Any, targets: np.ndarray | None) -> None:
        if targets is None:
            if not isinstance(inputs, Mapping) or set(inputs) != {"source", "target"}:
                raise InputError(
                    'The graph takes {"source", "target"}. To translate ids, use generate().'
                )
            inputs, targets = inputs["source"], inputs["target"]
        elif isinstance(inputs, Mapping):
            inputs = inputs.get("packed") if self.can_pack else None
        for side, ids, size in (
            ("Source", inputs, self.source_size),
            ("Target", targets, self.target_size),
        ):
            if np.ndim(ids) != 2:
                raise InputError(
                    f"{side} ids must be an array [sentences, tokens], as in fit(source, target)."
                )
            _check_ids(ids, size, side)

    def batches(
        self,
        pairs: ParallelText | Iterable[tuple[str, str]],
        training: bool = False,
        batch_tokens: int = 1500,
        max_length: int = 256,
        seed: int | None = None,
        buckets: int | None = None,
        packed: bool = False,
    ) -> TranslationBatches:
        """Return `pairs` as batches of about `batch_tokens` tokens a side, for `fit`.

        With `training`, each epoch is shuffled afresh. Pairs with a side of more than `max_length`
        tokens are dropped, and counted in the result's `dropped`. There are up to `buckets` shapes.
        `packed` puts several sentences in each row, which trains a Transformer faster.
        """
        if packed and not self.can_pack:
            raise InputError("packed=True is for a Transformer made of this package's own parts.")
        pairs, tokenizer = ParallelText.of(pairs), self.checked_tokenizer
        sources = Side.of(pairs.sources, tokenizer, False, self._lines(None).prefixed, self.prefix)
        targets = Side.of(pairs.targets, tokenizer, True)
        if sources.has_unknown or targets.has_unknown:
            say(
                "note: the vocabulary lacks characters of these pairs, so the batches leave them "
                "out. To add them, first take model = pretrained.with_pieces(model, pairs)."
            )
        return (PackedBatches if packed else TranslationBatches)(
            sources,
            targets,
            self.pad_id,
            batch_tokens,
            max_length,
            buckets=buckets or (5 if backend.COMPILES else 16),
            training=training,
            seed=getattr(self, "seed", None) if seed is None else seed,
            rows=getattr(pairs.sources, "rows", None),
        )

    def generate(
        self, ids: Any, beam_size: int = 1, return_scores: bool = False, **options: Any
    ) -> Any:
        """Return the ids [B, T] that source `ids` translate to, ended by `end_id` and padded.

        With `n_best`, they are [B, n_best, T]. For the `options` see `SearchOptions`.
        """
        rows = [to_numpy(row) for row in ids]
        for row in rows:
            if row.ndim != 1:
                raise InputError(
                    "generate() takes a batch: ids [sentences, tokens], or a list of lists."
                )
            _check_ids(row, self.source_size, "Source")
        settings = SearchOptions(beam_size, **options)
        found = search_all(self, [row[row != self.pad_id].tolist() for row in rows], settings)
        longest = max((len(tokens) for outputs in found for tokens, _ in outputs), default=0)
        padded = np.full((len(found), settings.n_best, longest), self.pad_id, "int32")
        scores = np.full(padded.shape[:2], -np.inf, "float32")
        for row_index, outputs in enumerate(found):
            for rank, (tokens, score) in enumerate(outputs):
                padded[row_index, rank, : len(tokens)], scores[row_index, rank] = tokens, score
        if "n_best" not in options:
            padded, scores = padded[:, 0], scores[:, 0]
        return (padded, scores) if return_scores else padded

    def stream(
        self,
        lines: Iterable[str],
        beam_size: int | None = None,
        prefix: str | None = None,
        glossary: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Iterator[Any]:
        """Like `translate`, but reads `lines` and yields their translations as it goes."""
        if beam_size is None:
            beam_size = 1 if options.get("temperature") else max(4, options.get("n_best", 1))
        settings = SearchOptions(beam_size, **options)
        search = functools.partial(search_all, self, options=settings, numbers=itertools.count())
        pipeline = replace(self._lines(prefix), glossary=Glossary(glossary) if glossary else None)
        found = pipeline.translate(lines, search, say, settings.n_best)
        return found if "n_best" in options else (best[0].text for best in found)

    def encode_sources(self, texts: Iterable[str], prefix: str | None = None) -> list[list[int]]:
        """Return the ids of each text, after `prefix` or else the model's own."""
        return self._lines(prefix).encode(texts)

    def _lines(self, prefix: str | None) -> TranslationPipeline:
        prefix = self.prefix if prefix is None else prefix
        return TranslationPipeline(self.checked_tokenizer, prefix, self.max_source_length)

    @property
    def checked_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise InputError(
                "This model has no tokenizer, so it takes ids: use fit(source, target) and generate()."
            )
        return self.tokenizer


def _check_ids(ids: np.ndarray, size: int, side: str) -> None:
    ids = np.asarray(ids)
    if ids.dtype.kind not in "iuf":
        raise InputError(
            f"{side} ids must be numbers. For text, use model.batches() and translate()."
        )
    if (wrong := ~((ids >= 0) & (ids < size) & (ids % 1 == 0))).any():
        raise InputError(f"{side} ids run from 0 to {size - 1}, but these include {ids[wrong][0]}.")
