"""KerasCV's box layers and drawing, on this package's data and results.

`import keras_rcnn_tx` leaves this module out. KerasCV's backbones need none of it: pass one as
`backbone`. Its boxes are {"boxes", "classes"} and, for predictions, "confidence".
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx.data import Detections
from keras_rcnn_tx.runtime.arrays import pad_rows, to_numpy
from keras_rcnn_tx.runtime.boxes import areas
from keras_rcnn_tx.runtime.errors import import_extra

keras_cv = import_extra("keras_cv", "keras-cv", "This adapter")


def to_keras_cv(
    found: Sequence[Detections] | Mapping[str, Any], box_format: str = "xyxy", images: Any = None
) -> dict[str, np.ndarray]:
    """Return what `detect` or `predict` gave, or a batch's targets, as KerasCV's padded boxes.

    A relative `box_format` needs the `images`.
    """
    if not isinstance(found, Mapping):
        rows = max([1, *map(len, found)])
        names = {"boxes": "boxes", "labels": "labels", "confidence": "scores"}
        found = {k: pad_rows([getattr(f, a) for f in found], rows, -1) for k, a in names.items()}
    found = {key: to_numpy(value) for key, value in found.items()}
    boxes = to_numpy(
        keras_cv.bounding_box.convert_format(found["boxes"], "xyxy", box_format, images)
    )
    return {
        "boxes": np.where(found["labels"][..., None] >= 0, boxes, -1).astype("float32"),
        "classes": found["labels"].astype("float32"),
        **{key: found[key] for key in ("confidence", "num_detections") if key in found},
    }


def from_keras_cv(batch: Mapping[str, Any], box_format: str = "xyxy") -> tuple[Any, Any]:
    """Return KerasCV's {"images", "bounding_boxes"}, ragged or padded, as a batch for `fit`."""
    images, given = (
        to_numpy(batch["images"]),
        keras_cv.bounding_box.to_dense(batch["bounding_boxes"]),
    )
    boxes = to_numpy(
        keras_cv.bounding_box.convert_format(given["boxes"], box_format, "xyxy", images)
    )
    boxes = boxes.clip(0, images.shape[2:0:-1] * 2).astype("float32")
    labels = np.where(areas(boxes) > 0, to_numpy(given["classes"]), -1).astype("int32")
    return images.clip(0, 255).astype("float32"), {"boxes": boxes, "labels": labels}


class Augmented(keras.utils.PyDataset):
    """A detector's `batches`, passed through KerasCV `layers` whose `bounding_box_format` is "xyxy".

    Padding turns black. A batch has room for `max_boxes` boxes an image, by default four times
    as many as before, which a mosaic needs.
    """

    def __init__(
        self, batches: Any, layers: Iterable[Callable[[Any], Any]], max_boxes: int | None = None
    ) -> None:
        super().__init__()
        self.batches = batches
        self.layers = list(layers)
        self.max_boxes = max_boxes or 4 * batches.max_boxes

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        images, targets = self.batches[index]
        # KerasCV carries only a class with each box, so its lowest bit says "ignore".
        marked = np.where(targets["labels"] >= 0, 2 * targets["labels"] + targets["ignore"], -1)
        given = to_keras_cv({"boxes": targets["boxes"], "labels": marked})
        batch = {"images": images.clip(0), "bounding_boxes": given}
        for layer in self.layers:
            batch = layer(batch)
        images, targets = from_keras_cv(batch)
        kept = targets["labels"] >= 0
        boxes, marked = (
            pad_rows([row[k] for row, k in zip(column, kept, strict=True)], self.max_boxes, -1)
            for column in (targets["boxes"], targets["labels"])
        )
        return images, {"boxes": boxes, "labels": marked // 2, "ignore": marked % 2 > 0}

    def on_epoch_end(self) -> None:
        self.batches.on_epoch_end()
