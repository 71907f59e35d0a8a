"""Rounding an ONNX detector to 8 bits, as far as its answers on the user's images allow."""

import contextlib
import logging
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx import runtime
from keras_rcnn_tx.console import say
from keras_rcnn_tx.data import DetectionData, Sample
from keras_rcnn_tx.evaluation import score_detections
from keras_rcnn_tx.export import onnx_loop
from keras_rcnn_tx.runtime.engines import FLOOR_CONSTANT
from keras_rcnn_tx.runtime.errors import InputError

#: So many inputs set the ranges, and so many images show what is lost.
CALIBRATION_INPUTS, SCORED_IMAGES = 24, 64
#: The AP that may be lost. Without labels, the float model's own answers stand in, and are harder to match.
MOST_LOST, MOST_LOST_UNLABELLED = 0.007, 0.1
#: The shares of the layers that stay in float, the most sensitive first, until little enough is lost.
SHARES_IN_FLOAT = (0, 0.1, 0.25, 0.5, 0.75)
#: A matrix product gains by int8 from so many multiplications for each value that goes in or out.
LEAST_PRODUCTS_A_VALUE = 64


def quantize(path: Path, images: Any) -> None:
    """Rewrite the float32 export at `path`."""
    import onnx

    exact, whole = runtime.load(path), onnx.load(path)
    data, is_labelled = _scored_on(exact, images)
    before, inputs = _ap(exact, data), _inputs(exact, data)
    single = onnx_loop.body_of(whole)
    layers = _by_sensitivity(single, inputs[:4])
    for share in SHARES_IN_FLOAT:
        rounded = layers[round(share * len(layers)) :]
        onnx_loop.put_body(whole, _rounded(single, rounded, inputs))
        onnx.save(whole, path)
        after = _ap(runtime.load(path), data)
        say(
            f"{len(rounded)} of {len(layers)} layers in int8: {_change(before, after, data, is_labelled)}"
        )
        if before - after <= (MOST_LOST if is_labelled else MOST_LOST_UNLABELLED):
            return
    raise InputError(
        "This model loses too much in int8, so the export was not kept. Leave out --int8."
    )


def report(exact: Any, rounded: Any, images: Any) -> None:
    data, is_labelled = _scored_on(exact, images)
    say(f"In int8: {_change(_ap(exact, data), _ap(rounded, data), data, is_labelled)}")


def _change(before: float, after: float, data: DetectionData, is_labelled: bool) -> str:
    if is_labelled:
        return f"AP {before:.3f} before and {after:.3f} after, on {len(data)} images."
    return f"AP {after:.3f} against the float model's own answers, on {len(data)} images without labels."


