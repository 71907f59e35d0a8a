"""What is exported of a detector and of a translator, and what shows that it works."""

import base64
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.data.synthetic import draw_scenes
from keras_rcnn_tx.layers.detection_filter import FLOOR
from keras_rcnn_tx.models import Detector, SearchOptions, Translator
from keras_rcnn_tx.models.translation.generation import search_in_graph
from keras_rcnn_tx.runtime.boxes import overlaps
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.selective_search import SelectiveSearch

#: An engine's scores may differ by this much from the model's.
TOLERANCE, INT8_TOLERANCE = 0.02, 0.15
#: No stride divides these sides, which is where converters go wrong.
TRIAL_SIZE = (91, 123)


class Plan(NamedTuple):
    task: str
    graphs: Mapping[str, Callable[..., Any]]  # "serve" is for users who run it themselves
    shapes: Mapping[str, tuple[int | None, ...]]  # of each input
    settings: Mapping[str, Any]  # the arguments of the runtime's class
    trial: Mapping[str, np.ndarray]  # inputs on which the export is tried
    agree: Callable[[Any, Any, float], bool]  # of both sides' outputs for those, and a tolerance
    floor: float | None = None  # if there is one, it is the last argument of "serve"
    files: Mapping[str, bytes] = {}


def planner_of(model: Any) -> Callable[..., Plan]:
    if not isinstance(model, Detector | Translator):
        raise InputError(f"A {type(model).__name__} is neither a detector nor a translator.")
    return _detector if isinstance(model, Detector) else _translator


def _detector(model: Detector) -> Plan:
    settings = {k: v for k, v in vars(model.pipeline()).items() if k not in ("run", "batch_size")}
    settings |= {k: getattr(model, k) for k in ("category_ids", "min_score", "trained_on")}
    settings["class_min_scores"] = list((model.class_min_scores or {}).items())
    [scene] = draw_scenes(1, TRIAL_SIZE)
    shapes: dict[str, Any] = {"images": (None, None, None, 3)}
    trial = {"images": np.array([scene.image], "float32")}
    if proposer := settings["proposer"]:
        shapes["proposals"], trial["proposals"] = (
            (None, None, 4),
            np.array([scene.boxes], "float32"),
        )
        settings["proposer"] = proposer if type(proposer) is SelectiveSearch else "own"

    def graph(min_score: Tensor, **inputs: Tensor) -> dict[str, Tensor]:
        with FLOOR.set(min_score):
            return model(inputs if proposer else inputs["images"], training=False)

    return Plan(
        "detect", {"serve": graph}, shapes, settings, trial, _same_best_box, model.min_score
    )


def _same_best_box(ours: Any, theirs: Any, tolerance: float) -> bool:
    """Rounding may reorder boxes of like scores, so only one that stands out must be there."""
    scores = ours["confidence"][0]
    stands_out = scores[0] > scores[-1] + tolerance
    is_there = overlaps(ours["boxes"][0, :1], theirs["boxes"][0]).max() > min(
        0.9, 1 - 3 * tolerance
    )
    return abs(theirs["confidence"].max() - scores[0]) < tolerance and (is_there or not stands_out)


def _translator(model: Translator, beam_size: int = 4, prefix: str | None = None) -> Plan:
    graphs = {"serve": functools.partial(search_in_graph, model, SearchOptions(beam_size))}
    settings = {k: getattr(model, k) for k in ("tokenizer", "max_source_length", "trained_on")}
    settings |= {"beam_size": beam_size, "prefix": model.prefix if prefix is None else prefix}
    if beam_size > 1:
        graphs["greedy"] = functools.partial(search_in_graph, model, SearchOptions(1))
    files = {}
    if model.tokenizer:
        files["tokenizer.json"] = json.dumps(model.tokenizer.get_config()).encode()
        files["tokenizer.model"] = base64.b64decode(model.tokenizer.model)

    def agree(ours: Any, theirs: Any, tolerance: float) -> bool:
        return np.allclose(ours["scores"], theirs["scores"], atol=tolerance)

    trial = {"source": np.array([[model.source_size - 1, model.end_id]], "int32")}
    return Plan("translate", graphs, {"source": (None, None)}, settings, trial, agree, files=files)
