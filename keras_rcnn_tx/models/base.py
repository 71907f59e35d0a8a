"""What every model here shares: built-in losses that train through the stock `fit`, and saving."""

import contextlib
import fnmatch
import inspect
import os
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import keras
from keras import ops

from keras_rcnn_tx import backend
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.data.batches import Batches
from keras_rcnn_tx.data.fingerprints import TrainedOn
from keras_rcnn_tx.data.ragged import as_arrays
from keras_rcnn_tx.errors import InputError, listing
from keras_rcnn_tx.files import check_checksums, replacing
from keras_rcnn_tx.models import exporting, fitting, precision
from keras_rcnn_tx.serialization import Configurable

FORMAT_VERSION = 2


@contextlib.contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Give the layers made inside their own seeds from `seed`, and leave global state alone."""
    if seed is None:
        yield
        return
    state = random.getstate()
    random.seed(seed)  # Keras draws each initializer's and dropout's default seed from here.
    try:
        yield
    finally:
        random.setstate(state)


def named_layers(layer: keras.layers.Layer, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every layer inside `layer` with its path, parents before their children."""
    for child in layer._flatten_layers(include_self=False, recursive=False):
        yield prefix + child.name, child
        yield from named_layers(child, f"{prefix}{child.name}/")


class TaskModel(Configurable, keras.Model):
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
        self._functions = _Functions()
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

    def as_weights(self, sample_weight: Any) -> Any:
        return as_arrays(sample_weight, lambda key: 0)

    def checked(self, inputs: Any, targets: Any, conventions: bool = True) -> tuple[Any, Any]:
        batch = self.as_batch(inputs, targets)
        (self.check_batch if conventions else self.check_values)(*batch)
        return batch

    def watching_inputs(self) -> contextlib.AbstractContextManager[Callable[[Any], None]]:
        return contextlib.nullcontext(lambda inputs: None)

    def remember(self, batches: Batches) -> None:
        if len(fingerprints := batches.fingerprints()):
            self.trained_on = (self.trained_on or TrainedOn()).plus(fingerprints)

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
        with backend.fused_updates(self.optimizer):
            return super().train_step(*state, (_with_targets(data),))

    def test_step(self, *args: Any) -> Any:
        *state, data = args
        return super().test_step(*state, (_with_targets(data),))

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
        refused = [key for key in built_in if kwargs.get(key) is not None] + ["loss"] * bool(args)
        if refused:
            raise ValueError(
                f"{type(self).__name__} has its losses and metrics built in, so `{refused[0]}=` "
                "would do nothing. Replace a loss through the constructor's `losses=`, and score "
                "with a callback from keras_rcnn_tx.evaluation."
            )
        if backend.NAME == "torch" and kwargs.get("jit_compile") is True:
            raise ValueError(
                "jit_compile=True is not supported on torch: torch.compile would recompile these "
                "models for every shape and loop count. Leave it at 'auto'."
            )
        super().compile(optimizer, **kwargs)
        inner = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        if getattr(inner, "gradient_accumulation_steps", None) and backend.gradient_share() < 1:
            raise InputError(
                "Keras cannot accumulate gradients under tf.distribute. Use a larger batch, one "
                "device, or another backend."
            )
        if getattr(self, "ddp_model", None):  # It would wait for weights that are frozen by now.
            object.__setattr__(self, "ddp_model", None)
        self.forget_compiled_functions()

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.fit`, for `model.batches`, arrays, `tf.data` or a torch loader."""
        given = _by_name(super().fit, args, kwargs)
        if isinstance(given.get("x"), Batches):
            self.remember(given["x"])
        with fitting.feeding(self) as feeder, self.watching_inputs() as watch:
            return super().fit(**feeder.for_fit(given, watch))

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.evaluate`: the losses. For AP or BLEU see `keras_rcnn_tx.evaluation`."""
        given = _by_name(super().evaluate, args, kwargs)
        with fitting.feeding(self) as feeder:
            is_ready = given.get("_use_cached_eval_dataset")
            return super().evaluate(**(given if is_ready else feeder.for_losses(given)))

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.predict`, on checked inputs."""
        with fitting.feeding(self) as feeder:
            return feeder.predict(super().predict, _by_name(super().predict, args, kwargs))

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().train_on_batch(*self.checked(x, y, conventions=False), *args, **kwargs)

    def test_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().test_on_batch(*self.checked(x, y, conventions=False), *args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        return super().predict_on_batch(self.checked(x, None, conventions=False)[0])

    def save(self, filepath: Any, overwrite: bool = True, *args: Any, **kwargs: Any) -> None:
        """`keras.Model.save`. A `.keras` file is always either the earlier model or this one."""
        name = os.fspath(filepath) if isinstance(filepath, str | os.PathLike) else ""
        if not (overwrite and name.endswith(".keras")) or "://" in name:
            return super().save(filepath, overwrite, *args, **kwargs)
        with replacing(Path(name)) as partial:
            super().save(partial, overwrite, *args, **kwargs)

    def load_own_variables(self, store: Any) -> None:
        # Where a checksum fails, Keras goes on to read the archive in a way that checks nothing.
        if archive := getattr(store, "archive", None):
            check_checksums(archive)
        super().load_own_variables(store)

    def export(self, filepath: Any, format: str | None = None, **options: Any) -> None:
        """Write NAME.onnx or a SavedModel's folder in float32, with a script that runs it.

        A translator takes the `options` `beam_size` and `prefix`.
        """
        exporting.export(self, filepath, format, **options)

    def export_plan(self, **options: Any) -> exporting.Plan:
        raise NotImplementedError

    def quantize(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "quantize() would skip this package's layers, so it is refused. "
            "set_precision('mixed_bfloat16') is the supported way to compute faster."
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
            held = keras.tree.flatten(getattr(self, part, None))
            found = [layer for layer in held if isinstance(layer, keras.layers.Layer)] or [
                layer
                for path, layer in named_layers(self)
                if fnmatch.fnmatchcase(f"/{path}", f"*/{part}")
            ]
            if not found:
                names = [layer.name for layer in self.layers if layer.weights]
                raise InputError(f"The model has no part '{part}'. It has {listing(names)}.")
            for layer in found:
                layer.trainable = False
        self.forget_compiled_functions()

    def forget_compiled_functions(self) -> None:
        """Make the next call compile afresh, after a change to something that was compiled in."""
        self.train_function = self.test_function = self.predict_function = None
        self._functions.by_key.clear()

    def compiled_function(self, key: Any, function: Callable[..., Any], xla: bool) -> Any:
        """Return `function` of arrays, compiled against this model's weights once for each `key`."""
        if key not in self._functions.by_key:
            self._functions.by_key[key] = backend.inference_function(self, function, xla)
        return self._functions.by_key[key]

    def get_config(self) -> dict[str, Any]:
        trainable = {path: layer.trainable for path, layer in named_layers(self) if layer.weights}
        return {**super().get_config(), "trainable_layers": trainable, "format": FORMAT_VERSION}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        if config.pop("format") > FORMAT_VERSION:
            raise InputError("This model was saved by a newer keras-rcnn-tx. Upgrade to open it.")
        trainable = config.pop("trainable_layers")
        model = super().from_config(config)
        for path, layer in named_layers(model):
            if layer.trainable != trainable.get(path, layer.trainable):
                layer.trainable = trainable[path]
        return model

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        if config:
            # What suits the backend that saves need not suit, or exist on, the one that loads.
            config.update(optimizer=_portable(config["optimizer"]), jit_compile="auto")
            config["has_state"] = self.optimizer is not None and self.optimizer.built
        return config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        config = keras.saving.deserialize_keras_object(config)
        has_state = config.pop("has_state")
        self.compile(**config)
        if has_state:
            self.optimizer.build(self.trainable_variables)


class _Functions:
    """Compiled functions, held where Keras neither tracks, saves nor copies them."""

    def __init__(self) -> None:
        self.by_key: dict[Any, Callable[..., Any]] = {}


def _by_name(method: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(**inspect.signature(method).bind(*args).arguments, **kwargs)


def _with_targets(data: Any) -> dict[str, Any]:
    inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(data)
    if targets is None:
        raise InputError("Each batch must be (inputs, targets), but this one has no targets.")
    batch = {"inputs": inputs, "targets": targets}
    # Keras repeats an array of weights for each key of the targets.
    return batch if weights is None else {**batch, "weights": keras.tree.flatten(weights)[0]}


def _portable(config: Any) -> Any:
    """Name torch's own optimizer classes, at any depth, by their public Keras names."""
    if not isinstance(config, dict):
        return config
    config = {key: _portable(value) for key, value in config.items()}
    if ".backend.torch." in (config.get("module") or ""):
        config.update(module="keras.optimizers", registered_name=None)
    return config
