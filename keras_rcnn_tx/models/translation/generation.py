"""Running search on token ids, in length-sorted batches of few shapes.

Shapes: N sentences, batches of B × S source tokens, outputs of up to L tokens.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_rcnn_tx import backend
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.models.parts import has_users_code
from keras_rcnn_tx.models.translation import search
from keras_rcnn_tx.runtime.errors import InputError

type Translator = Any  # Its module imports this one.

#: Source tokens times beams in one batch, on a CPU and on a GPU.
CPU_TOKENS, GPU_TOKENS = 4096, 32768
#: Weights times sentences times beams.
WORTH_FINE_SHAPES = 8e9
#: An output may be this much longer than `length_ratio` allows.
SPARE_TOKENS = 10


@dataclass(frozen=True)
class SearchOptions:
    """How to search. A `temperature` above 0 samples, from the `top_k` tokens or from all.

    `max_length` and `length_penalty` default to the model's; its limit grows with the source.
    `one_shape` pads every batch like the widest, which compiles once and then runs slower.
    """

    beam_size: int = 1
    n_best: int = 1
    length_penalty: float | None = None
    max_length: int | None = None
    temperature: float = 0.0
    top_k: int | None = None
    seed: int | None = None
    batch_size: int | None = None
    one_shape: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.n_best <= self.beam_size:
            raise InputError(
                f"beam_size and n_best must be 1 or more, and n_best at most beam_size, but they "
                f"are {self.beam_size} and {self.n_best}."
            )
        if self.temperature < 0 or (self.temperature and self.beam_size > 1):
            raise InputError("Sampling needs a temperature above 0, and beam_size=1.")
        if self.top_k is not None and (self.top_k < 1 or not self.temperature):
            raise InputError("top_k must be 1 or more, and needs a temperature to sample at.")
        if any(value is not None and value < 1 for value in (self.max_length, self.batch_size)):
            raise InputError("max_length and batch_size must be 1 or more.")


class NotFinite(InputError):
    """A model's scores overflowed, so search could choose nothing."""


class _Program(NamedTuple):
    """All that is compiled into a search. It takes few values, since a program is never freed."""

    beam_size: int
    n_best: int
    length: int
    stop_early: bool
    samples: bool = False
    most_k: int | None = None
    fewer_rows: tuple[int, ...] = ()
    replay: bool = False


def search_all(
    model: Translator,
    sources: Sequence[Sequence[int]],
    options: SearchOptions,
    numbers: Iterator[int] | None = None,
) -> list[list[tuple[list[int], float]]]:
    """Return for each source its best outputs, as ids without padding and a score.

    Each source takes the next of `numbers`, which with the seed decides its random draws.
    """
    limit = functools.partial(_output_limit, model, options)
    entropy = np.random.SeedSequence(options.seed).entropy
    places = list(itertools.islice(numbers or itertools.count(), len(sources)))
    settings = {k: np.array(v, "float32") for k, v in _settings(model, options).items()}
    results: list[list[tuple[list[int], float]]] = [[] for _ in sources]
    # Finer shapes waste less arithmetic, but each costs seconds to compile.
    work = model.count_params() * len(sources) * options.beam_size
    fine = not backend.gpu() and (work > WORTH_FINE_SHAPES or not backend.COMPILES)
    replay = not backend.COMPILES and not has_users_code(model)
    for indices, shape in _plan([len(ids) for ids in sources], options, fine):
        length = _rounded_up(options.max_length) if options.max_length else limit(shape[1])
        batch = np.full(shape, model.pad_id, "int32")
        limits, draws = np.zeros(shape[0], "int32"), np.zeros((shape[0], length), "float32")
        for row, index in enumerate(indices):
            batch[row, : len(sources[index])] = sources[index]
            limits[row] = limit(len(sources[index]))
            if options.temperature:
                seed = np.random.SeedSequence(entropy, spawn_key=[places[index]])
                draws[row] = np.random.default_rng(seed).random(length)
        shares = (3,) if backend.COMPILES else (1.5, 2.5, 5, 12)
        program = _Program(
            options.beam_size,
            options.n_best,
            length,
            model.stop_early,
            samples=options.temperature > 0,
            most_k=options.top_k and _rounded_up(options.top_k),
            fewer_rows=tuple(int(shape[0] / n) for n in shares if fine and shape[0] > 2 * n),
            replay=replay,
        )
        run = model.compiled_function(program, functools.partial(_search, model, program), xla=True)
        outputs = run(batch, limits, settings, draws)
        for index, tokens, scores in zip(indices, *outputs, strict=False):
            found = zip(tokens, scores.tolist(), strict=True)
            results[index] = [
                (ids[ids != model.pad_id].tolist(), score)
                for ids, score in found
                if score > search.IMPOSSIBLE / 2
            ]
            if not results[index]:
                raise NotFinite(
                    f"The model's scores are not finite in {model.dtype_policy.name}. Unless its "
                    "weights are spoilt, use --precision float32 (set_precision('float32'))."
                )
    return results


