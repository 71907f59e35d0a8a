"""Writing a function of tensors as a SavedModel or as ONNX. Both are TensorFlow's work."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import keras

from keras_rcnn_tx.backend.compiling import ISLANDS
from keras_rcnn_tx.errors import InputError

ONNX_OPSET = 18
ONNX_PASSES = ("optimize_transpose", "fold_constants", "remove_identity")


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
        import onnx
        from tf2onnx import convert, optimizer

        # Its other passes are slow, two of them break attention's reshapes, and runtimes do their work.
        passes = {name: optimizer._optimizers[name] for name in ONNX_PASSES}
        with mock.patch.dict(optimizer._optimizers, passes, clear=True):
            convert.from_function(serve, signature, ONNX_OPSET, output_path=str(path))
        try:  # The converter only logs an op that it does not know.
            onnx.checker.check_model(path)
        except onnx.checker.ValidationError as error:
            raise InputError(
                f"ONNX cannot express this model: {str(error).splitlines()[0]}. Export a SavedModel."
            ) from error
    else:
        holder = tf.Module()
        holder.serve, holder.weights = serve, [variable.value for variable in model.variables]
        tf.saved_model.save(holder, str(path), serve.get_concrete_function())
