"""From pairs of sentences to a trained, saved translator."""

import itertools
import math
import os
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx import devices, layers
from keras_rcnn_tx.console import say
from keras_rcnn_tx.data import ParallelText, Tokenizer, TranslationBatches
from keras_rcnn_tx.data.fingerprints import of_sentences
from keras_rcnn_tx.errors import InputError, listing
from keras_rcnn_tx.evaluation import TranslationScore
from keras_rcnn_tx.models import LSTMTranslator, Transformer, Translator
from keras_rcnn_tx.pretrained.new_pieces import with_pieces
from keras_rcnn_tx.training.budget import Budget, Schedule, warm_up_and_decay
from keras_rcnn_tx.training.memory import parts_that_fit
from keras_rcnn_tx.training.muon import Muon
from keras_rcnn_tx.training.optimizers import InverseSquareRoot
from keras_rcnn_tx.training.run import Run
from keras_rcnn_tx.training.saving import check_writable
from keras_rcnn_tx.training.translation_plan import Plan, bytes_a_token, plan_translator

FAMILIES = ("transformer", "lstm")
PAPER_WARM_UP_STEPS = 4000
#: The paper's tokens an update and pieces, and for each model its updates and its averaged
#: checkpoints, which were ten minutes apart.
PAPER_TOKENS, PAPER_PIECES = 25_000, 37_000
PAPER_RUNS = {"base": (100_000, 5, 1500), "big": (300_000, 20, 600)}


