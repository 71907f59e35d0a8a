"""When a detector should start from DINOv2, and how much of its work is kept between steps."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_rcnn_tx import backend, devices
from keras_rcnn_tx.data import Augmentation, DetectionBatches, DetectionData
from keras_rcnn_tx.data.detection.batches import CACHE_BYTES
from keras_rcnn_tx.data.detection.overviews import OverviewBatches
from keras_rcnn_tx.data.detection.sizing import small_side
from keras_rcnn_tx.models import DINOv2, FasterRCNN
from keras_rcnn_tx.training.budget import Budget

#: DINOv2 pays where every class's usual object spans this share of its image, about three patches.
LEAST_OBJECT_SHARE = 0.15
#: Views may take this share of the minutes, with up to so many of one image.
VIEWS_SHARE, MOST_VIEWS = 0.2, 6


def object_share(data: DetectionData) -> float:
    """Return the side of the smallest class's usual object, as a share of its image's."""
    return small_side(data, np.array([math.prod(sample.size) ** -0.5 for sample in data]), 50)


@contextlib.contextmanager
def with_kept_views(model: Any, batches: DetectionBatches, budget: Budget) -> Iterator[Any]:
    """Yield `batches`, with the features of a frozen DINOv2 in them where that saves time."""
    if not (count := views_an_image(model, batches, budget)):
        yield batches
        return
    kept, trunk = OverviewBatches.like(batches), model.backbone
    with kept.describing(trunk.overview_function(), trunk.transformer.side, count):
        yield kept


def views_an_image(model: Any, batches: DetectionBatches, budget: Budget) -> int:
    """Return how many views of each image to keep, or 0 to run the transformer in every step."""
    trunk = model.backbone
    is_frozen = isinstance(trunk, DINOv2) and not trunk.transformer.trainable_variables
    is_plain = isinstance(model, FasterRCNN) and type(batches.augmentation) is Augmentation
    # The views are made for a CPU's sake, and several processes would each keep every view.
    if not (is_frozen and is_plain) or model.tiling or backend.gpu() or backend.replicas() > 1:
        return 0
    transformer, images = trunk.transformer, len(batches.data)
    flops = 2 * transformer.count_params() * transformer.grid**2
    seconds = 60 * (budget.minutes or 0)
    # A view takes about as long as a step.
    views = budget.total_steps(len(batches)) or seconds * devices.rough_flops() / flops
    room = CACHE_BYTES // (2 * transformer.width * transformer.grid**2 * images)
    return min(max(int(VIEWS_SHARE * views / images), 1), MOST_VIEWS, room)