def _scored_on(exact: Any, images: Any) -> tuple[DetectionData, bool]:
    """Return some of `images`, with their own labels or else with the float model's surer answers."""
    if isinstance(images, DetectionData) and images.has_objects:
        return images.classes_in_turn()[:SCORED_IMAGES].readable(), True
    images = [image.image if isinstance(image, Sample) else image for image in images]
    images = images[:: max(len(images) // SCORED_IMAGES, 1)][:SCORED_IMAGES]
    found, samples = exact.detect(images, 0), []
    floor = max((f.scores.max(initial=0) for f in found), default=0) / 2
    for image, every in zip(images, found, strict=True):
        # What nearly reaches the floor may fairly fall on either side of it.
        near = every[every.scores >= 0.7 * floor]
        samples.append(Sample(image, near.image_size, near.boxes, near.labels, near.scores < floor))
    if not (data := DetectionData(samples, list(exact.class_names))).has_objects:
        raise InputError("There are no images to calibrate on in which the model finds anything.")
    return data, False


def _ap(model: Any, data: DetectionData) -> float:
    scores = score_detections(model.detect(data, 0), data)
    return float(
        np.mean([scores[n] for n in ("ap", "mask_ap", "keypoint_ap") if scores.get(n) is not None])
    )


def _inputs(exact: Any, data: DetectionData) -> list[dict[str, np.ndarray]]:
    """Return what the graph is given for these images, be they whole, tiles, or with proposals."""
    seen, graph = [], exact.graph

    def noting(min_score: Any, **inputs: np.ndarray) -> Any:
        images = inputs["images"]
        own = inputs | {"images": images[:, images[0, :, 0, 0] > -1][:, :, images[0, 0, :, 0] > -1]}
        own[FLOOR_CONSTANT] = np.array(0.5, "float32")
        seen.append({onnx_loop.ONE + name: value for name, value in own.items()})
        return graph(min_score=min_score, **inputs)

    exact.graph = noting
    stream = exact.stream(data, 0.5)
    while len(seen) < CALIBRATION_INPUTS and next(stream, None) is not None:
        pass
    exact.graph = graph
    return seen[:: max(len(seen) // CALIBRATION_INPUTS, 1)]


def _by_sensitivity(single: Any, inputs: Sequence[Any]) -> list[str]:
    """Return the layers that are worth rounding, first those whose input has the farthest outliers."""
    import onnx
    import onnxruntime

    sides = {constant.name: constant.dims for constant in single.graph.initializer}
    has_groups = any(a.name == "group" and a.i > 1 for n in single.graph.node for a in n.attribute)

    def is_wide(node: Any) -> bool:
        """Rounding costs a pass over a layer's inputs and outputs, which only a wide one repays."""
        weights = sides.get(node.input[1], ()) if node.op_type in ("Conv", "MatMul", "Gemm") else ()
        if len(weights) < 2 or min(weights[:2]) < 16 or math.prod(weights) < 2048:
            return False
        if node.op_type != "Conv":
            return math.prod(weights) / sum(weights) >= LEAST_PRODUCTS_A_VALUE
        # Depthwise convolutions stay in float, and would break the chain at every 1×1 one.
        return not has_groups or math.prod(weights[2:]) > 1

    layers = list(filter(is_wide, single.graph.node))
    if not layers:
        raise InputError(
            "This model has no layer that is wide enough to gain by int8. Leave out --int8."
        )
    names, probe = list(dict.fromkeys(node.input[0] for node in layers)), onnx.ModelProto()
    probe.CopyFrom(single)
    probe.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    session = onnxruntime.InferenceSession(
        probe.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    peaks = [[abs(x).max() / (x.std() + 1e-9) for x in session.run(names, one)] for one in inputs]
    peak = dict(zip(names, np.max(peaks, axis=0), strict=True))
    return [node.name for node in sorted(layers, key=lambda node: -peak[node.input[0]])]


def _rounded(single: Any, layers: Sequence[str], inputs: Sequence[Any]) -> Any:
    """Convolutions get fixed ranges, so that a chain of them stays in 8 bits. Products find their own."""
    import onnx
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        waiting = iter(inputs)

        def get_next(self) -> Any:
            return next(self.waiting, None)

    chosen = [node for node in single.graph.node if node.name in layers]
    convolutions = [node.name for node in chosen if node.op_type == "Conv"]
    # Without VNNI, a processor's sums overflow unless the weights keep to 7 bits.
    shared = {
        "per_channel": True,
        "reduce_range": True,
        "weight_type": quantization.QuantType.QInt8,
    }
    with tempfile.TemporaryDirectory() as folder, _without_advice():
        onnx.save(single, path := Path(folder, "model.onnx"))
        if convolutions:
            nodes = _with_sums(single, convolutions)
            quantization.quantize_static(
                path,
                path,
                Reader(),
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_quantize=nodes,
                op_types_to_quantize=["Conv", "Add", "Relu"],
                **shared,
            )
        if products := [node.name for node in chosen if node.op_type != "Conv"]:
            # It first makes each Gemm a MatMul, under a longer name.
            nodes = [*products, *(f"{name}_MatMul" for name in products)]
            options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            quantization.quantize_dynamic(
                path, path, ["MatMul"], nodes_to_quantize=nodes, extra_options=options, **shared
            )
        return onnx.load(path)


def _with_sums(single: Any, convolutions: list[str]) -> list[str]:
    """Add the ReLUs and the residual sums that lie between these."""
    names, rounded = set(convolutions), set[str]()
    for node in single.graph.node:
        if node.op_type in ("Add", "Relu") and rounded.issuperset(node.input):
            names.add(node.name)
        if node.name in names:
            rounded.update([*node.output, node.input[0]])
    return sorted(names)


@contextlib.contextmanager
def _without_advice() -> Iterator[None]:
    """The quantizer logs that a graph should be prepared as this one already is."""

    def is_kept(note: logging.LogRecord) -> bool:
        return note.levelno > logging.WARNING

    logging.getLogger().addFilter(is_kept)
    try:
        yield
    finally:
        logging.getLogger().removeFilter(is_kept)
