"""The layers inside a model: seeding, finding and freezing them."""

import contextlib
import fnmatch
import random
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import keras

from keras_rcnn_tx.backend.private import all_layers, child_layers
from keras_rcnn_tx.runtime.errors import InputError, listing

#: The base of a class that adds methods to a model. Keras cannot build a model that inherits from it
#: by two paths, so only the type checker is told.
if TYPE_CHECKING:
    KerasModelMixin = keras.Model
else:
    KerasModelMixin = object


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
    for child in child_layers(layer):
        yield prefix + child.name, child
        yield from named_layers(child, f"{prefix}{child.name}/")


def layers_called(model: keras.Model, part: str) -> list[keras.layers.Layer]:
    """Return the layers in the attribute `part`, or else those whose names match it."""
    held = keras.tree.flatten(getattr(model, part, None))
    found = [layer for layer in held if isinstance(layer, keras.layers.Layer)] or [
        layer for path, layer in named_layers(model) if fnmatch.fnmatchcase(f"/{path}", f"*/{part}")
    ]
    if not found:
        names = [layer.name for layer in model.layers if layer.weights]
        raise InputError(f"The model has no part '{part}'. It has {listing(names)}.")
    return found


def has_users_code(model: keras.Model) -> bool:
    """Return whether any layer or activation comes neither from Keras nor from this package."""
    layers = all_layers(model)
    activations = filter(callable, (getattr(layer, "activation", None) for layer in layers))
    modules = (getattr(part, "__module__", "") for part in (*map(type, layers), *activations))
    return not all(name.startswith(("keras.", "keras_rcnn_tx.")) for name in modules)
