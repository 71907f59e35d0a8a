"""Greedy search, sampling and beam search, each one loop of fixed shapes, for any translator.

Shapes: B sentences, K beams, up to L tokens from a vocabulary of V.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_rcnn_tx.backend import Tensor, take_rows, top_k_of_many, while_loop
from keras_rcnn_tx.ops.indexing import gather
from keras_rcnn_tx.runtime.text.scores import length_divisor

IMPOSSIBLE = -1e9


class Decoding(NamedTuple):
    """All that search needs of a model, for one batch of source sentences."""

    #: Tensors [B, ...], with all that `step` needs of each sentence
    state: Any
    #: (last tokens [B, K], their position, state) to (logits [B, K, V], state)
    step: Callable[[Tensor, Tensor, Any], tuple[Tensor, Any]]
    #: (state, the beam [B, K] that each beam continues) to state
    reorder: Callable[[Any, Tensor], Any]


class Rules(NamedTuple):
    """The special ids, and how long an output may be and how length is weighed."""

    start_id: int
    end_id: int
    pad_id: int
    length: int  # L
    limits: Tensor  # [B]: the most tokens for each sentence, its end included
    length_penalty: Tensor = 0.0
    length_offset: Tensor = 5.0
    stop_early: bool = False
    #: Smaller and smaller batches, to which search moves once the open sentences fit.
    fewer_rows: tuple[int, ...] = ()
    #: Whether every step is known to make the same calls; see `backend.while_loop`.
    replay: bool = False

    def penalty(self, length: Tensor) -> Tensor:
        return length_divisor(ops.cast(length, "float32"), self.length_penalty, self.length_offset)

    def log_probabilities(self, logits: Tensor) -> Tensor:
        ids = ops.arange(logits.shape[-1], dtype="int32")
        is_text = ops.not_equal(ids, self.pad_id) & ops.not_equal(ids, self.start_id)
        allowed = is_text | ops.equal(ids, self.end_id)
        return ops.where(allowed, ops.log_softmax(ops.cast(logits, "float32")), IMPOSSIBLE)

    def written(self, tokens: Tensor, position: Tensor, token: Tensor) -> Tensor:
        """Return `tokens` [B, K, L] with `token` [B, K] at `position`."""
        here = ops.equal(ops.arange(self.length, dtype="int32"), position)
        return ops.where(here, token[..., None], tokens)


def _until_closed(advance: Callable[..., Any], now: Any, state: Any, rules: Rules) -> Any:
    """Advance `now` and `state` until no sentence is open, leaving closed ones behind as it goes."""
    sizes = rules.fewer_rows
    size = sizes[0] if sizes else 0
    now, state = while_loop(
        lambda now, _: ops.sum(ops.cast(now.open, "int32")) > size,
        advance,
        (now, state),
        rules.replay,
    )
    if not sizes:
        return now
    _, rows = ops.top_k(ops.cast(now.open[:, 0], "float32"), size)
    few, state = keras.tree.map_structure(
        lambda x: take_rows(x, rows) if len(x.shape) else x, (now, state)
    )
    rest = _until_closed(advance, few, state, rules._replace(fewer_rows=sizes[1:]))
    fields = zip(now, rest, strict=True)
    return type(now)(
        *(ops.scatter_update(a, rows[:, None], b) if len(a.shape) else b for a, b in fields)
    )


class _Path(NamedTuple):
    position: Tensor
    rows: Tensor  # [B]: each sentence's place in the first batch
    last: Tensor  # [B, 1]
    tokens: Tensor  # [B, 1, L]
    log_probability: Tensor  # [B, 1]
    length: Tensor  # [B, 1]
    open: Tensor  # [B, 1]


def follow_one_path(
    decoding: Decoding, rules: Rules, choose: Callable[[Tensor, Any], Tensor]
) -> tuple[Tensor, Tensor]:
    """Return tokens [B, 1, L] and scores [B, 1]. `choose(log-probabilities, path)` picks each."""

    def advance(path: _Path, state: Any) -> tuple[_Path, Any]:
        logits, state = decoding.step(path.last, path.position, state)
        log_probabilities = rules.log_probabilities(logits)
        token = ops.cast(choose(log_probabilities, path), "int32")
        gain = gather(log_probabilities[:, 0], token)
        position, limits = path.position + 1, take_rows(rules.limits, path.rows)[:, None]
        return _Path(
            position,
            path.rows,
            token,
            rules.written(path.tokens, path.position, ops.where(path.open, token, rules.pad_id)),
            path.log_probability + ops.where(path.open, gain, 0.0),
            ops.where(path.open, position, path.length),
            path.open & ops.not_equal(token, rules.end_id) & (position < limits),
        ), state

    zeros = ops.zeros_like(rules.limits)[:, None]
    blank = zeros[..., None] + ops.full((rules.length,), rules.pad_id, "int32")
    first = _Path(
        *_start(rules),
        zeros + rules.start_id,
        blank,
        ops.cast(zeros, "float32"),
        zeros,
        rules.limits[:, None] > 0,
    )
    path = _until_closed(advance, first, decoding.state, rules)
    return path.tokens, path.log_probability / rules.penalty(ops.maximum(path.length, 1))


def greedy(log_probabilities: Tensor, path: _Path) -> Tensor:
    return ops.argmax(log_probabilities, axis=-1)


def sampler(
    draws: Tensor, temperature: Tensor, top_k: Tensor, most_k: int | None
) -> Callable[..., Tensor]:
    """Return a `choose` that samples, from one uniform draw [B, L] for each token.

    `top_k` may change without a new program, up to `most_k`. Without that, it is not used.
    """

    def choose(log_probabilities: Tensor, path: _Path) -> Tensor:
        if most_k:
            best, _ = top_k_of_many(log_probabilities, min(most_k, log_probabilities.shape[-1]))
            least = ops.take(best, ops.minimum(top_k, best.shape[-1]) - 1, axis=-1)
            log_probabilities = ops.where(
                log_probabilities >= least[..., None], log_probabilities, IMPOSSIBLE
            )
        probabilities = ops.softmax(log_probabilities / temperature)
        below = ops.cumsum(probabilities, axis=-1)
        draw = take_rows(ops.take(draws, path.position, axis=1), path.rows)[:, None, None]
        draw = draw * below[..., -1:]
        return ops.argmax(ops.cast((below >= draw) & (probabilities > 0), "int32"), axis=-1)

    return choose


class _Beams(NamedTuple):
    position: Tensor
    rows: Tensor  # [B]
    last: Tensor  # [B, K]
    live: Tensor  # [B, K, L]
    live_log_probabilities: Tensor  # [B, K], best first
    finished: Tensor  # [B, n, L]
    finished_scores: Tensor  # [B, n], best first
    open: Tensor  # [B, 1]


def beam_search(decoding: Decoding, rules: Rules, beams: int, n_best: int) -> tuple[Tensor, Tensor]:
    """Return the best tokens [B, n_best, L] and their scores; a missing one scores `IMPOSSIBLE`."""
    places = beams if rules.stop_early else n_best

    def can_improve(length: Tensor, limits: Tensor, live: Tensor, finished: Tensor) -> Tensor:
        # A log-probability only falls, so no live beam can beat its own under the kindest penalty.
        kindest = ops.maximum(rules.penalty(limits), rules.penalty(length + 1))
        # transformers assumes that more tokens never help, which also keeps repetition from winning.
        bound = live[:, :1] / (rules.penalty(length) if rules.stop_early else kindest)
        return (length < limits) & (bound > finished[:, -1:])

    def advance(now: _Beams, state: Any) -> tuple[_Beams, Any]:
        logits, state = decoding.step(now.last, now.position, state)
        size, length = logits.shape[-1], now.position + 1
        limits = take_rows(rules.limits, now.rows)[:, None]
        totals = now.live_log_probabilities[..., None] + rules.log_probabilities(logits)
        # At most K of the best 2K continuations end the sentence, so K are left to go on.
        totals, flat = top_k_of_many(ops.reshape(totals, (-1, beams * size)), 2 * beams)
        parents, token = flat // size, flat % size
        candidates = rules.written(gather(now.live, parents), now.position, token)
        ends = ops.equal(token, rules.end_id) | ops.equal(length, limits)

        in_beam = (ops.arange(2 * beams) < beams) & (totals > IMPOSSIBLE / 2) & now.open
        scores = ops.where(ends & in_beam, totals / rules.penalty(length), IMPOSSIBLE)
        scores, best = ops.top_k(ops.concatenate([now.finished_scores, scores], axis=1), places)
        finished = gather(ops.concatenate([now.finished, candidates], axis=1), best)

        totals, best = ops.top_k(ops.where(ends, IMPOSSIBLE, totals), beams)
        still_open = now.open & can_improve(length, limits, totals, scores)
        following = _Beams(
            length,
            now.rows,
            gather(token, best),
            gather(candidates, best),
            totals,
            finished,
            scores,
            still_open,
        )
        return following, decoding.reorder(state, gather(parents, best))

    def filled(value: Any, dtype: str, *shape: int) -> Tensor:
        return ops.full((ops.shape(rules.limits)[0], *shape), value, dtype)

    first = _Beams(
        *_start(rules),
        filled(rules.start_id, "int32", beams),
        filled(rules.pad_id, "int32", beams, rules.length),
        # All beams start alike, so only one may be continued.
        ops.where(ops.arange(beams) > 0, IMPOSSIBLE, filled(0, "float32", beams)),
        filled(rules.pad_id, "int32", places, rules.length),
        filled(IMPOSSIBLE, "float32", places),
        rules.limits[:, None] > 0,
    )
    last = _until_closed(advance, first, decoding.state, rules)
    return last.finished[:, :n_best], last.finished_scores[:, :n_best]


def _start(rules: Rules) -> tuple[Tensor, Tensor]:
    return ops.convert_to_tensor(0, "int32"), ops.arange(ops.shape(rules.limits)[0], dtype="int32")
