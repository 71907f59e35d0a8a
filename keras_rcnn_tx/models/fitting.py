"""Keras's `fit`, `evaluate` and `predict`, with every batch checked on the host first."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from keras_rcnn_tx.data.batches import Batches
from keras_rcnn_tx.data.ragged import as_arrays
from keras_rcnn_tx.models.feeder import feeding
from keras_rcnn_tx.models.parts import KerasModelMixin
from keras_rcnn_tx.runtime.fingerprints import TrainedOn


class Fitting(KerasModelMixin):
    """The methods by which a `TaskModel` takes its data."""

    trained_on: TrainedOn | None

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.fit`, for `model.batches`, arrays, `tf.data` or a torch loader."""
        given = _by_name(super().fit, args, kwargs)
        if isinstance(given.get("x"), Batches):
            self.remember(given["x"])
        with feeding(self) as feeder, self.watching_inputs() as watch:
            return super().fit(**feeder.for_fit(given, watch))

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.evaluate`: the losses. For AP or BLEU see `keras_rcnn_tx.evaluation`."""
        given = _by_name(super().evaluate, args, kwargs)
        with feeding(self) as feeder:
            is_ready = given.get("_use_cached_eval_dataset")
            return super().evaluate(**(given if is_ready else feeder.for_losses(given)))

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.predict`, on checked inputs."""
        with feeding(self) as feeder:
            return feeder.predict(super().predict, _by_name(super().predict, args, kwargs))

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().train_on_batch(*self.checked(x, y, conventions=False), *args, **kwargs)

    def test_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().test_on_batch(*self.checked(x, y, conventions=False), *args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        return super().predict_on_batch(self.checked(x, None, conventions=False)[0])

    def checked(self, inputs: Any, targets: Any, conventions: bool = True) -> tuple[Any, Any]:
        batch = self.as_batch(inputs, targets)
        (self.check_batch if conventions else self.check_values)(*batch)
        return batch

    def as_weights(self, sample_weight: Any) -> Any:
        return as_arrays(sample_weight, lambda key: 0)

    def watching_inputs(self) -> contextlib.AbstractContextManager[Callable[[Any], None]]:
        return contextlib.nullcontext(lambda inputs: None)

    def remember(self, batches: Batches) -> None:
        if len(fingerprints := batches.fingerprints()):
            self.trained_on = (self.trained_on or TrainedOn()).plus(fingerprints)


def _by_name(method: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(**inspect.signature(method).bind(*args).arguments, **kwargs)
