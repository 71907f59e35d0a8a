"""A translator's size, vocabulary and dropout, chosen from its corpus, its device and its time."""

from typing import Any, NamedTuple

import numpy as np

from keras_rcnn_tx import backend, devices
from keras_rcnn_tx.data import ParallelText
from keras_rcnn_tx.runtime.text.tokenizer import suggested_size
from keras_rcnn_tx.training.budget import Budget

#: Width, encoder layers and decoder layers, smallest first.
SIZES = (
    (128, 2, 1),
    (128, 2, 2),
    (128, 3, 3),
    (160, 3, 3),
    (192, 3, 3),
    (256, 3, 3),
    (384, 4, 4),
    (512, 6, 6),
)
#: A size is worth its time if it sees this many target tokens for each weight outside the embedding.
TOKENS_A_WEIGHT = 2.5
#: A corpus supports about this many such weights for each of its target tokens.
WEIGHTS_A_TOKEN = 16
BYTES_A_TOKEN = 4.4
SECONDS_TO_START = 30
#: A short run takes batches of as few as so many tokens, if it would not get so many steps otherwise.
LEAST_BATCH_TOKENS, WANTED_STEPS = 800, 3000


class Plan(NamedTuple):
    architecture: dict[str, Any]
    vocab_size: int | None
    batch_tokens: int
    buckets: int | None


def plan_translator(pairs: ParallelText, budget: Budget) -> Plan:
    """Return the largest Transformer that the time can train and the corpus can fill."""
    sample = pairs.sample(50_000).targets
    corpus = (sum(len(line.encode()) for line in sample) / len(sample) / BYTES_A_TOKEN + 1) * len(
        pairs
    )
    batch_tokens = int(
        np.clip(corpus / 40, 256, 8192 * devices.planned_count() if devices.has_card() else 1500)
    )
    for candidate in reversed(SIZES):
        width, encoder_layers, decoder_layers = candidate
        weights = (12 * encoder_layers + 16 * decoder_layers) * width**2
        seen = _tokens_seen(budget, weights + 4000 * width, corpus, batch_tokens)
        if weights <= min(seen / TOKENS_A_WEIGHT, WEIGHTS_A_TOKEN * corpus):
            break
    if budget.minutes:
        batch_tokens = min(batch_tokens, max(int(seen / WANTED_STEPS), LEAST_BATCH_TOKENS))
    # Dropout pays only once the model meets each sentence many times.
    dropout = float(np.array([0.0, 0.1, 0.2, 0.3])[np.searchsorted([12, 30, 60], seen / corpus)])
    architecture = {
        "width": width,
        "num_heads": max(width // 64, 4),
        "ff_width": 4 * width,
        "encoder_layers": encoder_layers,
        "decoder_layers": decoder_layers,
        "dropout": dropout,
        "embedding_dropout": max(dropout, 0.1 if seen > 6 * corpus else 0.0),
    }
    # A short run on a large corpus reads only part of it, and can learn only that part's pieces.
    vocab_size = (
        max(suggested_size(2 * BYTES_A_TOKEN * seen), 8000)
        if seen < corpus and corpus > 2e6
        else None
    )
    # Each bucket costs about ten seconds to compile.
    short = backend.COMPILES and budget.minutes and budget.minutes < 8
    buckets = 2 + int((budget.minutes or 0) // 3) if short else None
    return Plan(architecture, vocab_size, batch_tokens, buckets)


def bytes_a_token(model: Any) -> float:
    """Return about how much memory a training step needs for each token of a batch."""
    layers = getattr(model, "encoder_layers", 1) + 1.5 * getattr(model, "decoder_layers", 1)
    # The loss holds three copies of the logits, and a block some thirty vectors.
    return 4 * (3 * model.target_size + 30 * layers * model.width)


def _tokens_seen(budget: Budget, weights: int, corpus: float, batch_tokens: int) -> float:
    if not budget.minutes:
        return budget.epochs * corpus if budget.epochs else 0.8 * batch_tokens * (budget.steps or 1)
    seconds = max(60 * budget.minutes - SECONDS_TO_START, 10)
    return seconds * devices.rough_flops() / (6 * weights)
