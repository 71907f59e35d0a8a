"""Configs for `.keras` files, read from an object's attributes."""

from collections.abc import Mapping
from typing import Any, Self

import keras

from keras_rcnn_tx.runtime.exports import SAVED_KINDS
from keras_rcnn_tx.runtime.settings import constructor_keywords

register = keras.saving.register_keras_serializable(package="keras_rcnn_tx")
for kind in SAVED_KINDS:  # The runtime cannot register its own classes, since it knows no Keras.
    register(kind)

# `weights` names the source of the first weights; the file holds the weights themselves.
_NOT_ATTRIBUTES = ("weights", "dtype", "name")
# Keras has its own use for these attributes.
_HELD_AS = {"losses": "loss_functions"}

_nothing = keras.Input((), name="nothing")
#: Keras's class of Functional models. A subclass of `keras.Model` joins it only once the first one has
#: been made, and until then Keras would open its saved parts unbuilt.
Functional: Any = type(keras.Model(_nothing, _nothing, name="nothing"))


class Configurable:
    """Saves every constructor argument from the attribute of the same name.

    An attribute that changes after construction is therefore saved as it stands.
    """

    def get_config(self) -> dict[str, Any]:
        config = {
            name: _serialize(getattr(self, _HELD_AS.get(name, name)))
            for name in constructor_keywords(type(self))
            if name not in _NOT_ATTRIBUTES
        }
        if isinstance(self, keras.layers.Layer):
            config.update(name=self.name, trainable=self.trainable, dtype=self.dtype_policy.name)
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: _deserialize(value) for name, value in config.items()})


def _serialize(value: Any) -> Any:
    # Keras and TensorFlow wrap the containers that a layer holds in classes of their own.
    if isinstance(value, Mapping):
        return {key: _serialize(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_serialize(item) for item in value]
    config = keras.saving.serialize_keras_object(value)
    if isinstance(value, keras.layers.Layer) and not isinstance(value, keras.Model):
        config.pop("build_config", None)  # Its owner builds it.
    return config


def _deserialize(value: Any) -> Any:
    if isinstance(value, dict) and "class_name" not in value:
        return {key: _deserialize(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(_deserialize(item) for item in value)
    return keras.saving.deserialize_keras_object(value) if isinstance(value, dict) else value


def clone(layer: keras.layers.Layer, name: str, **changes: Any) -> Any:
    """Return a layer with the settings of `layer`, but for `changes`, and weights of its own."""
    return type(layer).from_config({**layer.get_config(), "name": name, **changes})


class Layer(Configurable, keras.layers.Layer):
    """A Keras layer that saves its constructor's arguments."""


class Float32Layer(Layer):
    """A layer whose inputs keep their precision: bfloat16 would turn pixel 1001 into 1000."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