def search_in_graph(model: Translator, options: SearchOptions, source: Tensor) -> dict[str, Any]:
    """Return the best "ids" [B, L] and "scores" [B] for a padded `source` of any shape."""
    lengths = ops.sum(ops.cast(ops.not_equal(source, model.pad_id), "int32"), axis=1)
    limits = ops.where(lengths > 0, _output_limit(model, options, lengths), 0)
    program = _Program(options.beam_size, 1, ops.maximum(ops.max(limits), 1), model.stop_early)
    ids, scores = _search(model, program, source, limits, _settings(model, options), None)
    return {"ids": ids[:, 0], "scores": scores[:, 0]}


def _settings(model: Translator, options: SearchOptions) -> dict[str, float]:
    """Return the numbers that a program takes as inputs."""
    penalty = model.length_penalty if options.length_penalty is None else options.length_penalty
    return {
        "length_penalty": float(penalty),
        "length_offset": float(model.length_offset),
        "temperature": options.temperature,
        "top_k": options.top_k or 0,
    }


def _rounded_up(count: int) -> int:
    """Return the next power of two from 16, where each value would cost a compilation."""
    return max(16, 2 ** math.ceil(math.log2(count))) if backend.COMPILES else count


def _output_limit(model: Translator, options: SearchOptions, source_length: Tensor) -> Tensor:
    """In whole numbers, so that the host and a graph in float32 round alike."""
    thousandths = round(1000 * model.length_ratio) * source_length
    return options.max_length or (thousandths + 999) // 1000 + SPARE_TOKENS


def _search(
    model: Translator,
    program: _Program,
    source: Tensor,
    limits: Tensor,
    settings: dict[str, Tensor],
    draws: Tensor,
) -> tuple[Tensor, Tensor]:
    rules = search.Rules(
        model.start_id,
        model.end_id,
        model.pad_id,
        program.length,
        limits,
        settings["length_penalty"],
        settings["length_offset"],
        program.stop_early,
        program.fewer_rows,
        replay=program.replay,
    )
    decoding = model.start_decoding(source, program.beam_size, program.length)
    if program.beam_size > 1:
        return search.beam_search(decoding, rules, program.beam_size, program.n_best)
    if not program.samples:
        return search.follow_one_path(decoding, rules, search.greedy)
    top_k = ops.cast(settings["top_k"], "int32")
    choose = search.sampler(draws, settings["temperature"], top_k, program.most_k)
    return search.follow_one_path(decoding, rules, choose)


def _plan(
    lengths: list[int], options: SearchOptions, fine: bool
) -> Iterator[tuple[list[int], tuple[int, int]]]:
    """Yield the sentences of each batch, longest first, and the shape to pad them to."""
    waiting = sorted((i for i, n in enumerate(lengths) if n), key=lambda i: -lengths[i])
    tokens = GPU_TOKENS if backend.gpu() else CPU_TOKENS
    few = 1 if len(waiting) == 1 else 8 if len(waiting) <= 16 else 512
    if fine and backend.COMPILES and few > 8:
        # Small batches hold sentences of like length, and even ones few blanks.
        few = 8 * math.ceil(len(waiting) / math.ceil(len(waiting) / 64) / 8)
    while waiting:
        width = max(lengths) if options.one_shape and backend.COMPILES else lengths[waiting[0]]
        if backend.COMPILES:
            double = _rounded_up(width)
            width = double * 3 // 4 if fine and 12 < width <= double * 3 // 4 else double
        rows = options.batch_size or min(
            max(tokens // (max(width, 32) * options.beam_size), 1), few
        )
        indices, waiting = waiting[:rows], waiting[rows:]
        yield indices, (rows if backend.COMPILES else len(indices), width)
