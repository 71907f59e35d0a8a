"""What every detector shares: its classes, its image size, `batches` and `detect`.

Shapes: B images, M true boxes. Boxes are xyxy pixels.
"""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from keras import ops

from keras_rcnn_tx import backend
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.data import (
    Augmentation,
    CropBatches,
    DetectionBatches,
    DetectionData,
    Detections,
    Resize,
    Tiling,
)
from keras_rcnn_tx.data.conventions import check_images, check_targets
from keras_rcnn_tx.data.images import round_up
from keras_rcnn_tx.data.tiling import distinct_boxes
from keras_rcnn_tx.errors import InputError, listing
from keras_rcnn_tx.layers import DetectionFilter, Linear
from keras_rcnn_tx.models.base import TaskModel
from keras_rcnn_tx.models.detection.inference import (
    Example,
    Source,
    answered,
    each_image,
    image_of,
    prepared,
)

ANSWERS = ("boxes", "labels", "confidence", "num_detections")


def _filter_setting(name: str, doc: str) -> Any:
    def change(model: "Detector", value: Any) -> None:
        setattr(model.detection_filter, name, value)
        model.forget_compiled_functions()

    return property(lambda model: getattr(model.detection_filter, name), change, doc=doc)


def checked_class_names(class_names: Sequence[str]) -> tuple[str, ...]:
    """Return `class_names` as a tuple, if they are one or more distinct names."""
    if (
        isinstance(class_names, str)
        or not isinstance(class_names, Iterable)
        or not len(class_names)
    ):
        raise InputError(f"class_names must list one or more names, but got {class_names!r}.")
    names = tuple(map(str, class_names))
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise InputError(f"class_names must differ, but these repeat: {listing(repeated)}.")
    return names


