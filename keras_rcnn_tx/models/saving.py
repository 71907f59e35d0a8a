"""A model as one `.keras` file, which opens on any backend."""

import os
from pathlib import Path
from typing import Any, Self

import keras

from keras_rcnn_tx import backend
from keras_rcnn_tx.files import check_checksums, replacing
from keras_rcnn_tx.models.parts import KerasModelMixin, named_layers
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.serialization import Configurable

FORMAT_VERSION = 2


class Saving(Configurable, KerasModelMixin):
    """The methods by which a `TaskModel` is saved and opened."""

    @backend.alone()
    def save(self, filepath: Any, overwrite: bool = True, *args: Any, **kwargs: Any) -> None:
        """`keras.Model.save`. A `.keras` file is always either the earlier model or this one."""
        name = os.fspath(filepath) if isinstance(filepath, str | os.PathLike) else ""
        if not (overwrite and name.endswith(".keras")) or "://" in name:
            return super().save(filepath, overwrite, *args, **kwargs)
        with replacing(Path(name)) as partial:
            super().save(partial, overwrite, *args, **kwargs)

    @backend.alone()
    def save_weights(self, *args: Any, **kwargs: Any) -> None:
        super().save_weights(*args, **kwargs)

    def load_own_variables(self, store: Any) -> None:
        # Where a checksum fails, Keras goes on to read the archive in a way that checks nothing.
        if archive := getattr(store, "archive", None):
            check_checksums(archive)
        super().load_own_variables(store)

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


def _portable(config: Any) -> Any:
    """Name torch's own optimizer classes, at any depth, by their public Keras names."""
    if not isinstance(config, dict):
        return config
    config = {key: _portable(value) for key, value in config.items()}
    if ".backend.torch." in (config.get("module") or ""):
        config.update(module="keras.optimizers", registered_name=None)
    return config
