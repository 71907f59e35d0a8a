"""Writing a detector's graph as ONNX, with its settings inside.

The graph loops over a batch, and cuts the padding off each image. So the loop's body needs no masks
between its convolutions, keeps one layout, and has the engine's own NMS.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.backend.private import only_onnx_passes
from keras_rcnn_tx.export import onnx_loop, saved_model
from keras_rcnn_tx.export.plans import Plan
from keras_rcnn_tx.models import KerasBackbone
from keras_rcnn_tx.runtime.engines import SETTINGS_KEY
from keras_rcnn_tx.runtime.errors import InputError

OPSET = 18
#: tf2onnx's other passes are slow, two of them break attention's reshapes, and engines do their work.
PASSES = ("optimize_transpose", "fold_constants", "remove_identity")


def write(model: Any, plan: Plan, settings: str, path: Path) -> None:
    import onnx
    from tf2onnx import convert

    # A backbone from elsewhere sees the padding, so its answers need the padding that `detect` gives.
    crops = not isinstance(model.backbone, KerasBackbone)
    shapes = {name: (1, *shape[1:]) for name, shape in plan.shapes.items()}
    function = saved_model.traced(plan._replace(shapes=shapes), is_unpadded=crops)["serve"]
    with only_onnx_passes(PASSES):
        single, _ = convert.from_function(
            function, function.input_signature, OPSET, custom_rewriter=[_exactly, _without_erfc]
        )
    try:  # The converter only logs an op that it does not know.
        onnx.checker.check_model(single)
    except onnx.checker.ValidationError as error:
        raise InputError(
            f"ONNX cannot express this model: {str(error).splitlines()[0]}. Export a SavedModel."
        ) from error
    whole = onnx_loop.around(
        _with_padded_pools(_lean(single)), plan.floor or 0, crops, bool(model.details)
    )
    whole.metadata_props.add(key=SETTINGS_KEY, value=settings)
    path.write_bytes(whole.SerializeToString())


def _lean(model: Any) -> Any:
    """Have ONNX Runtime fold constants, biases and transposes. At this level it writes standard ops."""
    import onnx
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = f"{folder}/lean.onnx"
        options.log_severity_level = 3
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def _with_padded_pools(model: Any) -> Any:
    """Have a pool pad for itself, which keeps the engine in its fast layout.

    It pads with -inf. That gives what zeros give, if no value is below them.
    """
    from onnx import helper, numpy_helper

    makers = {node.output[0]: node for node in model.graph.node}
    constants = {constant.name: constant for constant in model.graph.initializer}

    def is_made_by(name: str, kind: str) -> bool:
        return name in makers and makers[name].op_type == kind

    for pool in [node for node in model.graph.node if node.op_type == "MaxPool"]:
        if not is_made_by(pool.input[0], "Pad"):
            continue
        pad, settings = makers[pool.input[0]], {a.name: a for a in pool.attribute}
        is_zeros = len(pad.input) == 2 and all(a.s == b"constant" for a in pad.attribute)
        if not (is_zeros and is_made_by(pad.input[0], "Relu") and pad.input[1] in constants):
            continue
        margins = numpy_helper.to_array(constants[pad.input[1]]).reshape(2, -1)
        fits = not margins[:, :2].any() and (margins[:, 2:] < settings["kernel_shape"].ints).all()
        pads_by_rule = "auto_pad" in settings and settings["auto_pad"].s != b"NOTSET"
        if not fits or pads_by_rule or "pads" in settings:
            continue
        pool.input[0] = pad.input[0]
        pool.attribute.append(helper.make_attribute("pads", margins[:, 2:].ravel().tolist()))
        if not any(pad.output[0] in node.input for node in model.graph.node):
            model.graph.node.remove(pad)
        if not any(pad.input[1] in node.input for node in model.graph.node):
            model.graph.initializer.remove(constants[pad.input[1]])
    return model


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
    """Write erfc(y), which ONNX lacks, as erf(-y) + 1.

    In TensorFlow's GELU, -y is x / √2. Written just so, ONNX Runtime runs the whole GELU as one op.
    """

    def constant(name: str, value: float) -> str:
        return graph.make_const(name, np.array(value, "float32")).output[0]

    for node in [node for node in nodes if node.type == "Erfc"]:
        like = {"dtypes": node.output_dtypes, "shapes": node.output_shapes}
        parts = {part.type: part for part in node.inputs[0].inputs if part}
        if node.inputs[0].type == "Mul" and parts.keys() == {"Neg", "Const"}:
            divisor = constant(f"{node.name}/divisor", 1 / parts["Const"].get_tensor_value(False))
            minus_y = graph.make_node("Div", [parts["Neg"].input[0], divisor], **like)
        else:
            minus_y = graph.make_node("Neg", node.input, **like)
        erf = graph.make_node("Erf", minus_y.output, **like)
        graph.replace_inputs(node, [erf.output[0], constant(f"{node.name}/one", 1)])
        node.type = "Add"
    return graph.get_nodes()
