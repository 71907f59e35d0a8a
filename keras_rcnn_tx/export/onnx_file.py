"""Writing a detector's graph as ONNX, with its settings inside."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.backend.private import only_onnx_passes
from keras_rcnn_tx.runtime.engines import FLOOR_CONSTANT, SETTINGS_KEY
from keras_rcnn_tx.runtime.errors import InputError

OPSET = 18
#: tf2onnx's other passes are slow, two of them break attention's reshapes, and engines do their work.
PASSES = ("optimize_transpose", "fold_constants", "remove_identity")


def write(function: Any, floor: float | None, settings: str, path: Path) -> None:
    """Write the traced `function`, whose last input becomes the constant `floor`."""
    import onnx
    from tf2onnx import convert

    with only_onnx_passes(PASSES):
        model, _ = convert.from_function(
            function, function.input_signature, OPSET, custom_rewriter=[_exactly, _without_erfc]
        )
    del model.graph.input[-1]
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.array(floor, "float32"), FLOOR_CONSTANT)
    )
    model.metadata_props.add(key=SETTINGS_KEY, value=settings)
    try:  # The converter only logs an op that it does not know.
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError as error:
        raise InputError(
            f"ONNX cannot express this model: {str(error).splitlines()[0]}. Export a SavedModel."
        ) from error
    path.write_bytes(model.SerializeToString())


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


def _without_erfc(graph: Any, nodes: list[Any]) -> list[Any]:
    """Write erfc, which is in TensorFlow's GELU and not in ONNX, as 1 - erf."""
    for node in [node for node in nodes if node.type == "Erfc"]:
        one = graph.make_const(f"{node.name}/one", np.ones((), "float32"))
        erf = graph.make_node(
            "Erf", node.input, dtypes=node.output_dtypes, shapes=node.output_shapes
        )
        graph.replace_inputs(node, [one.output[0], erf.output[0]])
        node.type = "Sub"
    return graph.get_nodes()
