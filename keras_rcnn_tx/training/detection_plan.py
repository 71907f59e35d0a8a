"""A detector's size, tiles, anchors and caps, chosen from its data, its device and its time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_rcnn_tx import backend, devices, layers
from keras_rcnn_tx.data import DetectionBatches, DetectionData, Resize, SelectiveSearch, Tiling
from keras_rcnn_tx.data.crop_batches import most_in_a_window
from keras_rcnn_tx.data.overlap import overlaps
from keras_rcnn_tx.data.resizing import round_up
from keras_rcnn_tx.data.tiling import LEVEL_STEP
from keras_rcnn_tx.models import (
    RCNN,
    Detector,
    FasterRCNN,
    FastRCNN,
    ProposalDetector,
    SPPNet,
    TargetAssigner,
    load_backbone,
)
from keras_rcnn_tx.ops import cell_anchors
from keras_rcnn_tx.training.budget import Budget

#: The side, in resized pixels, that the smaller objects of every class should have.
WANTED_OBJECT_SIDE = 22
#: Objects that would be smaller than this call for tiles.
LEAST_OBJECT_SIDE = 12
#: The pixels an image may have in a run of ten minutes on a CPU, and in any run.
CPU_PIXELS, MOST_PIXELS = 384 * 512, 800 * 1100
#: What a step needs in 16 bits, as the presets "small" and "large" do.
BYTES_A_PIXEL = {"light": 700, "heavy": 2300}
PRESETS = ("small", "large", "paper")
ON_PROPOSALS: dict[str, Any] = {"fast-rcnn": FastRCNN, "sppnet": SPPNet, "rcnn": RCNN}
#: Each backbone's arithmetic for a pixel, as far as stride 16.
FLOPS_A_PIXEL = {"resnet18": 5.6e4, "resnet50": 1.3e5, "vgg16": 6.1e5, "mobilenetv3": 2e4}
#: The seconds that selective search takes on one core, at its default side.
SEARCH_SECONDS = 0.3


def choose_image_size(
    data: DetectionData, budget: Budget, object_side: float = WANTED_OBJECT_SIDE
) -> tuple[int, int]:
    """Return the least (short, long) at which every class has `object_side`, if time allows it."""
    shorts = np.array([min(sample.size) for sample in data])
    elongation = np.array([max(sample.size) for sample in data]) / shorts
    # A strip among the photos shrinks to fit, and must not set the size of them all.
    typical, longest = np.percentile(elongation, (50, 95), method="lower")
    longest, pixels = min(longest, 3 * typical), MOST_PIXELS
    if not devices.has_card():
        affordable = CPU_PIXELS * (2 if backend.gpu() else 1)
        pixels = min(pixels, round(affordable * math.sqrt((budget.minutes or 30) / 10)))
    needed, own = object_side / _small_side(data, 1 / shorts), np.median(shorts)
    # Enlarging adds no detail and costs steps, but it gives the smallest objects cells of their own.
    wanted = max(min(needed, own), 0.75 * needed, 480 if devices.has_card() else 256)
    short = min(wanted, math.sqrt(pixels / typical), 2 * own)
    short = max(32 * round(short / 32), 64)
    return short, round_up(max(min(short * longest, 3 * pixels / short), short))


def bytes_an_image(model: Detector, batches: DetectionBatches) -> float:
    """Return about how much memory a training step needs for each image of these `batches`."""
    pixels = max(math.prod(bucket.shape) for bucket in batches.buckets)
    is_light = model.backbone.count_params() < 12e6 and min(model.backbone.strides) > 4
    per_pixel = BYTES_A_PIXEL["light" if is_light else "heavy"]
    return pixels * per_pixel * (2 if model.compute_dtype == "float32" else 1)


def choose_tiling(data: DetectionData, image_size: Any, always: bool = False) -> Tiling | None:
    """Return tiles, if whole images at `image_size` would lose their objects and tiles would not."""
    scales, own = _scales(data, Resize.of(image_size)), np.ones(len(data))
    scale = min(WANTED_OBJECT_SIDE / _small_side(data, own), 2)
    # Resampling blurs, which a scale that is nearly 1 does not repay.
    scale = 1.0 if 0.85 < scale < 1.35 else round(scale, 2)
    sides, _ = data.object_sides(scales)
    many_lost = np.percentile(np.sqrt(sides.prod(axis=1)), 30) < LEAST_OBJECT_SIDE
    class_lost = _small_side(data, scales, 50) < LEAST_OBJECT_SIDE and np.median(scales) < 0.5
    if not always and not ((many_lost or class_lost) and scale > 1.3 * np.median(scales)):
        return None
    longer = np.percentile(data.object_sides(own * scale)[0].max(axis=1), 99)
    overlap = int(np.clip(round_up(1.5 * longer), 64, 160))
    return Tiling(max(512, 4 * overlap), overlap, scale)


def choose_anchors(
    data: DetectionData, resize: Resize | Tiling, strides: Sequence[int]
) -> layers.Anchors:
    """Return anchors that span the sizes and the shapes of the resized boxes."""
    sides, _ = data.object_sides(_scales(data, resize))
    small, large = np.percentile(np.sqrt(sides.prod(axis=1)), (1, 99))
    if isinstance(resize, Tiling):  # A larger object is a coarser level's.
        large = min(large, 2 * resize.overlap)
    flat, tall = np.percentile(np.log2(sides[:, 1] / sides[:, 0]), (2, 98))
    count = int(np.clip(math.ceil((tall - flat) / 1.1), 1, 9))
    middles = flat + (np.arange(count) + 0.5) * (tall - flat) / count
    smallest = float(np.clip(small, strides[0], 3 * strides[0]))
    ratios = [float(f"{2**middle:.2g}") for middle in middles]
    return layers.Anchors.spanning(smallest, max(large, 3 * strides[-1]), strides, ratios)


def choose_strides(data: DetectionData, resize: Resize | Tiling, fine: bool) -> tuple[int, ...]:
    sides, _ = data.object_sides(_scales(data, resize))
    tiny = np.percentile(np.sqrt(sides.prod(axis=1)), 15) < 14
    # The last stage costs a quarter of the time, and sees nothing that small objects need.
    coarse = fine or not isinstance(resize, Tiling) or sides.max() > 64
    return (*[4] * bool(fine or tiny), 8, 16, *[32] * bool(coarse))


def default_anchor_coverage(data: DetectionData) -> float:
    """Return the share of the objects that an anchor of a default run overlaps by half, if centred."""
    size = choose_image_size(data, Budget())
    resize = choose_tiling(data, size) or Resize.of(size)
    anchors = choose_anchors(data, resize, choose_strides(data, resize, devices.has_card()))
    sides, _ = data.object_sides(_scales(data, resize))
    shapes = cell_anchors(np.ravel(anchors.sizes).tolist(), anchors.ratios)
    steps = range(len(resize.scales(data[0].size))) if isinstance(resize, Tiling) else [0]
    boxes = np.hstack([-sides, sides]) / 2
    best = np.max([overlaps(boxes / LEVEL_STEP**level, shapes).max(axis=1) for level in steps], 0)
    return float((best >= 0.5).mean())


def plan_faster_rcnn(
    data: DetectionData,
    image_size: int | Sequence[int],
    preset: str,
    backbone: Any = None,
    weights: Any = "imagenet",
    tiling: Tiling | None = None,
    **kwargs: Any,
) -> FasterRCNN:
    """Return a `FasterRCNN` of one of the `PRESETS`, with anchors and caps that suit `data`."""
    resize, large = tiling or Resize.of(image_size), preset == "large"
    backbone = backbone or ("resnet50" if large else "resnet18")
    most, crowd = crowding(data, tiling)
    kwargs.update(_caps(data, most), image_size=image_size, tiling=tiling)
    if preset == "paper":
        return FasterRCNN(data.class_names, backbone, weights=weights, form="paper", **kwargs)

    trunk = load_backbone(backbone, weights, choose_strides(data, resize, large))
    channels, proposals = (256, 1000) if large else (96, 128)
    proposals = max(proposals, min(6 * most, 200 + 3 * most))
    # A training crop is a quarter of a tile.
    crowd, in_training = (crowd // 3, max(proposals // 3, 64)) if tiling else (crowd, None)
    regions = min(max(256 if large else 64, round_up(min(5 * crowd, 100 + 2 * crowd))), 1024)
    if large:
        kwargs["roi_layer"] = layers.RoIAlign(7, [1 / stride for stride in trunk.strides])
        kwargs["box_head"] = layers.BoxHead(len(data.class_names))
    return FasterRCNN(
        data.class_names,
        trunk,
        pyramid=layers.FeaturePyramid(channels, name="pyramid"),
        rpn=layers.RPN(
            choose_anchors(data, resize, trunk.strides),
            channels,
            candidates=max(600, 4 * proposals),
            proposals=proposals,
            training_proposals=in_training,
            name="rpn",
        ),
        region_assigner=TargetAssigner(layers.Matcher(), layers.BalancedSampler(regions, 0.5)),
        **kwargs,
    )


def plan_on_proposals(
    family: str,
    data: DetectionData,
    budget: Budget,
    image_size: Any = None,
    backbone: Any = None,
    **kwargs: Any,
) -> ProposalDetector:
    """Return one of the models `ON_PROPOSALS`, with as many as the time lets it look at."""
    backbone, minutes = backbone or "resnet18", budget.minutes or 30
    most, crowd = crowding(data, None)
    count, regions = min(max(100 * minutes, 300), 2000), min(max(64, round_up(5 * crowd)), 512)
    if family == "rcnn":
        per_pixel = FLOPS_A_PIXEL.get(backbone, 5.6e4) if isinstance(backbone, str) else 5.6e4
        pixels = 60 * minutes * devices.rough_flops() / per_pixel
        # A warp grows once the run could afford a quarter of a million of them.
        side = max([48, *(side for side in (64, 96, 128, 160, 224) if pixels / side**2 > 2.5e5)])
        # A quarter of the time should describe the proposals of 200 images.
        count = np.clip(pixels / side**2 / 4 / min(len(data), 200), 128, 2000)
        kwargs["warp_size"], regions = side, 32
    # A map of stride 16 needs larger objects than a pyramid does, and so does a warp.
    image_size = image_size or choose_image_size(data, budget, 1.6 * WANTED_OBJECT_SIDE)
    return ON_PROPOSALS[family](
        data.class_names,
        backbone,
        proposer=choose_search(data, budget, 64 * round(count / 64) if count < 1900 else 2000),
        region_assigner=TargetAssigner(layers.Matcher(), layers.BalancedSampler(regions, 0.33)),
        image_size=image_size,
        **_caps(data, most),
        **kwargs,
    )


def choose_search(data: DetectionData, budget: Budget, count: int) -> SelectiveSearch:
    """Return a search that is fine enough for the small objects, if a sixth of the time allows it."""
    scales = np.array([math.prod(sample.size) ** -0.5 for sample in data])
    seconds = 10 * (budget.minutes or 30) * devices.cores() / min(len(data), 500)
    affordable = SelectiveSearch.side * math.sqrt(seconds / SEARCH_SECONDS)
    side = np.clip(min(18 / _small_side(data, scales), affordable), 160, 400)
    least, most = np.percentile(np.sqrt(data.object_sides(scales)[0].prod(axis=1)), (0.5, 99.5))
    return SelectiveSearch(
        count, int(side), (round(float(least) / 1.4, 3), round(float(most) * 1.4, 3))
    )


def crowding(data: DetectionData, tiling: Tiling | None) -> tuple[int, int]:
    """Return the most boxes that the model meets at once, and a usual number in a full image."""
    counts = [len(sample.labels) for sample in data]
    most, usual = max(counts), int(np.percentile(counts, 90))
    if tiling:
        most = most_in_a_window(data, tiling.side / tiling.scale)
    return most, min(usual, most)


def _caps(data: DetectionData, most: int) -> dict[str, Any]:
    return {"category_ids": data.category_ids, "max_detections": max(100, 2 * most)}


def _scales(data: DetectionData, resize: Resize | Tiling) -> np.ndarray:
    if isinstance(resize, Tiling):
        return np.full(len(data), resize.scale)
    return np.array([resize.scale(sample.size) for sample in data])


def _small_side(data: DetectionData, scales: np.ndarray, percentile: float = 20) -> float:
    """Return the side of the smaller objects of the class whose objects are smallest."""
    sides, labels = data.object_sides(scales)
    sides = np.sqrt(sides.prod(axis=1))
    return float(min(np.percentile(sides[labels == k], percentile) for k in np.unique(labels)))
