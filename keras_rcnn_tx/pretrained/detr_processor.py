"""What transformers' `DetrImageProcessor` does to an image, as the settings of a `DETR`."""

from typing import Any, NamedTuple

import numpy as np

from keras_rcnn_tx.console import say
from keras_rcnn_tx.layers.canvas import IMAGENET_MEAN, IMAGENET_STD
from keras_rcnn_tx.pretrained.repository import Repository
from keras_rcnn_tx.runtime.errors import InputError

_USUAL: dict[str, Any] = {
    "do_resize": True,
    "size": {},
    "max_size": 1333,
    "resample": 2,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": np.divide(IMAGENET_MEAN, 255),
    "image_std": np.divide(IMAGENET_STD, 255),
    "do_pad": True,
    "pad_and_return_pixel_mask": True,
    "pad_size": None,
    "do_convert_annotations": True,
}
#: These change no pixel of an RGB image.
_IDLE = {
    *("data_format", "default_to_square", "device", "disable_grouping", "do_convert_rgb"),
    *("feature_extractor_type", "format", "image_processor_type", "input_data_format"),
    *("processor_class", "return_segmentation_masks", "return_tensors"),
}
#: The keys of each form of "size", and the `ProcessorResize` rule that it stands for.
_RULES = {("max_height", "max_width"): "within", ("height", "width"): "stretch"}


class Processing(NamedTuple):
    normalization: dict[str, Any]  # a backbone's keywords
    geometry: dict[str, Any]  # a DETR's


def read(repository: Repository) -> Processing:
    given = repository.optional_json("processor_config.json").get("image_processor")
    given = given or repository.optional_json("preprocessor_config.json")
    if not given:
        say(
            f"note: {repository.source} has no preprocessor_config.json, so images get DETR's usual "
            "size and normalisation. If it was tuned with others, save its image processor there."
        )
    kind = given.get("image_processor_type") or given.get("feature_extractor_type") or "Detr"
    if "Detr" not in str(kind) or "RTDetr" in str(kind):
        raise InputError(f"{repository.source} has image_processor_type={kind!r}, not DETR's.")
    given = {name: value for name, value in given.items() if value is not None}
    unknown = {k: v for k, v in given.items() if k not in (*_USUAL, *_IDLE) and k[:1] != "_"}
    repository.note_left_out(unknown, "how images are prepared, as they are by DETR's processor")
    settings = _USUAL | given

    def checked(name: str, convert: Any) -> Any:
        try:
            return convert(settings[name])
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(
                f"The image processor of {repository.source} has {name}={settings[name]!r}, which "
                f"cannot be used: {error}"
            ) from error

    factor = checked("rescale_factor", _positive) if settings["do_rescale"] else 1.0
    mean, std = np.zeros(3), np.ones(3)
    if settings["do_normalize"]:
        mean = checked("image_mean", lambda x: np.broadcast_to(np.asarray(x, float), 3))
        std = checked("image_std", lambda x: np.broadcast_to(_positive(x), 3))
    rule, sides = checked("size", lambda size: _sizing(size, settings["max_size"]))
    resizing = {
        "rule": rule if settings["do_resize"] else "keep",
        "upright": rule != "edges" and sides[0] > sides[1],
        "resample": checked("resample", range(6).index),
    }
    geometry = {"image_size": sorted(sides), "resizing": resizing}
    if settings["pad_size"] and given.get("do_pad", settings["pad_and_return_pixel_mask"]):
        frame = checked("pad_size", lambda size: _sides(size, ("height", "width")))
        if resizing["rule"] != "stretch" or frame != sides:
            geometry |= _padding(repository, frame, bool(settings["do_convert_annotations"]))
    return Processing({"mean": (mean / factor).tolist(), "std": (std / factor).tolist()}, geometry)


def _positive(value: Any) -> np.ndarray:
    if not (np.asarray(value, float) > 0).all():
        raise ValueError("it must be above 0.")
    return np.asarray(value, float)


def _sides(size: Any, keys: tuple[str, str]) -> list[int]:
    sides = [int(size[key]) for key in keys] if isinstance(size, dict) else list(map(int, size))
    if len(sides) != 2 or min(sides) < 32:
        raise ValueError("it needs two sides of 32 or more.")
    return sides


def _sizing(size: Any, max_size: int) -> tuple[str, list[int]]:
    """Return the rule that `size` stands for, and its two sides."""
    if isinstance(size, list):
        return "stretch", _sides(size, ("height", "width"))
    size = size if isinstance(size, dict) else {"shortest_edge": size}
    size = {key: value for key, value in size.items() if value is not None}
    for keys, rule in _RULES.items():
        if set(size) == set(keys):
            return rule, _sides(size, keys)
    edges = {"shortest_edge": 800, "longest_edge": max_size} | size
    if len(edges) > 2:
        raise ValueError(
            "it takes shortest_edge and longest_edge, max_height and max_width, or height and width."
        )
    short, long = _sides(edges, ("shortest_edge", "longest_edge"))
    return "edges", [min(short, long), long]


def _padding(repository: Repository, frame: list[int], moves_labels: bool) -> dict[str, Any]:
    if moves_labels:
        say(
            f"note: {repository.source} pads images to its pad_size, {frame[0]}×{frame[1]}. That "
            "teaches a model to give boxes as shares of the padded image, so they are read so; "
            "transformers' post-processing squeezes them. If its labels did not go through this "
            'processor, set "do_convert_annotations" to false in preprocessor_config.json.'
        )
    return {"padded_size": frame, "boxes_on_padding": moves_labels}
