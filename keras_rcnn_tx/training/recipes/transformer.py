"""How the Transformer is trained: within a budget, or as in its paper."""

from dataclasses import dataclass
from typing import Any

import keras

from keras_rcnn_tx import backend, layers
from keras_rcnn_tx.data import Tokenizer, TranslationBatches
from keras_rcnn_tx.models import Transformer
from keras_rcnn_tx.training.budget import Budget, Schedule, warm_up_and_decay
from keras_rcnn_tx.training.muon import Muon
from keras_rcnn_tx.training.optimizers import InverseSquareRoot
from keras_rcnn_tx.training.recipes.translator import ADAM, TranslatorRecipe
from keras_rcnn_tx.training.recipes.word_vectors import related_rows

PAPER_WARM_UP_STEPS = 4000
#: The paper's tokens an update and pieces, and for each model its updates and its averaged
#: checkpoints, which were ten minutes apart.
PAPER_TOKENS, PAPER_PIECES = 25_000, 37_000
PAPER_RUNS = {"base": (100_000, 5, 1500), "big": (300_000, 20, 600)}


class TransformerRecipe(TranslatorRecipe):
    kind = Transformer
    sizes = (
        "width",
        "encoder_layers",
        "decoder_layers",
        "num_heads",
        "ff_width",
        "dropout",
        "embedding_dropout",
    )

    def new_model(self, tokenizer: Tokenizer) -> Transformer:
        if self.preset:
            return Transformer(tokenizer, preset=self.preset, seed=self.seed)
        size = self.plan.architecture
        # Like T5, it has no biases and does not centre, which makes a step faster.
        return Transformer(
            tokenizer,
            attention=layers.MultiHeadAttention(
                size["num_heads"], size["width"] // size["num_heads"], use_bias=False
            ),
            feed_forward=layers.FeedForward(size["ff_width"], use_bias=False),
            add_norm=layers.AddNorm(size["dropout"], pre_norm=True, rms=True),
            seed=self.seed,
            **size,
        )

    def initialize(self, model: Transformer, batches: TranslationBatches) -> None:
        # A corpus on disk is large, and its run so long that the first steps hardly count.
        if not (self.preset or batches.key):
            table = model.embedding.table.kernel
            table.assign(related_rows(table.numpy(), batches))

    def learning_rate(self, model: Transformer) -> float:
        if self.is_new:
            return 7e-3 * (128 / model.width) ** 0.75
        return (
            super().learning_rate(model) if model.pre_norm else 1e-4
        )  # Post-norm blocks bear less.

    def optimizer(self, model: Transformer, peak: float) -> tuple[Any, Schedule]:
        if not self.is_new:
            return super().optimizer(model, peak)
        # On a CPU, XLA would compute bfloat16 by way of float32.
        gains = model.compute_dtype == "bfloat16" and bool(backend.gpu() or not backend.COMPILES)
        optimizer = Muon(weight_decay=0.1, bfloat16=gains, **self.settings(peak))
        return optimizer, warm_up_and_decay(peak, 0.04)


@dataclass
class PaperTransformerRecipe(TransformerRecipe):
    """Follows the one of the `PAPER_RUNS` that `preset` names."""

    def __post_init__(self) -> None:
        updates, averaged, apart = PAPER_RUNS[self.preset or ""]
        self.average_at = [1 - number * apart / updates for number in range(averaged)]
        self.plan = self.plan._replace(vocab_size=PAPER_PIECES)
        if self.budget.is_default:
            self.accumulate = self.accumulate or max(round(PAPER_TOKENS / self.batch_tokens), 1)
            self.budget = Budget(steps=updates * self.accumulate, started=self.budget.started)

    def new_model(self, tokenizer: Tokenizer) -> Transformer:
        return Transformer(
            tokenizer, preset=self.preset or "", length_penalty=0.6, length_offset=5, seed=self.seed
        )

    def learning_rate(self, model: Transformer) -> float:
        return (model.width * PAPER_WARM_UP_STEPS) ** -0.5

    def optimizer(self, model: Transformer, peak: float) -> tuple[Any, Schedule]:
        rate, batches = InverseSquareRoot(peak, PAPER_WARM_UP_STEPS), self.accumulate or 1
        optimizer = keras.optimizers.Adam(**ADAM, **self.settings(peak))
        return optimizer, lambda step, _: float(rate((step - 1) // batches))
