"""From pairs of sentences to a trained, saved translator."""

import math
import os
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx import backend, devices
from keras_rcnn_tx.console import say
from keras_rcnn_tx.data import ParallelText, Tokenizer, TranslationBatches
from keras_rcnn_tx.errors import InputError, listing
from keras_rcnn_tx.evaluation import TranslationScore
from keras_rcnn_tx.models import LSTMTranslator, Transformer, Translator
from keras_rcnn_tx.models.translation.transformer import PRESETS
from keras_rcnn_tx.training.budget import Budget, inverse_square_root, warm_up_and_decay
from keras_rcnn_tx.training.run import train
from keras_rcnn_tx.training.saving import check_writable
from keras_rcnn_tx.training.translation_plan import plan_translator

FAMILIES = ("transformer", "lstm")
PAPER_PRESETS = ("base", "big")
PAPER_WARM_UP_STEPS = 4000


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
    learning_rate: float | None = None,
    bleu_tokenizer: str | None = None,
    precision: str | None = None,
    seed: int = 0,
) -> Translator:
    """Train a new "transformer" or "lstm", or go on training `model`, and save it to `out`.

    Every setting that is left open is chosen from the corpus, the device and the time, and
    printed. Without `validation`, up to 500 sentences are held out.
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
    plan = plan_translator(pairs, budget)
    is_new = isinstance(model, str)
    if isinstance(model, str):
        tokenizer = Tokenizer.train(pairs, vocab_size or plan.vocab_size)
        if model == "lstm":
            width, dropout = 2 * plan.architecture["width"], plan.architecture["embedding_dropout"]
            model = LSTMTranslator(tokenizer, width=width, dropout=dropout, seed=seed)
        else:
            model = Transformer(
                tokenizer, seed=seed, **({"preset": preset} if preset else plan.architecture)
            )
        peak = plan.learning_rate if not preset else 3e-3 * (128 / model.width) ** 0.75
    else:
        # Post-norm blocks bear less, and T5's weights are far larger than others'.
        peak = 5e-4 if getattr(model, "pre_norm", True) else 1e-4
    model.prefix = model.prefix if prefix is None else prefix
    batches = model.batches(pairs, True, batch_tokens or plan.batch_tokens, seed=seed)
    _fit_lengths(model, batches, is_new)

    schedule = warm_up_and_decay(learning_rate := learning_rate or peak, warm_up=0.08)
    optimizer = keras.optimizers.AdamW(learning_rate, 0.05, beta_2=0.98, epsilon=1e-9)
    if preset in PAPER_PRESETS:
        if learning_rate == peak:
            learning_rate = (PRESETS[preset]["width"] * PAPER_WARM_UP_STEPS) ** -0.5
        schedule = inverse_square_root(learning_rate, PAPER_WARM_UP_STEPS)
        optimizer = keras.optimizers.Adam(learning_rate, beta_2=0.98, epsilon=1e-9)
    model.set_precision(precision or devices.fastest_precision())
    model.compile(optimizer)

    # Each validation should take seconds, not the time that was meant for training.
    affordable = (1000 if backend.gpu() else 2e8 / model.count_params()) * (budget.minutes or 30)
    validation = (
        ParallelText.of(validation)[: max(round(affordable), 128)] if len(validation) else None
    )
    score = _score(validation, bleu_tokenizer) if validation else None
    settings = {
        "training": f"{len(batches.kept)} pairs",
        "dropped": f"{pairs.dropped} with an empty side, {batches.dropped} too long",
        "validation": f"{len(validation)} pairs{', held out' * held_out}"
        if validation
        else "none: too few pairs",
        **_describe(model),
        "batches": ", ".join(f"{size}×{max(shape)}" for shape, size, _ in batches.buckets)
        + " (sentences × tokens)",
        "learning rate": f"{learning_rate:.2g}",
        **({"BLEU tokenizer": score.tokenizer} if score else {}),
        "seed": seed,
    }
    train(model, batches, budget, schedule, score, path, settings)
    return model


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
