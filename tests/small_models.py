"""Models that are small enough to train in a test."""

import numpy as np

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.synthetic import SHAPES, SKELETON
from keras_rcnn_tx.models.parts import seeded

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


def near_boxes(scenes, count=48, seed=0):
    """Proposals that need no search: boxes scattered around the objects, and anywhere."""
    rng, proposals = np.random.default_rng(seed), []
    for scene in scenes:
        near = rng.choice(scene.boxes, count // 2) + rng.uniform(-4, 4, (count // 2, 4))
        corners = rng.uniform(0, np.array(scene.size[::-1]) - 20, (count // 2, 2))
        anywhere = np.hstack([corners, corners + rng.uniform(12, 28, corners.shape)])
        proposals.append(np.vstack([near, anywhere]))
    return scenes.with_proposals(proposals)


def small_forerunner(kind, class_names=SHAPES, **kwargs):
    layers = krt.layers
    with seeded(0):
        parts = {"backbone": krt.models.ResNet(10, strides=(4,), width=16)}
        head = layers.BoxHead if kind is krt.models.FastRCNN else layers.SVMHead
        parts["box_head"] = head(len(class_names), [64])
        parts["region_assigner"] = krt.models.TargetAssigner(
            layers.Matcher(), layers.BalancedSampler(16, 0.5)
        )
    if kind is krt.models.RCNN:
        parts["warp_size"] = 16
    search = krt.data.SelectiveSearch(48, side=80)
    return kind(class_names, image_size=SCENE, proposer=search, seed=0, **{**parts, **kwargs})


def small_dinov2(class_names=SHAPES, **kwargs):
    """The parts that `train_detector` chooses for large objects."""
    layers, losses = krt.layers, krt.models.detection.losses
    with seeded(0):
        transformer = layers.VisionTransformer(4, 8, width=8, depth=1, num_heads=2)
        transformer.build((None, 32, 32, 3))
        transformer.trainable = False
        detail = krt.models.ResNet(10, strides=(8,), width=8)
        parts = {
            "backbone": krt.models.DINOv2((8, 16), detail, transformer),
            "roi_layer": layers.RoIAlign(5, [1 / 8], 1, margin=1),
            "box_head": layers.EdgeHead(len(class_names), [32], 16, margin=1),
            "region_assigner": krt.models.TargetAssigner(
                layers.Matcher(), layers.BalancedSampler(24, 0.5), near_misses=8
            ),
            "losses": {"class_loss": losses.overlap_class_loss, "box_loss": losses.giou_loss},
            "refinements": 1,
        }
    return small_detector(class_names, **{**parts, **kwargs})


def small_mask_rcnn(**kwargs):
    layers = krt.layers
    with seeded(0):
        parts = {
            "mask_head": layers.FineMaskHead(
                layers.RoIAlign(6, [1 / 8], 1), 18, 4, 16, 1, regions=4
            ),
            "keypoint_head": layers.KeypointHead(
                layers.RoIAlign(6, [1 / 8], 1), 3, channels=16, depth=2, regions=4
            ),
            "keypoints": SKELETON,
            "max_detections": 10,
        }
    return small_detector(**{**parts, **kwargs})
