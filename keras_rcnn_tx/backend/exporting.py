"""Writing a function of tensors as a SavedModel or as ONNX. Both are TensorFlow's work."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras

from keras_rcnn_tx.backend.compiling import ISLANDS

ONNX_OPSET = 18


def write_graph(
    model: keras.Model, graph: Callable[..., Any], specs: Mapping[str, Any], path: Path
) -> None:
    """Write `graph`, whose inputs have the (shape, dtype) of `specs`, with the weights of `model`."""
    import tensorflow as tf

    signature = [tf.TensorSpec(*spec, name) for name, spec in specs.items()]

    @tf.function(input_signature=signature, autograph=False)
    def serve(*inputs: Any) -> Any:
        token = ISLANDS.set(False)
        try:
            return graph(**dict(zip(specs, inputs, strict=True)))
        finally:
            ISLANDS.reset(token)

    if path.suffix.lower() == ".onnx":
        import tf2onnx

        tf2onnx.convert.from_function(serve, signature, ONNX_OPSET, output_path=str(path))
    else:
        holder = tf.Module()
        holder.serve, holder.weights = serve, [variable.value for variable in model.variables]
        tf.saved_model.save(holder, str(path), serve.get_concrete_function())
