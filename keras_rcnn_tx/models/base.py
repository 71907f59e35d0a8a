"""What every model here shares: built-in losses that train through the stock `fit`."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_rcnn_tx import backend
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.models import precision
from keras_rcnn_tx.models.fitting import Fitting
from keras_rcnn_tx.models.parts import layers_called, named_layers
from keras_rcnn_tx.models.saving import Saving
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.fingerprints import TrainedOn
from keras_rcnn_tx.serialization import Functional


class TaskModel(Fitting, Saving, Functional):
    """A Functional model whose graph gives answers, and whose losses are built in.

    `fit` hands the targets to `call` along with the inputs, and `call` then returns `measure`'s
    named values in place of answers. So one training step serves all three backends.

    `trained_on` has fingerprints of the examples in the `batches` that `fit` was given, so that
    scoring can tell them from new ones. Set it to None to save a model without them.
    """

    def __init__(
        self,
        inputs: Any,
        outputs: Any,
        loss_names: Sequence[str],
        metric_names: Sequence[str] = (),
        /,
        dtype: Any = None,
        name: str | None = None,
        trainable: bool = True,
        trained_on: TrainedOn | None = None,
    ) -> None:
        if misnamed := [key for key in loss_names if not key.endswith("_loss")]:
            raise InputError(f"The name of a loss must end in '_loss': {listing(misnamed)}.")
        super().__init__(inputs=inputs, outputs=outputs, name=name)
        self.input_spec = None
        self.trained_on = trained_on
        names = (*loss_names, *metric_names, "total")
        self.trackers = [keras.metrics.Mean(name=key, dtype="float32") for key in names]
        self._functions = backend.CompiledFunctions()
        self.jit_choice: bool | str = (
            "auto"  # as it was given; Keras keeps only what it resolves to
        )
        if not trainable:
            self.trainable = False
        if dtype is not None or precision.checked_policy(self.dtype_policy) == "mixed_float16":
            self.set_precision(dtype or self.dtype_policy)

    def measure(
        self, inputs: Any, targets: Any, sample_weight: Tensor | None, training: bool | None
    ) -> dict[str, Tensor]:
        """Return a scalar for each logged name. Those that end in "loss" are summed and minimised.

        An entry "count" says how much the batch weighs in an epoch's means.
        """
        raise NotImplementedError

    def check_batch(self, inputs: Any, targets: Any) -> None:
        """Raise `InputError` unless these arrays follow the model's conventions."""
        raise NotImplementedError

    def check_values(self, inputs: Any, targets: Any) -> None:
        """The part of `check_batch` that guesses nothing, and so can hold for every batch."""
        self.check_batch(inputs, targets)

    def as_batch(self, inputs: Any, targets: Any) -> tuple[Any, Any]:
        """Return tensors as arrays, and lists of unequal lengths as padded arrays."""
        raise NotImplementedError

    def blank_targets(self, targets: Any) -> Any:
        """Return arrays like `targets`, for rows that only fill a batch and count for nothing."""
        raise NotImplementedError

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if isinstance(inputs, dict) and "targets" in inputs:
            batch = keras.tree.map_structure(ops.convert_to_tensor, inputs)
            return self.measure(batch["inputs"], batch["targets"], batch.get("weights"), training)
        return super().call(inputs, training=training)

    def train_step(self, *args: Any) -> Any:
        *state, data = args  # JAX passes the state first.
        with (
            backend.XLA_REFUSED.set(self.jit_choice is False),
            backend.fused_updates(self.optimizer),
        ):
            return super().train_step(*state, (_with_targets(data),))

    def test_step(self, *args: Any) -> Any:
        *state, data = args
        with backend.XLA_REFUSED.set(self.jit_choice is False):
            return super().test_step(*state, (_with_targets(data),))

    def predict_step(self, *args: Any) -> Any:
        with backend.XLA_REFUSED.set(self.jit_choice is False):
            return super().predict_step(*args)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """Return the total loss. In a loop of your own, call `model.compute_loss(x, y)`."""
        if y is not None:
            y_pred = self(_with_targets((x, y, sample_weight)), training=training)
        terms = [value for key, value in y_pred.items() if key.endswith("loss")]
        penalties = [ops.sum(ops.cast(penalty, "float32")) for penalty in self.losses]
        # Only here can JAX see the penalties, so the total travels on to the metrics.
        y_pred["total"] = total = sum(terms + penalties)
        return total * backend.loss_share(ops.cast(y_pred["count"], "float32"))

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        for tracker in self.trackers:
            tracker.update_state(ops.stop_gradient(y_pred[tracker.name]), y_pred["count"])
        return self.get_metrics_result()

    def get_metrics_result(self) -> dict[str, Any]:
        # Keras's own "loss" weighs a batch by its rows, not by its images or tokens.
        logs = super().get_metrics_result()
        logs["loss"] = logs.pop("total")
        return logs

    def compile(self, optimizer: Any = "adamw", *args: Any, **kwargs: Any) -> None:
        """Set the optimizer. The losses and metrics are built in."""
        built_in = ("loss", "loss_weights", "metrics", "weighted_metrics")
        refused = ["loss"] if args else [key for key in built_in if kwargs.get(key) is not None]
        if refused:
            raise ValueError(
                f"{type(self).__name__} has its losses and metrics built in, so `{refused[0]}=` "
                "would do nothing. Replace a loss through the constructor's `losses=`, and score "
                "with a callback from keras_rcnn_tx.evaluation."
            )
        self.jit_choice = kwargs.pop("jit_compile", "auto")
        super().compile(
            optimizer, jit_compile=backend.usable_jit_compile(self.jit_choice), **kwargs
        )
        inner = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        if getattr(inner, "gradient_accumulation_steps", None) and backend.gradient_share() < 1:
            raise InputError(
                "Keras cannot accumulate gradients under tf.distribute. Use a larger batch, one "
                "device, or another backend."
            )
        if getattr(self, "ddp_model", None):  # It would wait for weights that are frozen by now.
            object.__setattr__(self, "ddp_model", None)
        self.forget_compiled_functions()

    def export(self, filepath: Any, format: str | None = None, **options: Any) -> None:
        """Write the model for another engine, with a script that runs it.

        That is NAME.onnx, NAME.tflite, or a folder in the `format` "tf_saved_model" or "ctranslate2".
        Among the `options`, `int8=True` makes it smaller and faster, for ONNX with the images
        `calibrate`. A translator takes `beam_size` and `prefix`.
        """
        from keras_rcnn_tx.export import export  # It imports the models, so it comes late.

        export(self, filepath, format, **options)

    def quantize(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "quantize() would skip this package's layers, so it is refused. To compute faster, use "
            "export(path, int8=True) or set_precision('mixed_bfloat16')."
        )

    def set_precision(self, policy: Any) -> None:
        """Compute in "float32", "mixed_bfloat16" or "mixed_float16". Weights stay in float32."""
        precision.set_policy([self, *(layer for _, layer in named_layers(self))], policy)
        self.forget_compiled_functions()

    def freeze(self, *parts: str) -> None:
        """Keep `fit` from changing these parts: attributes such as "backbone", or layers' names.

        A name may hold wildcards, as in "layer2_*". Compile the model again afterwards.
        """
        for part in parts:
            for layer in layers_called(self, part):
                layer.trainable = False
        self.forget_compiled_functions()

    def forget_compiled_functions(self) -> None:
        """Make the next call compile afresh, after a change to something that was compiled in."""
        self.train_function = self.test_function = self.predict_function = None
        self._functions = backend.CompiledFunctions()

    def compiled_function(self, key: Any, function: Callable[..., Any], xla: bool) -> Any:
        """Return `function` of arrays, compiled against this model's weights once for each `key`."""
        return self._functions.get(self, key, function, xla)


def _with_targets(data: Any) -> dict[str, Any]:
    inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(data)
    if targets is None:
        raise InputError("Each batch must be (inputs, targets), but this one has no targets.")
    batch = {"inputs": inputs, "targets": targets}
    # Keras repeats an array of weights for each key of the targets.
    return batch if weights is None else {**batch, "weights": keras.tree.flatten(weights)[0]}
