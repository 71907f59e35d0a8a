"""Lets a plain tensor function take arrays, and stand in a Functional model that can be saved."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, cast, get_args, get_origin

import keras
from keras import ops

from keras_rcnn_tx import backend
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.serialization import Float32Layer, register

_FUNCTIONS: dict[str, Callable[..., Any]] = {}


@register
class OpLayer(Float32Layer):
    """A call of one of this package's ops, as a node of a Functional model."""

    def __init__(self, function: str, settings: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.function = function
        self.settings = settings

    def call(self, tensors: dict[str, Tensor]) -> Any:
        return _FUNCTIONS[self.function](**tensors, **self.settings)


def op[F: Callable[..., Any]](function: F, fuse: bool = False) -> F:
    """Decorate a function whose tensor parameters are annotated as `Tensor`, or lists of them."""
    signature = inspect.signature(function)
    kinds = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    static = [name for name, kind in kinds.items() if Tensor not in (kind, *get_args(kind))]
    run = backend.fuse(function, static) if fuse else function

    def convert(name: str, value: Any) -> Any:
        if get_origin(kinds[name]) is Sequence:
            return [ops.convert_to_tensor(item) for item in value]
        return ops.convert_to_tensor(value)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        settings = {k: _hashable(v) for k, v in given.items() if k in static}
        tensors = {k: v for k, v in given.items() if k not in static and v is not None}
        if any(map(keras.backend.is_keras_tensor, keras.tree.flatten(tensors))):
            return OpLayer(function.__name__, settings)(tensors)
        return run(**{k: convert(k, v) for k, v in tensors.items()}, **settings)

    _FUNCTIONS[function.__name__] = call
    return cast(F, call)


def fused_op[F: Callable[..., Any]](function: F) -> F:
    """Like `op`, and compiled as one piece even where its caller is not."""
    return op(function, fuse=True)


def _hashable(setting: Any) -> Any:
    return tuple(map(_hashable, setting)) if isinstance(setting, list | tuple) else setting