def train_translator(
    pairs: ParallelText,
    validation: ParallelText | None = None,
    out: str | os.PathLike[str] | None = None,
    budget: Budget | None = None,
    *,
    model: Translator | str = "transformer",
    preset: str | None = None,
    prefix: str | None = None,
    vocab_size: int | None = None,
    batch_tokens: int | None = None,
    accumulate: int | None = None,
    learning_rate: float | None = None,
    bleu_tokenizer: str | None = None,
    precision: str | None = None,
    seed: int = 0,
) -> Translator:
    """Train a new "transformer" or "lstm", or go on training `model`, and save it to `out`.

    Every setting that is left open is chosen from the corpus, the device and the time, and
    printed. Without `validation`, up to 500 sentences are held out. The presets "base" and "big"
    bring the paper's whole recipe. One update sums the gradients of `accumulate` batches.
    Use the model that is returned: it is a larger copy if `model` lacks characters of `pairs`.
    """
    budget, path = budget or Budget(), None if out is None else check_writable(out)
    if isinstance(model, str) and model not in FAMILIES:
        raise InputError(f"model is a translator or one of {listing(FAMILIES)}, not '{model}'.")
    if (preset and model != "transformer") or (vocab_size and not isinstance(model, str)):
        raise InputError(
            "A preset is for a new Transformer, and a vocabulary size for a new model."
        )
    pairs, held_out = ParallelText.of(pairs), validation is None
    if validation is None:
        pairs, validation = pairs.hold_out(min(len(pairs) // 20, 500), seed)
    if len(validation) and (seen := getattr(model, "trained_on", None)):
        # On those that trained it, the starting model could hardly be beaten.
        validation = ParallelText.of(validation)
        new = list(itertools.compress(validation, ~seen.holds(of_sentences(validation.sources))))
        validation = ParallelText.of(new) if new else validation
    plan = plan_translator(pairs, budget)
    is_new, batch_tokens = isinstance(model, str), batch_tokens or plan.batch_tokens
    average_at: list[float] = []
    if preset in PAPER_RUNS:
        updates, averaged, apart = PAPER_RUNS[preset]
        average_at = [1 - number * apart / updates for number in range(averaged)]
        vocab_size = vocab_size or PAPER_PIECES
        if budget.is_default:
            accumulate = accumulate or max(round(PAPER_TOKENS / batch_tokens), 1)
            budget = Budget(steps=updates * accumulate, started=budget.started)
    if isinstance(model, str):
        model = _new_model(
            model, Tokenizer.train(pairs, vocab_size or plan.vocab_size), plan, preset, seed
        )
    model.prefix = model.prefix if prefix is None else prefix
    model = model if is_new else with_pieces(model, pairs, seed)
    batches = model.batches(
        pairs, True, batch_tokens, seed=seed, buckets=plan.buckets, packed=model.can_pack
    )
    _fit_lengths(model, batches, is_new)

    learning_rate = learning_rate or _usual_rate(model, preset, is_new)
    optimizer, schedule = _optimizer(model, learning_rate, accumulate or 1, preset, is_new)
    model.set_precision(precision or devices.fastest_precision())
    model.compile(optimizer)

    # Each validation should take seconds, not the time that was meant for training.
    affordable = (1000 if devices.has_card() else 2e8 / model.count_params()) * (
        budget.minutes or 30
    )
    validation = (
        ParallelText.of(validation)[: max(round(affordable), 128)] if len(validation) else None
    )
    score = _score(validation, bleu_tokenizer) if validation else None
    settings = {
        "training": f"{len(batches.kept)} pairs",
        "first pair": "{!r:.40} -> {!r:.40}".format(*pairs[0]),
        "dropped": f"{pairs.dropped} with an empty side, {batches.dropped} too long",
        "validation": f"{len(validation)} pairs{', held out' * held_out}"
        if validation
        else "none: too few pairs",
        **_describe(model),
        "batches": ", ".join(f"{size}×{max(shape)}" for shape, size, _ in batches.buckets)
        + " (rows × tokens)"
        + f", {accumulate} an update" * ((accumulate or 1) > 1),
        "learning rate": f"{learning_rate:.2g}, {type(optimizer).__name__}",
        **({"BLEU tokenizer": score.tokenizer} if score else {}),
        "seed": seed,
    }
    with Run(model, budget, path, settings, batches.contents()) as run:
        if not is_new:
            run.score_start(score or _score(pairs[:32], bleu_tokenizer))
        parts = parts_that_fit(model, batch_tokens, bytes_a_token(model))
        run.fit(model, batches, schedule, score, average_at=average_at, parts=parts)
    return model


def _new_model(
    family: str, tokenizer: Tokenizer, plan: Plan, preset: str | None, seed: int
) -> Translator:
    size = plan.architecture
    if family == "lstm":  # Twice the width gives it about the Transformer's weights.
        return LSTMTranslator(
            tokenizer, width=2 * size["width"], dropout=size["embedding_dropout"], seed=seed
        )
    if preset in PAPER_RUNS:
        return Transformer(tokenizer, preset=preset, length_penalty=0.6, length_offset=5, seed=seed)
    if preset:
        return Transformer(tokenizer, preset=preset, seed=seed)
    # Like T5, it has no biases and does not centre, which makes a step faster.
    parts: dict[str, Any] = {
        "attention": layers.MultiHeadAttention(
            size["num_heads"], size["width"] // size["num_heads"], use_bias=False
        ),
        "feed_forward": layers.FeedForward(size["ff_width"], use_bias=False),
        "add_norm": layers.AddNorm(size["dropout"], pre_norm=True, rms=True),
    }
    return Transformer(tokenizer, seed=seed, **size, **parts)


def _usual_rate(model: Translator, preset: str | None, is_new: bool) -> float:
    if preset in PAPER_RUNS:
        return (model.width * PAPER_WARM_UP_STEPS) ** -0.5
    if not is_new:
        return 5e-4 if getattr(model, "pre_norm", True) else 1e-4  # Post-norm blocks bear less.
    if isinstance(model, LSTMTranslator):
        return 3e-3 * (256 / model.width) ** 0.75
    return 7e-3 * (128 / model.width) ** 0.75


def _optimizer(
    model: Translator, peak: float, accumulate: int, preset: str | None, is_new: bool
) -> tuple[Any, Schedule]:
    settings: dict[str, Any] = {"learning_rate": peak}
    settings["gradient_accumulation_steps"] = accumulate if accumulate > 1 else None
    adam = {"beta_2": 0.98, "epsilon": 1e-9, **settings}
    if preset in PAPER_RUNS:
        rate = InverseSquareRoot(peak, PAPER_WARM_UP_STEPS)
        return keras.optimizers.Adam(**adam), lambda n, _: float(rate((n - 1) // accumulate))
    if is_new and isinstance(model, Transformer):
        return Muon(weight_decay=0.1, **settings), warm_up_and_decay(peak, 0.04)
    return keras.optimizers.AdamW(weight_decay=0.05, **adam), warm_up_and_decay(peak, 0.08)


def _score(validation: ParallelText, tokenizer: str | None) -> TranslationScore:
    try:
        return TranslationScore(validation, tokenizer=tokenizer)
    except InputError as error:
        if tokenizer:
            raise
        # chrF picks the best weights, and needs no tokenizer, so the run need not be refused.
        say(f"note: {error} This run counts characters.")
        return TranslationScore(validation, tokenizer="char")


def _fit_lengths(model: Translator, batches: TranslationBatches, is_new: bool) -> None:
    """Allow outputs as long as the corpus's, and no inputs much longer than the model has met."""
    sources, targets = (side.lengths[batches.kept] for side in batches.sides)
    ratio = np.percentile((targets - 5) / sources, 99.9)
    model.length_ratio = max(math.ceil(4 * ratio) / 4, 1.5 if is_new else model.length_ratio)
    model.max_source_length = max(
        int(1.25 * sources.max()), 32 if is_new else model.max_source_length
    )


def _describe(model: Translator) -> dict[str, Any]:
    names = (
        "width",
        "encoder_layers",
        "decoder_layers",
        "num_heads",
        "ff_width",
        "dropout",
        "embedding_dropout",
    )
    return {
        "model": f"{type(model).__name__}, {model.count_params():,} weights",
        "size": ", ".join(
            f"{name} {getattr(model, name)}" for name in names if hasattr(model, name)
        ),
        "vocabulary": f"{model.target_size} pieces",
    }
