"""Find objects with the exported detector beside this file, in each photo's own pixels.

    python THIS_FILE IMAGE... [--min-score X]

In Python, `load()(images, min_score)` gives a `Detections` for each image. It needs Python 3.14, NumPy,
Pillow, and ONNX Runtime or TensorFlow; selective search also needs opencv-contrib-python-headless.
HEIC files need pillow-heif, and colour files of more than 8 bits need imagecodecs and tifffile.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_rcnn_tx.data.detecting import Pipeline, each_image
from keras_rcnn_tx.data.detection_data import Sample
from keras_rcnn_tx.data.frames import Frames, place_as_json
from keras_rcnn_tx.errors import InputError

# An export fills these in.
GRAPH = ""
SETTINGS: dict[str, Any] = {}
MIN_SCORE = 0.0


def own_proposer(image: Any) -> Any:
    raise InputError("This model's proposals came from a function of your own. Pass proposals=.")


def open_graph() -> Callable[..., dict[str, Any]]:
    path = str(Path(__file__).parent / GRAPH)
    if GRAPH == ".":
        saved = __import__("tensorflow").saved_model.load(path)
        return lambda **inputs: {k: v.numpy() for k, v in saved.serve(*inputs.values()).items()}
    runtime = __import__("onnxruntime")
    session = runtime.InferenceSession(path, providers=runtime.get_available_providers())
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))


def load(batch_size: int = 1) -> Callable[..., list[Any]]:
    graph = open_graph()

    def run(inputs: Any) -> dict[str, Any]:
        return graph(**inputs) if isinstance(inputs, dict) else graph(images=inputs)

    def detect(images: Any, min_score: float = MIN_SCORE, proposals: Any = None) -> list[Any]:
        if min_score < MIN_SCORE:
            raise InputError(f"The graph was exported with no scores below {MIN_SCORE}.")
        if proposals is not None:
            pairs = zip(each_image(images), proposals, strict=True)
            images = [replace(Sample.unlabelled(image), proposals=p) for image, p in pairs]
        return list(Pipeline(run, batch_size=batch_size, **SETTINGS).stream(images, min_score))

    return detect


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the objects in each image as JSON.")
    parser.add_argument("images", nargs="+", metavar="IMAGE")
    parser.add_argument("--min-score", type=float, default=max(MIN_SCORE, 0.5), metavar="X")
    args = parser.parse_args()
    try:
        frames = Frames(args.images, SETTINGS["stretch_deep"])
        results = zip(frames.places, load()(frames, args.min_score), strict=True)
    except InputError as error:
        parser.error(str(error))
    print(json.dumps([place_as_json(*place) | found.as_json() for place, found in results]))
