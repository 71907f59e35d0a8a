"""Writing a function of tensors as a SavedModel or as ONNX. Both are TensorFlow's work."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import keras

from keras_rcnn_tx.backend.compiling import EXPORTING
from keras_rcnn_tx.errors import InputError

#: Both formats keep this name, by which an export is known as ours.
GRAPH_NAME = "written_by_keras_rcnn_tx"
ONNX_OPSET = 18
ONNX_PASSES = ("optimize_transpose", "fold_constants", "remove_identity")


def write_graph(
    model: keras.Model, graph: Callable[..., Any], specs: Mapping[str, Any], path: Path
) -> None:
    """Write `graph`, whose inputs have the (shape, dtype) of `specs`, with the weights of `model`."""
    import tensorflow as tf

    signature = [tf.TensorSpec(*spec, name) for name, spec in specs.items()]

    def traced(*inputs: Any) -> Any:
        with EXPORTING.set(True):
            return graph(**dict(zip(specs, inputs, strict=True)))

    traced.__name__ = GRAPH_NAME
    serve = tf.function(traced, signature, autograph=False)

    if path.suffix.lower() == ".onnx":
        import onnx
        from tf2onnx import convert, optimizer

        # Its other passes are slow, two of them break attention's reshapes, and runtimes do their work.
        passes = {name: optimizer._optimizers[name] for name in ONNX_PASSES}
        with mock.patch.dict(optimizer._optimizers, passes, clear=True):
            convert.from_function(
                serve, signature, ONNX_OPSET, custom_rewriter=[_exactly], output_path=str(path)
            )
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


def _exactly(graph: Any, nodes: list[Any]) -> list[Any]:
    """Keep tf2onnx from the short cuts that change a result.

    It writes a choice as a product, in which an unchosen infinity becomes NaN, and it rounds the
    quotient of whole numbers towards zero, which gives `//` and `%` of a negative one wrongly.
    """
    from onnx import TensorProto

    for node in list(nodes):
        kind = graph.get_dtype(node.output[0]) if node.output else None
        if node.type in ("Select", "SelectV2") and kind == TensorProto.FLOAT:
            node.set_attr("handles_nan", True)
        elif node.type in ("FloorDiv", "FloorMod") and kind in (
            TensorProto.INT32,
            TensorProto.INT64,
        ):
            like = {"dtypes": [kind], "shapes": node.output_shapes}
            rest = graph.make_node("Mod", node.input, **like).output[0]
            exact = graph.make_node("Sub", [node.input[0], rest], **like).output[0]
            if node.type == "FloorDiv":
                graph.replace_input(node, node.input[0], exact, 0)
            else:
                graph.replace_inputs(node, [rest])
                node.type = "Identity"
    return graph.get_nodes()
