"""The callback that steers one stage of training through the stock `fit`."""

import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_rcnn_tx.console import progress_bar, say
from keras_rcnn_tx.evaluation import ScoreCallback
from keras_rcnn_tx.training.budget import Budget, Schedule, now
from keras_rcnn_tx.training.checkpoints import Progress, seeds
from keras_rcnn_tx.training.relay import Relay
from keras_rcnn_tx.training.start import scores_of

#: The shares of a stage after which it validates. The best weights come late, as the rate falls.
MILESTONES = (0.3, 0.6, 0.8, 0.9)
#: Validation before the end, and checkpoints, may each take this share of the time.
VALIDATION_SHARE, CHECKPOINT_SHARE = 0.06, 0.015
LEAST_STEPS_APART = 40
SECONDS_TO_FIRST_CHECKPOINT = 5.0
UNMEASURED_VALIDATION_SECONDS = 8.0
#: The logged loss is the mean over up to this many steps, and over fewer in a stage's first steps.
LOSS_WINDOW, FIRST_WINDOW, FIRST_STEPS = 50, 10, 500


class _State(NamedTuple):
    step: int
    weights: list[np.ndarray]
    seeds: list[np.ndarray]


class Supervisor(keras.callbacks.Callback):
    """Sets the learning rate, validates at the milestones, takes checkpoints, and stops in time.

    The weights at the shares `average_at` of the stage are averaged, to be its last.
    """

    def __init__(
        self,
        progress: Progress,
        budget: Budget,
        steps_an_epoch: int,
        schedule: Schedule,
        score: ScoreCallback | None,
        average_at: Sequence[float],
        checkpoint: Callable[[], None],
        interrupted: Callable[[], bool],
        relay: Relay,
        logged: Callable[[], None],
    ) -> None:
        super().__init__()
        self.progress = progress
        self.budget = budget
        self.steps_an_epoch = steps_an_epoch
        self.schedule = schedule
        self.score = score
        self.average_at = average_at
        self.checkpoint = checkpoint
        self.interrupted = interrupted
        self.relay = relay
        self.logged = logged
        self.losses: dict[str, float] = {}
        self.bar = progress_bar()
        self.task = self.bar.add_task("compiling", total=1)
        self.loss = self.rate = 0.0
        self.unmeasured = UNMEASURED_VALIDATION_SECONDS
        self.clock = self.next_checkpoint = math.inf

    def begin(self, model: keras.Model) -> None:
        self.set_model(model)
        self.began, self.done_before = now(), self.progress.done
        self.relay.begin_stage(model, self.progress.step, self.steps_an_epoch)
        self.last_good = self._state(model.get_weights())

    @property
    def diverged(self) -> bool:
        return not math.isfinite(self.loss)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        step = self.progress.step
        if batch % self.progress.parts:
            return
        # JAX ignores a schedule that reads Python state, and a cached optimizer.
        self.model.optimizer.learning_rate = self.rate = self.schedule(step + 1, self.progress.done)
        if _ends_a_window(step):
            self.model.reset_metrics()
        self.relay.begin_step(step)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        progress, before = self.progress, self.progress.done
        if (batch + 1) % progress.parts:
            return
        self.losses = {name: float(value) for name, value in logs.items()}
        progress.step, self.loss = progress.step + 1, self.losses["loss"]
        self._advance()
        if _ends_a_window(progress.step) or progress.step == 1:
            self._log({})
        self.bar.update(self.task, completed=progress.done, description=self._status())
        if self.diverged:
            self.model.stop_training = True
            return
        if any(before < share <= progress.done for share in self.average_at):
            self._add_to_average()
        is_last = progress.done >= 1 or self.interrupted()
        if (
            self.score
            and not is_last
            and any(before < share <= progress.done for share in MILESTONES)
        ):
            took = progress.validations
            allowed = VALIDATION_SHARE * (self.budget.deadline - self.budget.started)
            # The first one compiles, so it takes longest.
            affordable = sum(took) + sum(took[-1:] or [2 * self.unmeasured]) <= allowed
            if affordable and progress.step >= LEAST_STEPS_APART * (1 + len(took)):
                self.validate()
        self.relay.end_step(progress.step - 1, self.losses, is_last)
        if self.relay.callbacks and self.model.stop_training and not is_last:
            progress.done = 1.0  # A callback such as EarlyStopping has ended the stage.
        if is_last or progress.done >= 1:
            self.model.stop_training = True
            return
        due = self.clock >= self.next_checkpoint
        if due or progress.step % LOSS_WINDOW == 1:
            self._keep_if_finite(due)

    def conclude(self) -> None:
        """Leave the model with the best weights: the best validated, or else the last good ones."""
        progress = self.progress
        if progress.done >= 1 and not self.diverged:
            if progress.summed:
                self.model.set_weights([w / progress.summed for w in progress.summed_weights])
            self.validate()
            if not progress.best_weights:  # The last update spoilt them.
                self.loss = math.nan
        elif not (progress.best_weights or self.diverged):
            self._keep_if_finite()
        self.relay.end_epoch()
        self.fall_back()

    def fall_back(self) -> None:
        """Leave the model with the best weights that are known, whatever state it is in."""
        progress = self.progress
        if not progress.best_weights:
            progress.best_step, progress.best_weights = self.last_good.step, self.last_good.weights
        self._restore(progress.best_weights)

    def go_back(self) -> None:
        """Return to the last good step, after one that failed."""
        self.progress.step, self.clock = self.last_good.step, math.inf
        self._restore(self.last_good.weights)
        self.model.optimizer.learning_rate = self.schedule(
            self.progress.step + 1, self.progress.done
        )

    def _restore(self, weights: list[np.ndarray]) -> None:
        # A failed step on JAX takes every variable's value with it.
        self.model.set_weights(weights)
        for seed, value in zip(seeds(self.model), self.last_good.seeds, strict=True):
            seed.assign(value)
        self.model.reset_metrics()

    def _state(self, weights: list[np.ndarray]) -> _State:
        return _State(self.progress.step, weights, [seed.numpy() for seed in seeds(self.model)])

    def validate(self) -> None:
        progress, began, scores = self.progress, now(), {}
        if (weights := self._finite_weights()) is None:
            return
        value = progress.best_score
        if self.score:
            scores = scores_of(self.model, self.score)
            value = scores[self.score.monitor]
        if value >= progress.best_score:
            progress.best_step, progress.best_score = progress.step, value
            progress.best_weights = weights
        progress.validations.append(now() - began)
        if self.losses:
            self._log(scores)
        self.relay.add_scores(scores)
        shown = "".join(f"  {name} {number:.3f}" for name, number in scores.items())
        say(f"{now() - self.budget.started:4.0f} s  {self._status()}{shown}")

    def _log(self, scores: dict[str, float]) -> None:
        log, step = self.progress.log, self.progress.step
        while log and log[-1]["step"] >= step:  # Scores join their step's row.
            log.pop()
        place = {
            "step": step,
            "epoch": step / self.steps_an_epoch,
            "seconds": round(self.clock - self.budget.started, 1),
        }
        log.append({**place, "learning_rate": self.rate, **self.losses, **scores})
        self.logged()

    def _finite_weights(self) -> list[np.ndarray] | None:
        # A step's loss is measured before its update, which may be the one that breaks the weights.
        weights = self.model.get_weights()
        return weights if all(np.isfinite(w).all() for w in weights) else None

    def _keep_if_finite(self, on_disk: bool = False) -> None:
        began = now()
        if (weights := self._finite_weights()) is None:
            return
        self.last_good = self._state(weights)
        if on_disk:
            self.checkpoint()
            wait = max((now() - began) / CHECKPOINT_SHARE, SECONDS_TO_FIRST_CHECKPOINT)
            self.next_checkpoint = began + wait

    def _add_to_average(self) -> None:
        progress, weights = self.progress, self.model.get_weights()
        if progress.summed:
            weights = [a + b for a, b in zip(progress.summed_weights, weights, strict=True)]
        progress.summed, progress.summed_weights = progress.summed + 1, weights

    def _advance(self) -> None:
        progress, clock = self.progress, now()
        if self.clock > clock:  # Validation will compile the forward half of what this step did.
            self.unmeasured = max(UNMEASURED_VALIDATION_SECONDS, (clock - self.began) / 2)
        if total := self.budget.total_steps(self.steps_an_epoch):
            progress.done = progress.step / total
        else:
            validation = sum(progress.validations[-1:] or [self.unmeasured])
            end = self.budget.deadline - 1.3 * validation * bool(self.score)
            if clock >= end:
                progress.done = 1.0
            elif self.clock < clock:  # The first step's time is compilation, not warm-up.
                progress.done += (1 - progress.done) * (clock - self.clock) / (end - self.clock)
        if self.clock > clock:
            self.next_checkpoint = clock + SECONDS_TO_FIRST_CHECKPOINT
            self.began, self.done_before = clock, progress.done
        self.clock = clock

    def _status(self) -> str:
        step, done = self.progress.step, self.progress.done
        status = f"step {step}  epoch {step / self.steps_an_epoch:.1f}  loss {self.loss:.3f}"
        if not self.done_before < done < 1:
            return status
        pace = (self.clock - self.began) / (done - self.done_before)
        return f"{status}  {timedelta(seconds=round(pace * (1 - done)))} left"


def _ends_a_window(step: int) -> bool:
    return step % (FIRST_WINDOW if step < FIRST_STEPS else LOSS_WINDOW) == 0