class Detector(TaskModel):
    """A model from images [B, H, W, 3] to "boxes", "labels", "confidence" and "num_detections".

    `image_size` is (short side, most for the long side), which `batches` and `detect` resize to,
    with or without `antialias`. With a `tiling` they work on parts of each image instead, and
    `max_detections` holds for each tile. `category_ids` are the data set's own ids for `class_names`.
    """

    min_score = _filter_setting("min_score", "The lowest score that is reported.")
    nms_threshold = _filter_setting(
        "nms_threshold", "The IoU above which a box suppresses another."
    )
    class_agnostic_nms = _filter_setting("class_agnostic_nms", "Whether NMS acts across classes.")
    max_detections = _filter_setting("max_detections", "The most detections for one image.")

    def __init__(
        self,
        inputs: Any,
        candidates: tuple[Tensor, Tensor, Tensor],
        loss_names: Sequence[str],
        class_names: Sequence[str],
        describe: Callable[[Tensor], dict[str, Tensor]] = lambda boxes: {},
        /,
        *,
        image_size: int | Sequence[int] = (480, 800),
        antialias: bool = True,
        tiling: Tiling | None = None,
        category_ids: Sequence[int] | None = None,
        min_score: float = 0.05,
        nms_threshold: float | None = 0.5,
        class_agnostic_nms: bool = False,
        max_detections: int = 100,
        **kwargs: Any,
    ) -> None:
        detection_filter = DetectionFilter(
            min_score, nms_threshold, class_agnostic_nms, max_detections, name="detection_filter"
        )
        answers = detection_filter(*candidates)
        super().__init__(inputs, answers | describe(answers["boxes"]), loss_names, **kwargs)
        self.detection_filter = detection_filter
        self.class_names = list(class_names)
        self.category_ids = None if category_ids is None else list(category_ids)
        self.image_size = Resize.of(image_size).sides
        self.antialias = antialias
        self.tiling = tiling

    @property
    def resize(self) -> Resize:
        return Resize.of(self.image_size, self.antialias)

    def image_losses(
        self, images: Tensor, targets: dict[str, Tensor], training: bool | None
    ) -> dict[str, Tensor]:
        """Return each named loss [B]. `targets` has "boxes", "labels" and "ignore", with M ≥ 1."""
        raise NotImplementedError

    def class_rows(self) -> list[tuple[Linear, np.ndarray]]:
        """Return each layer that has rows for each class, and the numbers [K, n] of those rows."""
        raise NotImplementedError

    def config_for(self, class_names: Sequence[str]) -> dict[str, Any]:
        """Return the config of a model like this one, with other classes."""
        return {**self.get_config(), "class_names": list(class_names), "category_ids": None}

    def measure(
        self, inputs: Tensor, targets: Any, sample_weight: Tensor | None, training: bool | None
    ) -> dict[str, Tensor]:
        labels = ops.cast(targets["labels"], "int32")
        ignore = ops.cast(targets.get("ignore", ops.zeros_like(labels)), "bool")
        boxes = ops.where((labels >= 0)[..., None], ops.cast(targets["boxes"], "float32"), 0.0)
        given = {**targets, "boxes": boxes, "labels": labels, "ignore": ops.cast(ignore, "int32")}
        # One more row, so that a batch with no objects still has one to read.
        targets = {
            key: ops.pad(
                value,
                [(0, int(axis == 1)) for axis in range(len(value.shape))],
                constant_values=-1 if key == "labels" else 0,
            )
            for key, value in given.items()
        }
        targets["ignore"] = targets["ignore"] > 0
        weights = 1.0
        if sample_weight is not None:
            weights = ops.reshape(ops.cast(sample_weight, "float32"), (-1,))
        losses = self.image_losses(inputs, targets, training)
        means = {name: ops.mean(loss * weights) for name, loss in losses.items()}
        return {**means, "count": ops.convert_to_tensor(ops.shape(labels)[0], "int32")}

    def check_batch(self, inputs: np.ndarray, targets: Mapping[str, np.ndarray] | None) -> None:
        check_images(inputs)
        if targets is not None:
            check_targets(targets, inputs.shape, len(self.class_names))

    def batches(
        self,
        data: DetectionData,
        training: bool = False,
        batch_size: int = 2,
        augmentation: Augmentation | None = None,
        seed: int | None = None,
    ) -> DetectionBatches:
        """Return `data` as batches for `fit`, at this model's size and with its class numbers.

        With `training`, each epoch is shuffled and augmented afresh.
        """
        data = data.with_classes(self.class_names)
        augmentation = (augmentation or Augmentation()) if training else None
        seed = getattr(self, "seed", None) if seed is None else seed
        if self.tiling:
            side = self._crop_side(self.tiling)
            return CropBatches(data, self.tiling, side, batch_size, augmentation, seed)
        proposals = self._most_proposals(data)
        return DetectionBatches(data, self.resize, batch_size, augmentation, seed, proposals)

    def detect(
        self,
        images: Source | Iterable[Source],
        min_score: float | None = None,
        batch_size: int | None = None,
    ) -> list[Detections]:
        """Return the objects in each image, in that image's own pixels.

        An image is a path, a Pillow image, an array [H, W, 3] in 0..255, or a `Sample`.
        `min_score` defaults to the model's own.
        """
        return list(self.stream(images, min_score, batch_size))

    def stream(
        self,
        images: Source | Iterable[Source],
        min_score: float | None = None,
        batch_size: int | None = None,
        yield_errors: bool = False,
    ) -> Iterator[Any]:
        """Like `detect`, but reads `images` and yields their `Detections` as it goes.

        With `yield_errors`, an image that cannot be read yields its `InputError` and ends nothing.
        """
        floor = self.min_score if min_score is None else min_score
        if not 0 <= floor <= 1:
            raise InputError(f"The lowest score must lie in 0..1, but got {floor}.")
        if not self.tiling:
            examples = prepared(each_image(images), self._example, yield_errors)
            yield from self._found(examples, floor, batch_size)
            return
        # These images are large, so only the next one is decoded ahead.
        for image in prepared(each_image(images), image_of, yield_errors, threads=1):
            failed = isinstance(image, InputError)
            yield image if failed else self._in_tiles(image, self.tiling, floor, batch_size)

    def run_graph(
        self,
        name: str,
        function: Callable[[Any], Any],
        examples: Iterable[Any],
        batch_size: int | None = None,
        canvas_of: Callable[..., Any] | None = None,
    ) -> Iterator[tuple[Any, Any]]:
        """Yield each example with what `function` of a batch, compiled under `name`, gives for it."""
        run = self.compiled_function(name, function, xla=bool(backend.gpu()))
        return answered(run, examples, canvas_of or self.resize.canvas, batch_size)

    def _example(self, source: Source) -> Example:
        return Example.of(source, self.resize)

    def _most_proposals(self, data: DetectionData) -> int | None:
        return None

    def _crop_side(self, tiling: Tiling) -> int:
        return round_up(tiling.side)

    def _found(self, examples: Iterable[Any], floor: float, *options: Any) -> Iterator[Any]:
        for example, answer in self.run_graph("detect", self._without_floor, examples, *options):
            if answer is None:
                yield example
                continue
            boxes, labels, scores, _ = (answer.pop(key) for key in ANSWERS)
            boxes = (boxes * example.scale).astype("float32")
            found = Detections(boxes, labels, scores, tuple(self.class_names), example.size, answer)
            yield found.keeping((labels >= 0) & (scores >= floor))

    def _in_tiles(self, image: Any, tiling: Tiling, floor: float, batch_size: int | None) -> Any:
        size, parts = (image.height, image.width), []
        tiles = list(tiling.tiles(size))

        def example(tile: Any) -> Example:
            width, height = tile.window[2:] - tile.window[:2]
            return Example(np.asarray(tile.cut(image)), (height, width))

        def canvas(sides: Any) -> Any:
            half = round_up(tiling.side / 2)
            return (half, half) if max(sides) <= half else (round_up(tiling.side),) * 2

        answers = self._found(prepared(tiles, example), floor, batch_size, canvas)
        for tile, part in zip(tiles, answers, strict=True):
            boxes = (part.boxes + np.tile(tile.window[:2], 2)).astype("float32")
            part = replace(part, boxes=boxes, image_size=size)
            parts.append(part.keeping(tiling.owns(tile, boxes, size)))
        found = Detections.joined(parts)
        origins = np.repeat(range(len(tiles)), [len(part) for part in parts])
        labels = found.labels * (not self.class_agnostic_nms)
        threshold = self.nms_threshold or 0.5
        return found.keeping(
            distinct_boxes(tiles, origins, found.boxes, labels, found.scores, threshold)
        )

    def _without_floor(self, inputs: Any) -> dict[str, Tensor]:
        # A low box never suppresses a high one, so one compiled graph serves every floor.
        floor, self.detection_filter.min_score = self.min_score, 0.0
        try:
            answers = self(inputs, training=False)
        finally:
            self.detection_filter.min_score = floor
        return {k: v if k in ANSWERS else ops.cast(v, "float32") for k, v in answers.items()}
