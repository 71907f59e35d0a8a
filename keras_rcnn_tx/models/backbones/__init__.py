"""Backbones: images in, feature maps out."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_rcnn_tx.layers import VisionTransformer
from keras_rcnn_tx.models.backbones.backbone import Backbone, ImageNetBackbone, KerasBackbone
from keras_rcnn_tx.models.backbones.dinov2 import FINEST_OVERVIEW, DINOv2
from keras_rcnn_tx.models.backbones.ecosystem import adopt_backbone
from keras_rcnn_tx.models.backbones.mobilenet import MobileNetV3
from keras_rcnn_tx.models.backbones.resnet import ResNet
from keras_rcnn_tx.models.backbones.vgg import VGG16
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.weights.hub import ModelFiles
from keras_rcnn_tx.weights.tensors import Checkpoint

#: For each name, its architecture and its ImageNet weights on the Hugging Face hub.
BACKBONES: dict[str, tuple[Callable[..., ImageNetBackbone], str]] = {
    "resnet18": (functools.partial(ResNet, 18), "timm/resnet18.a1_in1k"),
    "resnet50": (functools.partial(ResNet, 50), "timm/resnet50.a1_in1k"),
    "vgg16": (VGG16, "timm/vgg16.tv_in1k"),
    "mobilenetv3": (MobileNetV3, "timm/mobilenetv3_large_100.ra_in1k"),
}
DINOV2 = "facebook/dinov2-small"


def load_backbone(
    backbone: str | keras.Model,
    weights: str | os.PathLike[str] | None = "imagenet",
    strides: Sequence[int] | None = None,
) -> Backbone:
    """Return the backbone of this name with the given `strides`, or a Keras model as a backbone.

    `weights` is "imagenet", a timm checkpoint (hub id, `id@revision`, folder or `.safetensors`
    file), or None for random weights. A model that you pass keeps its own; see `adopt_backbone`.
    """
    if not isinstance(backbone, str):
        return backbone if isinstance(backbone, Backbone) else adopt_backbone(backbone, strides)
    if backbone in ("dinov2", DINOV2):
        fine = [stride for stride in strides or (8,) if stride <= FINEST_OVERVIEW]
        detail = load_backbone("resnet18", weights and "imagenet", fine) if fine else None
        return load_dinov2(DINOV2 if weights == "imagenet" else weights, strides, detail)
    name = {hub_id: name for name, (_, hub_id) in BACKBONES.items()}.get(backbone, backbone)
    if name not in BACKBONES:
        raise InputError(
            f"There is no backbone '{name}'. Choose from {listing([*BACKBONES, 'dinov2'])}."
        )
    if weights is None:
        return BACKBONES[name][0](strides=strides)
    checkpoint, normalization = _weights_of(name, weights)
    model = BACKBONES[name][0](strides=strides, **normalization)
    model.load_checkpoint(checkpoint)
    checkpoint.finish(model, spare=model.spare_tensors())
    return model


def load_dinov2(
    weights: str | os.PathLike[str] | None = DINOV2,
    strides: Sequence[int] | None = None,
    detail: Backbone | None = None,
    grid: int = 20,
) -> DINOv2:
    """Return a frozen DINOv2 from a hub id or a folder, or with None a small one with random weights.

    It sees each image as `grid` × `grid` patches. For `strides` and `detail` see `DINOv2`.
    """
    if weights is None:
        return DINOv2(strides, detail, VisionTransformer(grid, name="transformer"))
    files = ModelFiles(weights)
    config = files.json("config.json")
    if (kind := config.get("model_type")) != "dinov2":
        raise InputError(f"{weights} has the architecture {kind!r}, not 'dinov2'.")
    if (config.get("hidden_act", "gelu"), config.get("layer_norm_eps", 1e-6)) != ("gelu", 1e-6):
        raise InputError(f"{weights} must have DINOv2's own hidden_act and layer_norm_eps.")
    sizes = ("patch_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
    transformer = VisionTransformer(grid, *(config[size] for size in sizes), name="transformer")
    model = DINOv2(strides, detail, transformer)
    model.load_checkpoint(Checkpoint.open(files.path("model.safetensors")))
    return model


def checkpoint_of(backbone: str, weights: str | os.PathLike[str]) -> Checkpoint:
    return _weights_of(backbone, weights)[0]


def _weights_of(
    backbone: str, weights: str | os.PathLike[str]
) -> tuple[Checkpoint, dict[str, Any]]:
    """Return a timm checkpoint, and the mean and deviation of the pixels that it was trained on."""
    source = BACKBONES[backbone][1] if weights == "imagenet" else weights
    if Path(source).is_file():
        return Checkpoint.open(Path(source)), {}
    try:
        files = ModelFiles(source)
        path, config = files.path("model.safetensors"), files.optional_json("config.json")
    except InputError as error:
        raise InputError(
            f"{error} A folder goes in weights= (--weights). For random weights, which need far "
            "more data, pass weights=None (--weights random)."
        ) from error
    # A variant may have the same tensors, and pad or pool in another way.
    expected = Path(BACKBONES[backbone][1]).stem
    if (found := config.get("architecture", expected)) != expected:
        raise InputError(
            f"{source} has the architecture {found!r}, but the backbone {backbone} is {expected!r}."
        )
    trained = config.get("pretrained_cfg", config)
    keys = [key for key in ("mean", "std") if key in trained]
    return Checkpoint.open(path), {key: [255 * x for x in trained[key]] for key in keys}
