"""Backbones from `keras.applications`, KerasHub and KerasCV, each with its own input scaling."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx.backend import to_numpy
from keras_rcnn_tx.console import say
from keras_rcnn_tx.errors import InputError
from keras_rcnn_tx.layers.canvas import IMAGENET_MEAN, IMAGENET_STD
from keras_rcnn_tx.models.backbones.backbone import KerasBackbone, probed_strides

#: A pattern for the names of each family's models, and its module in `keras.applications`.
APPLICATIONS = {
    r"resnet\d+": "resnet",
    r"resnet\d+v2": "resnet_v2",
    r"vgg1[69]": "vgg16",
    r"densenet\d*": "densenet",
    r"mobilenet_.*": "mobilenet",
    r"mobilenetv2_.*": "mobilenet_v2",
    r"mobilenetv3.*": "mobilenet_v3",
    r"efficientnet.*": "efficientnet",
    r"convnext.*": "convnext",
    r"nasnet.*": "nasnet",
    r"xception|inception_.*": "inception_v3",
}
STRIDES = (4, 8, 16, 32)


def adopt(model: keras.Model, strides: Sequence[int] | None = None) -> KerasBackbone:
    """Return `model` as a backbone. One of a known library gives its maps at `strides`.

    Its batch norm is frozen if it has been trained, since a detector's batches are too small to
    estimate it. Any other model keeps its outputs, and gets pixels in 0..255.
    """
    library = type(model).__module__.partition(".")[0]
    family = next(
        (f for name, f in APPLICATIONS.items() if re.fullmatch(name, model.name.lower())), ""
    )
    if library == "keras_hub":
        scaling = _hub_scaling(model)
        model = getattr(model, "backbone", model)
        maps = list(getattr(model, "pyramid_outputs", {}).values())
    elif library == "keras_cv":
        scaling = {} if getattr(model, "include_rescaling", True) else {"std": (255,) * 3}
        levels = model.pyramid_level_inputs.values()
        maps = [model.get_layer(name).output for name in levels]
    elif family and len(model.outputs) == 1:
        scaling, maps = _scaling(getattr(keras.applications, family).preprocess_input), []
    else:
        return KerasBackbone(model)
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization) and layer.moving_mean.numpy().any():
            layer.trainable = False
    return KerasBackbone(_tapped(model, maps, strides or STRIDES), **scaling)


def _tapped(model: keras.Model, maps: list[Any], strides: Sequence[int]) -> keras.Model:
    """Return the part of `model` that gives its last map at each of `strides`."""
    layers = [layer for layer in model.layers if not isinstance(layer, keras.layers.ZeroPadding2D)]
    maps = maps or [x for layer in layers for x in keras.tree.flatten(layer.output) if x.ndim == 4]
    if not maps:
        raise InputError(f"The backbone '{model.name}' has no feature maps [B, H, W, C].")
    found = probed_strides(keras.Model(model.inputs[0], maps, name=model.name))
    last = dict(zip(found, maps, strict=True))
    nearest = {min(last, key=lambda have: abs(math.log(have / want))) for want in strides}
    return keras.Model(model.inputs[0], [last[s] for s in sorted(nearest)], name=model.name)


def _scaling(preprocess: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    """Return the mean, the deviation and the order of the colours that `preprocess` uses."""
    pixels = np.array([[0, 0, 0], [255, 255, 255], [255, 0, 0]], float).reshape(3, 1, 1, 3)
    black, white, red = to_numpy(preprocess(pixels)).reshape(3, 3)
    bgr = bool(red[2] > black[2])
    std = 255 / (white - black)
    mean, std = (values[:: -1 if bgr else 1].tolist() for values in (-black * std, std))
    return {"mean": mean, "std": std, "bgr": bgr}


def _hub_scaling(model: keras.Model) -> dict[str, Any]:
    converter = getattr(getattr(model, "preprocessor", None), "image_converter", None)
    if converter is None:
        say(
            "note: a bare KerasHub backbone does not record its input scaling, so it gets "
            "ImageNet's. Pass the preset's ImageClassifier to use its own."
        )
        return {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
    scale = 1 if converter.scale is None else np.asarray(converter.scale)
    offset = 0 if converter.offset is None else np.asarray(converter.offset)
    return _scaling(lambda pixels: pixels * scale + offset)
