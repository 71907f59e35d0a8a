"""From pairs of sentences to a trained, saved translator."""

import itertools
import math
import os
from collections.abc import Sequence

import keras
import numpy as np

from keras_rcnn_tx import devices
from keras_rcnn_tx.console import say
from keras_rcnn_tx.data import ParallelText, Tokenizer, TranslationBatches
from keras_rcnn_tx.data.text.store import StoredText
from keras_rcnn_tx.evaluation import TranslationScore
from keras_rcnn_tx.models import Translator
from keras_rcnn_tx.pretrained.new_pieces import with_pieces
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.fingerprints import of_sentences
from keras_rcnn_tx.training import recipes
from keras_rcnn_tx.training.budget import Budget
from keras_rcnn_tx.training.checkpoints import planned_as_before
from keras_rcnn_tx.training.memory import parts_that_fit
from keras_rcnn_tx.training.recipes.translator_size import bytes_a_token, plan_translator
from keras_rcnn_tx.training.run import Run
from keras_rcnn_tx.training.saving import check_writable


@planned_as_before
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
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> Translator:
    """Train a new "transformer" or "lstm", or go on training `model`, and save it to `out`.

    Every setting that is left open is chosen from the corpus, the device and the time, and
    printed. Without `validation`, up to 500 sentences are held out. The presets "base" and "big"
    bring the paper's whole recipe. One update sums the gradients of `accumulate` batches.
    Use the model that is returned: it is a larger copy if `model` lacks characters of `pairs`.
    Keras `callbacks`, such as TensorBoard, see an epoch for each pass over the data.
    """
    budget, path = budget or Budget(), None if out is None else check_writable(out)
    kind_of_recipe = recipes.for_translator(model, preset)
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
    recipe = kind_of_recipe(budget, plan, is_new, preset, batch_tokens, accumulate, seed)
    if isinstance(model, str):
        size = vocab_size or recipe.plan.vocab_size
        model = recipe.new_model(
            pairs.tokenizer(size) if isinstance(pairs, StoredText) else Tokenizer.train(pairs, size)
        )
    model.prefix = model.prefix if prefix is None else prefix
    model = model if is_new else with_pieces(model, pairs, seed)
    batches = model.batches(
        pairs, True, batch_tokens, seed=seed, buckets=plan.buckets, packed=model.can_pack
    )
    _fit_lengths(model, batches, is_new)
    if is_new:
        recipe.initialize(model, batches)

    learning_rate = learning_rate or recipe.learning_rate(model)
    model.set_precision(precision or devices.fastest_precision())
    optimizer, schedule = recipe.optimizer(model, learning_rate)
    model.compile(optimizer)

    # Each validation should take seconds, not the time that was meant for training.
    affordable = (1000 if devices.has_card() else 2e8 / model.count_params()) * (
        recipe.budget.minutes or 30
    )
    validation = (
        ParallelText.of(validation)[: max(round(affordable), 128)] if len(validation) else None
    )
    score = _score(validation, bleu_tokenizer) if validation else None
    update = f", {recipe.accumulate} an update" if (recipe.accumulate or 1) > 1 else ""
    origin = ", held out" if held_out else ""
    settings = {
        "training": f"{len(batches.kept)} pairs",
        "first pair": "{!r:.40} -> {!r:.40}".format(*pairs[0]),
        "dropped": f"{pairs.dropped} with an empty side, {batches.dropped} too long",
        "validation": f"{len(validation)} pairs{origin}" if validation else "none: too few pairs",
        **recipe.describe(model),
        "batches": ", ".join(f"{size}×{max(shape)}" for shape, size, _ in batches.buckets)
        + f" (rows × tokens){update}",
        "learning rate": f"{learning_rate:.2g}, {type(optimizer).__name__}",
        **({"BLEU tokenizer": score.tokenizer} if score else {}),
        "seed": seed,
    }
    with Run(model, recipe.budget, path, settings, batches.contents(), callbacks) as run:
        if not is_new:
            run.score_start(score or _score(pairs[:32], bleu_tokenizer))
        parts = parts_that_fit(model, batch_tokens, bytes_a_token(model))
        run.fit(model, batches, schedule, score, average_at=recipe.average_at, parts=parts)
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
    some = batches.kept[:: len(batches.kept) // 1_000_000 + 1]
    sources, targets = (side.lengths[some] for side in batches.sides)
    ratio = np.percentile((targets - 5) / sources, 99.9)
    model.length_ratio = max(math.ceil(4 * ratio) / 4, 1.5 if is_new else model.length_ratio)
    model.max_source_length = max(
        int(1.25 * sources.max()), 32 if is_new else model.max_source_length
    )
