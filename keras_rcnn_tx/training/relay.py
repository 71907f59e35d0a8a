"""The user's own Keras callbacks, in a run that is one endless epoch to Keras."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_rcnn_tx.models.feeder import usable_callbacks


class Relay:
    """Tells `callbacks` of one training, whose epochs are passes over the data, through all stages."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        self.callbacks = usable_callbacks(callbacks)
        self._list: Any = None
        self._epoch, self._is_in_epoch = 0, False
        self._logs: dict[str, Any] = {}

    def begin_stage(self, model: keras.Model, step: int, steps_an_epoch: int) -> None:
        self._steps, self._epoch = steps_an_epoch, max(self._epoch, step // steps_an_epoch)
        if self._list:
            self._list.set_model(model)
        elif self.callbacks:
            self._list = keras.callbacks.CallbackList(
                self.callbacks, model=model, steps=steps_an_epoch, epochs=None, verbose=0
            )
            self._list.on_train_begin()

    def begin_step(self, step: int) -> None:
        if self._list:
            if not self._is_in_epoch:
                self._list.on_epoch_begin(self._epoch)
                self._is_in_epoch, self._logs = True, {}
            self._list.on_train_batch_begin(step % self._steps)

    def end_step(self, step: int, logs: dict[str, Any], is_last: bool) -> None:
        """`step` counts from 0. The last epoch stays open for the scores of the final validation."""
        if self._list:
            self._list.on_train_batch_end(step % self._steps, dict(logs))
            self._logs |= logs
            if (step + 1) % self._steps == 0 and not is_last:
                self.end_epoch()

    def add_scores(self, scores: dict[str, float]) -> None:
        self._logs |= scores

    def finish(self) -> None:
        if self._list:
            self._list.on_train_end(self._logs)

    def end_epoch(self) -> None:
        if self._is_in_epoch:
            self._is_in_epoch = False
            self._list.on_epoch_end(self._epoch, self._logs)
            self._epoch += 1
