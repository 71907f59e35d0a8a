"""What the recipes of all translators share. Each family's overrides what differs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import keras

from keras_rcnn_tx.data import Tokenizer, TranslationBatches
from keras_rcnn_tx.models import Translator
from keras_rcnn_tx.training.budget import Budget, Schedule, warm_up_and_decay
from keras_rcnn_tx.training.recipes.translator_size import Plan

ADAM: dict[str, Any] = {"beta_2": 0.98, "epsilon": 1e-9}


@dataclass
class TranslatorRecipe:
    """The user's choices for `train_translator`, and how those that are left open are made."""

    kind: ClassVar[Any] = Translator
    #: The attributes that describe a model's size.
    sizes: ClassVar[tuple[str, ...]] = ()

    budget: Budget
    plan: Plan
    is_new: bool
    preset: str | None
    batch_tokens: int
    accumulate: int | None
    seed: int
    #: The shares of the run whose weights are averaged, if any.
    average_at: Sequence[float] = ()

    def new_model(self, tokenizer: Tokenizer) -> Translator:
        raise NotImplementedError

    def initialize(self, model: Any, batches: TranslationBatches) -> None:
        """Give a new `model` any first weights that come from its corpus."""

    def learning_rate(self, model: Any) -> float:
        return 5e-4

    def optimizer(self, model: Any, peak: float) -> tuple[Any, Schedule]:
        optimizer = keras.optimizers.AdamW(weight_decay=0.05, **ADAM, **self.settings(peak))
        return optimizer, warm_up_and_decay(peak, 0.08)

    def settings(self, peak: float) -> dict[str, Any]:
        batches = self.accumulate if (self.accumulate or 1) > 1 else None
        return {"learning_rate": peak, "gradient_accumulation_steps": batches}

    def describe(self, model: Translator) -> dict[str, Any]:
        return {
            "model": f"{type(model).__name__}, {model.count_params():,} weights",
            "size": ", ".join(f"{name} {getattr(model, name)}" for name in self.sizes),
            "vocabulary": f"{model.target_size} pieces",
        }
