"""Tracing a plan's graphs, and writing them as a SavedModel. Both are TensorFlow's work."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_rcnn_tx.backend.compiling import EXPORTING, ONE_IMAGE, UNPADDED
from keras_rcnn_tx.export.destination import GRAPH_NAME
from keras_rcnn_tx.export.plans import Plan
from keras_rcnn_tx.runtime.engines import FLOOR_CONSTANT, SETTINGS_FILE


def traced(plan: Plan, is_unpadded: bool = False) -> dict[str, Any]:
    """Return each of the plan's graphs as a `tf.function` of inputs of its shapes."""
    import tensorflow as tf

    signature = [
        tf.TensorSpec(shape, plan.trial[name].dtype, name) for name, shape in plan.shapes.items()
    ]
    if plan.floor is not None:
        signature.append(tf.TensorSpec((), "float32", FLOOR_CONSTANT))

    def trace(graph: Callable[..., Any]) -> Any:
        def function(*inputs: Any) -> Any:
            is_single = signature[0].shape[0] == 1
            with EXPORTING.set(True), ONE_IMAGE.set(is_single), UNPADDED.set(is_unpadded):
                return graph(**{spec.name: x for spec, x in zip(signature, inputs, strict=True)})

        function.__name__ = GRAPH_NAME
        return tf.function(function, signature, autograph=False)

    return {name: trace(graph) for name, graph in plan.graphs.items()}


def write(model: Any, functions: dict[str, Any], plan: Plan, settings: str, path: Path) -> None:
    import tensorflow as tf

    def with_floor(floor: float) -> Any:
        serve = functions["serve"]
        return tf.function(
            lambda *x: serve(*x, tf.constant(float(floor))),
            serve.input_signature[:-1],
            autograph=False,
        )

    if plan.floor is not None:
        functions = {"serve": with_floor(plan.floor), "unfiltered": with_floor(0)}
    holder = tf.Module()
    holder.weights = [variable.value for variable in model.variables]
    for name, function in functions.items():
        setattr(holder, name, function)
    tf.saved_model.save(holder, str(path), holder.serve.get_concrete_function())
    for name, content in {**plan.files, SETTINGS_FILE: settings.encode()}.items():
        (path / name).write_bytes(content)


def as_litert(function: Any, int8: bool) -> bytes:
    """Return a traced `function` in built-in ops alone."""
    import tensorflow as tf

    holder = tf.Module()
    holder.weights = list((concrete := function.get_concrete_function()).variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], holder)
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    return converter.convert()
