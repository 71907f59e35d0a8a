"""One training run: its stages share a budget, survive a kill, and end in one saved model."""

import contextlib
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import keras

from keras_rcnn_tx import backend, devices
from keras_rcnn_tx.console import say, say_settings, tracked
from keras_rcnn_tx.data.batches import Batches, Steps
from keras_rcnn_tx.evaluation import ScoreCallback
from keras_rcnn_tx.models.base import TaskModel
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.training.budget import Budget, Schedule, now
from keras_rcnn_tx.training.checkpoints import (
    Progress,
    fingerprint,
    first_process_copy,
    load_checkpoint,
    save_checkpoint,
)
from keras_rcnn_tx.training.memory import fit_within_memory, take_in_parts
from keras_rcnn_tx.training.record import Record
from keras_rcnn_tx.training.relay import Relay
from keras_rcnn_tx.training.saving import save_somewhere
from keras_rcnn_tx.training.start import Setting, Start
from keras_rcnn_tx.training.supervisor import Supervisor

SECONDS_TO_SAVE_AND_EXIT = 5.0


class Diverged(InputError):
    """The loss is no longer a finite number."""


class Run:
    """A context in which a compiled `model`, or parts of it, are trained by calls of `fit`.

    On leaving it, the model is in float32, and saved to `out`. That holds after Ctrl-C, SIGTERM,
    SIGHUP and any error too, but such a model never replaces an earlier file.
    Checkpoints stay in a folder beside `out` until the run is whole. They are resumed only with
    the same `settings` and the same `data`, which is the `contents()` of what it trains on.
    The run's log, curves and settings go to a folder beside `out`. `callbacks` are Keras's.
    """

    def __init__(
        self,
        model: TaskModel,
        budget: Budget,
        out: Path | None = None,
        settings: Mapping[str, Any] | None = None,
        data: Iterable[Any] = (),
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> None:
        self.model = model
        self.budget = replace(budget, started=backend.gathered(budget.started)[0])
        self.out = out
        self.settings = {**(settings or {}), "budget": budget}
        self._data = fingerprint(data) if out else None
        self._began = self.budget.started
        self._writes = devices.is_first_process()
        self._signals: list[int] = []
        self._checkpoints: list[Path] = []
        self._has_learned = False
        self._start: Start | None = None
        self._best: float | None = None  # the last stage's score, if it compares with the start's
        self._spare_seconds = SECONDS_TO_SAVE_AND_EXIT
        self._checkpoint_failed = False
        self._relay = Relay(callbacks)
        self._record: Record | None = None
        self._exit = contextlib.ExitStack()

    def __enter__(self) -> Self:
        device = {"backend": backend.NAME, "device": devices.describe()}
        say_settings(
            shown := {**device, "precision": self.model.dtype_policy.name, **self.settings}
        )
        if self.out and self._writes:
            self._record = Record(self.out, shown)
        if notice := devices.unused_gpu_notice():
            say(notice)
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        self._optimizer = keras.optimizers.serialize(optimizer)
        self._signals = self._exit.enter_context(_noting_signals())
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        with self._exit:
            if not (
                error is None
                or isinstance(error, InputError | KeyboardInterrupt)
                or backend.survives_alone()
            ):
                return  # The last checkpoint is all that can be had.
            is_whole = False
            try:
                self._relay.finish()
                if error is None and self._start:
                    self._start.return_unless_beaten(self._best)
                is_whole = error is None
            finally:
                self._finish(is_whole)

    def _finish(self, is_whole: bool) -> None:
        self.model.set_precision("float32")
        # The optimizer's state belongs to the last weights, not the best, and triples the file.
        self.model.compile(keras.optimizers.deserialize(self._optimizer))
        if not self._writes:
            return
        if self.out and self._has_learned:
            spare = not is_whole and self.out.exists()
            path = self.out.with_suffix(".unfinished.keras") if spare else self.out
            save_somewhere(self.model, path, make_room=self._remove_checkpoints)
            say(
                f"Saved {path}, and left the earlier {self.out} as it was."
                if spare
                else f"Saved {path}."
            )
        if self._record:
            self._record.finish(is_whole)
        if is_whole:
            self._remove_checkpoints()
        elif any(path.exists() for path in self._checkpoints):
            say("The same command will go on from the last checkpoint.")

    def score_start(self, score: ScoreCallback, settings: Sequence[Setting] = ()) -> None:
        """Score the model as it is now. If training ends below that, the model is put back.

        `settings` are each (object, attribute, value) that it had before they were changed.
        """
        score.check(self.model)
        self._start = Start(self.model, score, settings)
        self._spare_seconds += self._start.seconds  # to score the end in the same way

    def fit(
        self,
        model: TaskModel,
        batches: Batches,
        schedule: Schedule,
        score: ScoreCallback | None = None,
        until: float = 1.0,
        average_at: Sequence[float] = (),
        parts: int = 1,
    ) -> None:
        """Train a compiled `model` until the share `until` of the minutes has passed, or else for
        the budget's steps or epochs. Leave it with its best validated weights.

        Each batch is taken in so many `parts`, and in more if the memory runs out.
        """
        compares = self._start is not None and score is self._start.score
        if compares:
            self._spare_seconds = SECONDS_TO_SAVE_AND_EXIT
        elif score:
            score.check(model)
        self.model.remember(batches)
        path = self._checkpoint_path(model, batches)
        progress = self._resume(path, model, parts)

        def checkpoint() -> None:
            if path:
                progress.seconds = now() - self.budget.started
                self._save_checkpoint(path, supervisor.model, progress)

        stage = (self._stage_budget(until), len(batches), schedule, score, average_at)
        if self._record:
            self._record.stages.append(progress.log)
        logged = self._record.update if self._record else lambda: None
        supervisor = Supervisor(
            progress, *stage, checkpoint, self._interrupted, self._relay, logged
        )
        supervisor.begin(model)
        try:
            if not progress.finished:
                with supervisor.bar:
                    fit_within_memory(model, batches, supervisor)
                if self._interrupted() and progress.done < 1 and not supervisor.diverged:
                    checkpoint()
                supervisor.conclude()
        except Exception:
            if backend.survives_alone():
                supervisor.fall_back()
            raise
        finally:
            self._has_learned |= progress.best_step > 0
        self._best = progress.best_score if compares else None
        self._optimizer["config"]["learning_rate"] = schedule(progress.step, 0.9)
        if supervisor.diverged:
            raise Diverged(
                f"The loss was not finite at step {progress.step}, on "
                f"{listing(Steps(batches).describe(progress.step - 1))}. Check these, or lower "
                "the learning rate."
            )
        if score or progress.done < 1:
            say(f"The best weights are those of step {progress.best_step}.")
        if progress.done >= 1 and until < 1 and not progress.finished:
            progress.finished = True
            checkpoint()
        if self._interrupted() and (progress.done < 1 or until < 1):
            raise KeyboardInterrupt

    def within(
        self, items: Iterable[Any], total: int, until: float, description: str
    ) -> Iterator[Any]:
        """Yield at least one of `items`, and more until the share `until` of the minutes has passed."""
        deadline, count = self.deadline(until), 0
        for count, item in enumerate(tracked(items, total, description), 1):  # noqa: B007
            yield item
            if self._interrupted():
                raise KeyboardInterrupt
            if now() > deadline:
                break
        say(f"{now() - self.budget.started:4.0f} s  {description}: {count} of {total}")

    def deadline(self, share: float) -> float:
        return self._stage_budget(share).deadline

    def _interrupted(self) -> bool:
        return bool(backend.gathered_numbers(len(self._signals)).any())

    def _stage_budget(self, until: float) -> Budget:
        if not self.budget.minutes:
            return self.budget
        usable = max(self.budget.minutes - self._spare_seconds / 60, 1e-6)
        return replace(self.budget, minutes=usable * until)

    def _checkpoint_path(self, model: TaskModel, batches: Batches) -> Path | None:
        """Return a path that is named after all that decides the course of this stage."""
        if not self.out:
            return None
        settings = [str(item) for item in self.settings.items()]
        recipe = [self._data, len(self._checkpoints), batches.seed, type(model.optimizer).__name__]
        frozen = [weight.trainable for weight in model.weights]
        parts = [settings, recipe, frozen, model.get_config().get("losses"), *model.get_weights()]
        name = fingerprint(parts)
        self._checkpoints.append(self.out.with_suffix(".checkpoints") / f"{name}.keras")
        return self._checkpoints[-1]

    def _resume(self, path: Path | None, model: TaskModel, parts: int) -> Progress:
        def ready(progress: Progress) -> None:
            if progress.parts > 1:
                say(f"Each batch is taken in {progress.parts} parts, to fit the memory.")
                take_in_parts(model, 1, progress.parts)

        with first_process_copy(path) if path else contextlib.nullcontext() as copy:
            progress = load_checkpoint(copy, model, ready) if copy else None
        if progress:
            self.budget = replace(self.budget, started=self._began - progress.seconds)
            say(f"Resuming from {path}, at step {progress.step}. Remove it to start afresh.")
            return progress
        if path and len(self._checkpoints) == 1 and any(path.parent.glob("[!.]*.keras")):
            say(f"note: {path.parent} is from other data or settings, so this run starts afresh.")
        ready(progress := Progress(parts=parts))
        return progress

    def _save_checkpoint(self, path: Path, model: keras.Model, progress: Progress) -> None:
        try:
            if self._writes:
                save_checkpoint(path, model, progress)
        except OSError as error:  # The model is a third of the size, and may still fit.
            if not self._checkpoint_failed:
                say(
                    f"note: cannot write a checkpoint in {path.parent} ({error.strerror or error}). "
                    "Training goes on, but a kill would lose what came after the last one."
                )
            self._checkpoint_failed = True

    def _remove_checkpoints(self) -> None:
        for path in self._checkpoints:
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # Another run's checkpoints may be there.
                path.parent.rmdir()


def train(
    model: TaskModel,
    batches: Batches,
    budget: Budget,
    schedule: Schedule,
    score: ScoreCallback | None = None,
    out: Path | None = None,
    settings: Mapping[str, Any] | None = None,
    average_at: Sequence[float] = (),
) -> None:
    """Train a compiled `model` in a `Run` of one stage. If its `score` falls, it is put back."""
    with Run(model, budget, out, settings, batches.contents()) as run:
        if score:
            run.score_start(score)
        run.fit(model, batches, schedule, score, average_at=average_at)


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Note Ctrl-C, SIGTERM and SIGHUP in the list that this yields. A second Ctrl-C acts at once."""
    noted: list[int] = []

    def note(number: int, frame: Any) -> None:
        if noted and number == signal.SIGINT:
            raise KeyboardInterrupt
        noted.append(number)

    in_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Windows has no SIGHUP, and under nohup a run is meant to go on.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    previous = {n: signal.signal(n, note) for n in numbers if in_main}
    try:
        yield noted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
