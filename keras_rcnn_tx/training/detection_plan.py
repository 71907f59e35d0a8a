"""A Faster R-CNN's size, anchors and caps, chosen from its data, its device and its time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_rcnn_tx import backend, layers
from keras_rcnn_tx.data import DetectionData, Resize
from keras_rcnn_tx.data.images import round_up
from keras_rcnn_tx.models import FasterRCNN, TargetAssigner, load_backbone
from keras_rcnn_tx.training.budget import Budget

#: The side, in resized pixels, that the smaller objects of every class should have.
WANTED_OBJECT_SIDE = 22
#: The pixels an image may have in a run of ten minutes on a CPU, and in any run.
CPU_PIXELS, MOST_PIXELS = 384 * 512, 800 * 1100
PRESETS = ("small", "large", "paper")


def choose_image_size(
    data: DetectionData, budget: Budget, object_side: float = WANTED_OBJECT_SIDE
) -> tuple[int, int]:
    """Return the least (short, long) at which every class has `object_side`, if time allows it."""
    shorts = np.array([min(sample.size) for sample in data])
    elongation = np.array([max(sample.size) for sample in data]) / shorts
    sides, labels = _objects(data, 1 / shorts)
    shares = np.sqrt(sides.prod(axis=1))
    smallest = min(np.percentile(shares[labels == label], 20) for label in set(labels.tolist()))
    typical, longest = np.percentile(elongation, (50, 95))

    pixels = MOST_PIXELS
    if not backend.gpu():
        pixels = min(pixels, round(CPU_PIXELS * math.sqrt((budget.minutes or 30) / 10)))
    wanted = max(object_side / smallest, 480 if backend.gpu() else 256)
    # Enlarging adds no detail, but up to a point it gives small objects cells of their own.
    short = min(wanted, math.sqrt(pixels / typical), 2 * np.median(shorts))
    short = max(32 * round(short / 32), 64)
    return short, round_up(short * longest)


def choose_anchors(data: DetectionData, resize: Resize, strides: Sequence[int]) -> layers.Anchors:
    """Return anchors that span the sizes and the shapes of the resized boxes."""
    sides, _ = _objects(data, np.array([resize.scale(sample.size) for sample in data]))
    small, large = np.percentile(np.sqrt(sides.prod(axis=1)), (1, 99))
    flat, tall = np.percentile(np.log2(sides[:, 1] / sides[:, 0]), (2, 98))
    count = int(np.clip(math.ceil((tall - flat) / 1.1), 1, 7))
    middles = flat + (np.arange(count) + 0.5) * (tall - flat) / count
    smallest = float(np.clip(small, strides[0], 3 * strides[0]))
    ratios = [float(f"{2**middle:.2g}") for middle in middles]
    return layers.Anchors.spanning(smallest, max(large, 3 * strides[-1]), strides, ratios)


def plan_faster_rcnn(
    data: DetectionData,
    image_size: int | Sequence[int],
    preset: str,
    backbone: Any = None,
    weights: Any = "imagenet",
    **kwargs: Any,
) -> FasterRCNN:
    """Return a `FasterRCNN` of one of the `PRESETS`, with anchors and caps that suit `data`."""
    resize, large = Resize.of(image_size), preset == "large"
    backbone = backbone or ("resnet50" if large else "resnet18")
    most = max(len(sample.labels) for sample in data)
    kwargs.update(
        image_size=image_size, category_ids=data.category_ids, max_detections=max(100, 2 * most)
    )
    if preset == "paper":
        return FasterRCNN(data.class_names, backbone, weights=weights, form="paper", **kwargs)

    sides, _ = _objects(data, np.array([resize.scale(sample.size) for sample in data]))
    tiny = np.percentile(np.sqrt(sides.prod(axis=1)), 15) < 14
    trunk = load_backbone(backbone, weights, (4, 8, 16, 32) if large or tiny else (8, 16, 32))
    channels, proposals = (256, max(1000, 4 * most)) if large else (96, max(128, 6 * most))
    anchors = choose_anchors(data, resize, trunk.strides)
    crowd = int(np.percentile([len(sample.labels) for sample in data], 90))
    regions = min(max(256 if large else 64, round_up(5 * crowd)), 1024)
    if large:
        kwargs["roi_layer"] = layers.RoIAlign(7, [1 / stride for stride in trunk.strides])
        kwargs["box_head"] = layers.BoxHead(len(data.class_names))
    return FasterRCNN(
        data.class_names,
        trunk,
        pyramid=layers.FeaturePyramid(channels, name="pyramid"),
        rpn=layers.RPN(
            anchors, channels, candidates=max(600, 4 * proposals), proposals=proposals, name="rpn"
        ),
        region_assigner=TargetAssigner(layers.Matcher(), layers.BalancedSampler(regions, 0.5)),
        **kwargs,
    )


def _objects(data: DetectionData, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled (width, height) [N, 2] and the labels [N] of all objects."""
    sides = [
        (s.boxes[:, 2:] - s.boxes[:, :2])[~s.ignore] * k for s, k in zip(data, scales, strict=True)
    ]
    return np.concatenate(sides), np.concatenate([s.labels[~s.ignore] for s in data])
