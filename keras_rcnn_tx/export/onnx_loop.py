"""An ONNX graph for one image, as the body of a loop over a padded batch, and back."""

from typing import Any

import numpy as np

from keras_rcnn_tx.export.destination import GRAPH_NAME
from keras_rcnn_tx.runtime.engines import FLOOR_CONSTANT

#: The nodes and constants that the loop adds to its body have names that begin so.
OWN = "loop/"
ONE = "one/"


def around(single: Any, floor: float, crops: bool, takes_floor: bool) -> Any:
    """Return a model for batches. If it `takes_floor`, a caller may feed another `floor`."""
    from onnx import TensorProto, compose, helper, numpy_helper

    inputs = [value for value in single.graph.input if value.name != FLOOR_CONSTANT]
    outputs = list(single.graph.output)
    body = compose.add_prefix_graph(single.graph, ONE)
    nodes, constants = list[Any](), list[Any]()

    def node(kind: str, *arguments: Any, to_name: str = "", **attributes: Any) -> str:
        names = [
            a if isinstance(a, str) else f"{OWN}{len(nodes)}.{n}" for n, a in enumerate(arguments)
        ]
        pairs = zip(arguments, names, strict=True)
        constants.extend(numpy_helper.from_array(np.asarray(a), n) for a, n in pairs if a is not n)
        name = f"{OWN}{len(nodes)}"
        nodes.append(helper.make_node(kind, names, [to_name or name], name, **attributes))
        return to_name or name

    def length(image: str, ends: list[int]) -> str:
        edge = node("Slice", image, [0] * 4, ends)
        is_image = node("Cast", node("Greater", edge, np.float32(-1)), to=TensorProto.INT64)
        return node("Reshape", node("ReduceSum", is_image), [1])

    row = node("Reshape", f"{OWN}row", [1])
    for value in inputs:
        own = node("Gather", value.name, row)
        if crops and value.name == "images":
            sides = [length(own, ends) for ends in ([1, 2**31, 1, 1], [1, 1, 2**31, 1])]
            own = node(
                "Slice", own, [0, 0], node("Max", node("Concat", *sides, axis=0), [1]), [1, 2]
            )
        node("Identity", own, to_name=ONE + value.name)
    node("Identity", FLOOR_CONSTANT, to_name=ONE + FLOOR_CONSTANT)
    before = len(nodes)
    results = [
        node("Identity", f"{OWN}goes_on"),
        *(node("Squeeze", ONE + v.name, [0]) for v in outputs),
    ]
    kinds = [TensorProto.BOOL, *(value.type.tensor_type.elem_type for value in outputs)]
    counter = [(f"{OWN}row", TensorProto.INT64), (f"{OWN}goes_on", TensorProto.BOOL)]
    loop_body = helper.make_graph(
        [*nodes[:before], *body.node, *nodes[before:]],
        "one_image",
        [helper.make_tensor_value_info(name, kind, []) for name, kind in counter],
        [
            helper.make_tensor_value_info(name, kind, None)
            for name, kind in zip(results, kinds, strict=True)
        ],
        [*body.initializer, *constants],
    )

    def batched(value: Any) -> Any:
        sides = [side.dim_value or None for side in value.type.tensor_type.shape.dim]
        return helper.make_tensor_value_info(
            value.name, value.type.tensor_type.elem_type, ["batch", *sides[1:]]
        )

    optional = [helper.make_tensor_value_info(FLOOR_CONSTANT, TensorProto.FLOAT, [])] * takes_floor
    graph = helper.make_graph(
        [
            helper.make_node("Shape", ["images"], ["rows"], end=1),
            helper.make_node("Squeeze", ["rows"], ["count"]),
            helper.make_node(
                "Loop", ["count", "always"], [v.name for v in outputs], body=loop_body
            ),
        ],
        GRAPH_NAME,
        [*map(batched, inputs), *optional],
        list(map(batched, outputs)),
        [
            numpy_helper.from_array(np.array(floor, "float32"), FLOOR_CONSTANT),
            numpy_helper.from_array(np.array(True), "always"),
        ],
    )
    opsets = [opset for opset in single.opset_import if not opset.domain]
    return helper.make_model(graph, opset_imports=opsets, ir_version=single.ir_version)


def body_of(whole: Any) -> Any:
    """Return the graph for one image as a model of its own. Its names keep their prefix `ONE`."""
    from onnx import helper

    body = whole.graph.node[-1].attribute[0].g

    def single(value: Any) -> Any:
        return helper.make_value_info(ONE + value.name, value.type)

    floor = helper.make_tensor_value_info(
        ONE + FLOOR_CONSTANT, whole.graph.initializer[0].data_type, []
    )
    graph = helper.make_graph(
        [node for node in body.node if not node.name.startswith(OWN)],
        body.name,
        [*(single(value) for value in whole.graph.input if value.name != FLOOR_CONSTANT), floor],
        list(map(single, whole.graph.output)),
        [constant for constant in body.initializer if not constant.name.startswith(OWN)],
    )
    return helper.make_model(graph, opset_imports=whole.opset_import, ir_version=whole.ir_version)


def put_body(whole: Any, single: Any) -> None:
    """Put a changed `body_of(whole)` back."""
    body = whole.graph.node[-1].attribute[0].g
    own = [node for node in body.node if node.name.startswith(OWN)]
    before = len(own) - len(body.output)
    constants = [constant for constant in body.initializer if constant.name.startswith(OWN)]
    del body.node[:], body.initializer[:]
    body.node.extend([*own[:before], *single.graph.node, *own[before:]])
    body.initializer.extend([*single.graph.initializer, *constants])
