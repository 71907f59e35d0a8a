"""Models that are small enough to train in a test."""

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.synthetic import SHAPES
from keras_rcnn_tx.models.base import seeded

SCENE = (64, 96)


def small_detector(class_names=SHAPES, **kwargs):
    layers = krt.layers
    with seeded(0):
        parts = {
            "backbone": krt.models.ResNet(10, strides=(8, 16), width=8),
            "pyramid": layers.FeaturePyramid(16),
            "rpn": layers.RPN(
                layers.Anchors([[16], [26]], [1], [8, 16]), 16, candidates=64, proposals=24
            ),
            "box_head": layers.BoxHead(len(class_names), [64]),
            "region_assigner": krt.models.TargetAssigner(
                layers.Matcher(), layers.BalancedSampler(24, 0.5)
            ),
            "image_size": SCENE,
            "seed": 0,
        }
    return krt.models.FasterRCNN(class_names, **{**parts, **kwargs})


def small_detr(class_names=SHAPES, **kwargs):
    with seeded(0):
        backbone = krt.models.ResNet(10, strides=(16,), width=8)
    sizes = {"width": 32, "num_heads": 2, "ff_width": 64, "encoder_layers": 1, "decoder_layers": 2}
    settings = {**sizes, "queries": 8, "dropout": 0.0, "image_size": SCENE, "seed": 0}
    return krt.models.DETR(class_names, backbone, **{**settings, **kwargs})


def small_transformer(vocabulary=12, **kwargs):
    sizes = {"width": 32, "num_heads": 2, "ff_width": 64, "encoder_layers": 1, "decoder_layers": 1}
    return krt.models.Transformer(vocabulary, **{**sizes, "seed": 0, **kwargs})
