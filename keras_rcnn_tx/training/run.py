"""One training run through `fit`: on budget, validated, and ending with its best weights saved."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras

from keras_rcnn_tx import backend, devices
from keras_rcnn_tx.console import progress_bar, say, say_settings
from keras_rcnn_tx.data.batches import Batches, Steps
from keras_rcnn_tx.errors import InputError, listing
from keras_rcnn_tx.evaluation import ScoreCallback
from keras_rcnn_tx.models.base import TaskModel
from keras_rcnn_tx.training.budget import Budget, Schedule
from keras_rcnn_tx.training.saving import save_model

#: The shares of a run after which it validates. The best weights come late, as the rate falls.
MILESTONES = (0.3, 0.6, 0.8, 0.9)
#: Validation before the end may take this share of a run's time.
VALIDATION_SHARE = 0.06
LEAST_STEPS_APART = 40
SECONDS_TO_SAVE_AND_EXIT = 5.0
UNMEASURED_VALIDATION_SECONDS = 8.0
#: The logged loss is the mean over up to this many steps.
LOSS_WINDOW = 50


def train(
    model: TaskModel,
    batches: Batches,
    budget: Budget,
    schedule: Schedule,
    score: ScoreCallback | None = None,
    out: Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Train a compiled `model`, leave it in float32 with its best validated weights, and save it.

    Ctrl-C and SIGTERM end the run in the same way, and then raise `KeyboardInterrupt`.
    """
    device = {"backend": backend.NAME, "device": devices.describe()}
    say_settings(
        {**device, "precision": model.dtype_policy.name, **(settings or {}), "budget": budget}
    )
    if notice := devices.unused_gpu_notice():
        say(notice)
    optimizer = keras.optimizers.serialize(
        getattr(model.optimizer, "inner_optimizer", model.optimizer)
    )
    supervisor = _Supervisor(budget, len(batches), schedule, score)
    with _noting_signals() as supervisor.signals:
        with supervisor.bar:
            model.fit(Steps(batches), callbacks=[supervisor], shuffle=False, verbose=0)
        if not supervisor.diverged and not (supervisor.signals and supervisor.best_weights):
            supervisor.validate()
        if supervisor.best_weights:
            model.set_weights(supervisor.best_weights)
        model.set_precision("float32")
        # The optimizer's state belongs to the last weights, not the best, and triples the file.
        optimizer["config"]["learning_rate"] = schedule(supervisor.step, 0.9)
        model.compile(keras.optimizers.deserialize(optimizer))
        saved = out is not None and bool(supervisor.best_weights)
        if out is not None and saved:
            save_model(model, out)
            say(f"Saved {out}, with the weights of step {supervisor.best_step}.")
    if supervisor.diverged:
        raise InputError(
            f"The loss was not finite at step {supervisor.step}, on "
            f"{listing(Steps(batches).describe(supervisor.step - 1))}. Check these, or lower the "
            f"learning rate. {'The last good weights are saved.' if saved else 'Nothing was saved.'}"
        )
    if supervisor.signals:
        raise KeyboardInterrupt


class _Supervisor(keras.callbacks.Callback):
    """Sets the learning rate, validates at the milestones, and stops the run."""

    def __init__(
        self, budget: Budget, steps_an_epoch: int, schedule: Schedule, score: ScoreCallback | None
    ) -> None:
        super().__init__()
        self.budget = budget
        self.steps_an_epoch = steps_an_epoch
        self.schedule = schedule
        self.score = score
        self.bar = progress_bar()
        self.task = self.bar.add_task("compiling", total=1)
        self.signals: list[int] = []
        self.step, self.done, self.loss = 0, 0.0, math.nan
        self.best_step, self.best_score = 0, -math.inf
        self.best_weights: list[Any] = []
        self.milestones = list(MILESTONES)
        self.validations: list[float] = []  # the seconds that each took
        self.clock = time.monotonic()

    @property
    def diverged(self) -> bool:
        return not math.isfinite(self.loss)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # JAX ignores a schedule that reads Python state, and a cached optimizer.
        self.model.optimizer.learning_rate = self.schedule(self.step + 1, self.done)
        if self.step % LOSS_WINDOW == 0:
            self.model.reset_metrics()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.step, self.loss = self.step + 1, float(logs["loss"])
        self._advance()
        self.bar.update(self.task, completed=self.done, description=self._status())
        if self.done >= 1 or self.diverged or self.signals:
            self.model.stop_training = True
        elif self.milestones and self.done >= self.milestones[0]:
            self.milestones = [share for share in self.milestones if share > self.done]
            allowed = VALIDATION_SHARE * (self.budget.deadline - self.budget.started)
            affordable = sum(self.validations) + sum(self.validations[-1:]) <= allowed
            if affordable and self.step >= LEAST_STEPS_APART * (1 + len(self.validations)):
                self.validate()

    def validate(self) -> None:
        began, scores, value = time.monotonic(), {}, self.best_score
        if self.score and not self.signals:
            self.score.set_model(self.model)
            scores = self.score.scores()
            value = scores[self.score.monitor]
        if value >= self.best_score:
            self.best_step, self.best_score = self.step, value
            self.best_weights = self.model.get_weights()
        self.validations.append(time.monotonic() - began)
        shown = "".join(f"  {name} {number:.3f}" for name, number in scores.items())
        say(f"{time.monotonic() - self.budget.started:4.0f} s  {self._status()}{shown}")

    def _advance(self) -> None:
        now, total = time.monotonic(), self.budget.total_steps(self.steps_an_epoch)
        if total:
            self.done = self.step / total
        else:
            reserve = SECONDS_TO_SAVE_AND_EXIT + 1.3 * sum(
                self.validations[-1:] or [UNMEASURED_VALIDATION_SECONDS]
            )
            end = self.budget.deadline - reserve
            if now >= end:
                self.done = 1.0
            elif self.step > 1:  # The first step's time is compilation, and must not eat warm-up.
                self.done += (1 - self.done) * (now - self.clock) / (end - self.clock)
        self.clock = now

    def _status(self) -> str:
        return (
            f"step {self.step}  epoch {self.step / self.steps_an_epoch:.1f}  loss {self.loss:.3f}"
        )


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM in the list that this yields. A second Ctrl-C acts at once."""
    noted: list[int] = []

    def note(number: int, frame: Any) -> None:
        if noted and number == signal.SIGINT:
            raise KeyboardInterrupt
        noted.append(number)

    in_main = threading.current_thread() is threading.main_thread()
    previous = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield noted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
