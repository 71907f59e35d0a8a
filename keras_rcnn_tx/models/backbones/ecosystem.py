"""Backbones from `keras.applications`, KerasHub and KerasCV, each with its own input scaling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx.backend.private import all_layers
from keras_rcnn_tx.models.backbones.backbone import KerasBackbone, probed_strides
from keras_rcnn_tx.runtime.arrays import to_numpy
from keras_rcnn_tx.runtime.errors import InputError

#: The end of a layer's name that only one family has, and its module in `keras.applications`. The
#: first that is found counts. A model's own name is no guide, since anyone may change it.
APPLICATIONS = {
    "conv2_block1_preact_bn": "resnet_v2",
    "conv2_block1_concat": "densenet",
    "conv2_block1_1_bn": "resnet",
    "block1_conv1_bn": "xception",
    "block1_pool": "vgg16",
    "conv_dw_1_bn": "mobilenet",
    "expanded_conv_depthwise_BN": "mobilenet_v2",
    "expanded_conv_depthwise_bn": "mobilenet_v3",
    "block1a_project_conv": "efficientnet",
    "_stage_0_block_0_depthwise_conv": "convnext",
    "stem_bn1": "nasnet",
    "mixed0": "inception_v3",
    "mixed_5b": "inception_resnet_v2",
}
#: These have their scaling inside, unless they are built with `include_preprocessing=False`.
SCALED_INSIDE = ("mobilenet_v3", "efficientnet", "convnext")
STRIDES = (4, 8, 16, 32)
HOW_TO_SCALE = (
    "Say how its pixels were scaled in training, as (pixels in 0..255 - mean) / std: "
    "krt.models.adopt_backbone(model, mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375)) "
    "for ImageNet's usual values."
)


def adopt_backbone(
    model: keras.Model,
    strides: Sequence[int] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> KerasBackbone:
    """Return `model` as a backbone. One of a known library gives its maps at `strides`.

    It gets (pixels - `mean`) / `std`. These default to the library's own, and are asked for where
    the model does not tell. Its batch norm is frozen if it has been trained, since a detector's
    batches are too small to estimate it. Any other model keeps its outputs, and gets 0..255.
    """
    library, layers = type(model).__module__.partition(".")[0], all_layers(model)
    names = [layer.name for layer in layers]
    family = next((f for end, f in APPLICATIONS.items() if any(n.endswith(end) for n in names)), "")
    given = {key: v for key, v in (("mean", mean), ("std", std)) if v is not None}
    maps: list[Any] | None = None
    if library == "keras_hub":
        scaling = given or _hub_scaling(model)
        model = getattr(model, "backbone", model)
        maps = list(getattr(model, "pyramid_outputs", {}).values())
    elif library == "keras_cv":
        scaling = given or (
            {} if getattr(model, "include_rescaling", True) else {"std": (255,) * 3}
        )
        levels = model.pyramid_level_inputs.values()
        maps = [model.get_layer(name).output for name in levels]
    elif family:
        scaling = given or _application_scaling(model, family)
        # Whoever cut an application, or wrapped it, has chosen its outputs.
        is_nested = any(isinstance(layer, keras.Model) for layer in model.layers)
        if not (is_nested or len(model.outputs) > 1 or model.name.startswith("functional")):
            maps = []
    else:
        return KerasBackbone(model, **given)  # type: ignore[arg-type]
    for layer in layers:
        if isinstance(layer, keras.layers.BatchNormalization) and layer.moving_mean.numpy().any():
            layer.trainable = False
    if maps is not None:
        model = _tapped(model, maps, strides or STRIDES)
    return KerasBackbone(model, **scaling)


def _application_scaling(model: keras.Model, family: str) -> dict[str, Any]:
    if _scales_itself(model):
        return {}
    if family in SCALED_INSIDE:
        raise InputError(f"The backbone '{model.name}' has no preprocessing. {HOW_TO_SCALE}")
    return _scaling(getattr(keras.applications, family).preprocess_input)


def _scales_itself(model: keras.Model) -> bool:
    """Return whether anything but padding comes before the first convolution."""
    idle = (keras.layers.InputLayer, keras.layers.ZeroPadding2D)
    steps = getattr(model, "operations", model.layers)
    first = next(step for step in steps if not isinstance(step, idle))
    if isinstance(first, keras.Model):
        return _scales_itself(first)
    return not isinstance(first, keras.layers.Conv2D)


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
        raise InputError(
            "A bare KerasHub backbone does not record its input scaling. Pass the preset's "
            f"ImageClassifier, which does. Or else: {HOW_TO_SCALE}"
        )
    scale = 1 if converter.scale is None else np.asarray(converter.scale)
    offset = 0 if converter.offset is None else np.asarray(converter.offset)
    return _scaling(lambda pixels: pixels * scale + offset)
