"""Backbones: images in, feature maps out."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import keras

from keras_rcnn_tx.errors import InputError
from keras_rcnn_tx.models.backbones.backbone import Backbone, ImageNetBackbone, KerasBackbone
from keras_rcnn_tx.models.backbones.ecosystem import adopt_backbone
from keras_rcnn_tx.models.backbones.mobilenet import MobileNetV3
from keras_rcnn_tx.models.backbones.resnet import ResNet
from keras_rcnn_tx.models.backbones.vgg import VGG16
from keras_rcnn_tx.models.checkpoint import Checkpoint, fetch

#: For each name, its architecture and its ImageNet weights on the Hugging Face hub.
BACKBONES: dict[str, tuple[Callable[..., ImageNetBackbone], str]] = {
    "resnet18": (functools.partial(ResNet, 18), "timm/resnet18.a1_in1k"),
    "resnet50": (functools.partial(ResNet, 50), "timm/resnet50.a1_in1k"),
    "vgg16": (VGG16, "timm/vgg16.tv_in1k"),
    "mobilenetv3": (MobileNetV3, "timm/mobilenetv3_large_100.ra_in1k"),
}


def load_backbone(
    backbone: str | keras.Model,
    weights: str | os.PathLike[str] | None = "imagenet",
    strides: Sequence[int] | None = None,
) -> Backbone:
    """Return the backbone of this name with the given `strides`, or a Keras model as a backbone.

    `weights` is "imagenet", a timm checkpoint (hub id, folder or `.safetensors` file), or None for
    random weights. A model that you pass keeps its own weights; see `adopt_backbone`.
    """
    if not isinstance(backbone, str):
        return backbone if isinstance(backbone, Backbone) else adopt_backbone(backbone, strides)
    name = {hub_id: name for name, (_, hub_id) in BACKBONES.items()}.get(backbone, backbone)
    if name not in BACKBONES:
        raise InputError(f"There is no backbone '{name}'. Choose from {', '.join(BACKBONES)}.")
    model = BACKBONES[name][0](strides=strides)
    if weights is not None:
        checkpoint = checkpoint_of(name, weights)
        model.load_checkpoint(checkpoint)
        checkpoint.finish(model, spare=model.spare_tensors())
    return model


def checkpoint_of(backbone: str, weights: str | os.PathLike[str]) -> Checkpoint:
    source = BACKBONES[backbone][1] if weights == "imagenet" else weights
    try:
        path = Path(source) if Path(source).is_file() else fetch(source, "model.safetensors")
    except InputError as error:
        raise InputError(
            f"{error} The folder goes in weights= (--weights). For random weights, which need far "
            "more data, pass weights=None (--weights random)."
        ) from error
    return Checkpoint.open(path)
