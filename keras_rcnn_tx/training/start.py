"""The model that a run starts from, as the first candidate for the best."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from keras_rcnn_tx.console import say
from keras_rcnn_tx.evaluation import ScoreCallback
from keras_rcnn_tx.models.base import TaskModel
from keras_rcnn_tx.models.translation.generation import NotFinite
from keras_rcnn_tx.training.budget import now

#: An object, the name of its attribute, and a value for that.
type Setting = tuple[Any, str, Any]


def scores_of(model: TaskModel, score: ScoreCallback) -> dict[str, float]:
    """Return the scores of `model`. Weights so spoilt that it cannot answer get the worst."""
    score.set_model(model)
    try:
        return score.scores()
    except NotFinite:
        return {score.monitor: -math.inf}


class Start:
    """The weights of `model` now, with their score under the `settings` that it came with."""

    def __init__(self, model: TaskModel, score: ScoreCallback, settings: Sequence[Setting]) -> None:
        self.model = model
        self.score = score
        self.settings = settings
        self.weights, self.trained_on = model.get_weights(), model.trained_on
        began = now()
        with _having(settings):
            self.value = scores_of(model, score)[score.monitor]
        self.seconds = now() - began
        say(f"The starting model has {score.monitor} {self.value:.3f}.")

    def return_unless_beaten(self, value: float | None) -> None:
        """Put the model back as it was, if its score is now worse. `value` is that score, if known."""
        monitor = self.score.monitor
        value = scores_of(self.model, self.score)[monitor] if value is None else value
        if value >= self.value:
            return
        say(
            f"Training gave {monitor} {value:.3f}, below the starting model's {self.value:.3f}, so "
            "the starting model is kept. A lower learning rate or more time may do better."
        )
        self.model.set_weights(self.weights)
        self.model.trained_on = self.trained_on
        for setting in self.settings:
            setattr(*setting)


@contextlib.contextmanager
def _having(settings: Sequence[Setting]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner, name, value in settings:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
