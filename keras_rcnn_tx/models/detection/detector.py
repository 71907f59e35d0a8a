"""What every detector shares: its classes, its image size, `batches` and `detect`.

Shapes: B images, M true boxes. Boxes are xyxy pixels.
"""

import collections
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_rcnn_tx import backend
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.data import Augmentation, DetectionBatches, DetectionData, Detections, Resize
from keras_rcnn_tx.data.conventions import check_images, check_targets
from keras_rcnn_tx.data.images import ImageSource, pad_images, read_image
from keras_rcnn_tx.errors import InputError, listing
from keras_rcnn_tx.layers import DetectionFilter, Linear
from keras_rcnn_tx.models.base import TaskModel

#: `detect` holds this many images at a time, to batch those of like shape.
WINDOW = 32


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
    with or without `antialias`. `category_ids` are the data set's own ids for `class_names`.
    """

    min_score = _filter_setting("min_score", "The lowest score that is reported.")
    nms_threshold = _filter_setting(
        "nms_threshold", "The IoU above which a box suppresses another."
    )
    class_agnostic_nms = _filter_setting("class_agnostic_nms", "Whether NMS acts across classes.")
    max_detections = _filter_setting("max_detections", "The most detections for one image.")

    def __init__(
        self,
        images: Tensor,
        candidates: tuple[Tensor, Tensor, Tensor],
        loss_names: Sequence[str],
        class_names: Sequence[str],
        /,
        *,
        image_size: int | Sequence[int] = (480, 800),
        antialias: bool = True,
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
        super().__init__(images, detection_filter(*candidates), loss_names, **kwargs)
        self.detection_filter = detection_filter
        self.class_names = list(class_names)
        self.category_ids = None if category_ids is None else list(category_ids)
        self.image_size = Resize.of(image_size).sides
        self.antialias = antialias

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
        one_more = [(0, 0), (0, 1)]  # so that a batch with no objects still has a row to read
        targets = {
            **targets,
            "boxes": ops.pad(boxes, [*one_more, (0, 0)]),
            "labels": ops.pad(labels, one_more, constant_values=-1),
            "ignore": ops.pad(ops.cast(ignore, "int32"), one_more) > 0,
        }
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
        return DetectionBatches(
            data.with_classes(self.class_names),
            self.resize,
            batch_size,
            (augmentation or Augmentation()) if training else None,
            getattr(self, "seed", None) if seed is None else seed,
        )

    def detect(
        self,
        images: ImageSource | Iterable[ImageSource],
        min_score: float | None = None,
        batch_size: int | None = None,
    ) -> list[Detections]:
        """Return the objects in each image, in that image's own pixels.

        An image is a path, a Pillow image, or an array [H, W, 3] in 0..255. `min_score` defaults
        to the model's own.
        """
        return list(self.stream(images, min_score, batch_size))

    def stream(
        self,
        images: ImageSource | Iterable[ImageSource],
        min_score: float | None = None,
        batch_size: int | None = None,
        yield_errors: bool = False,
    ) -> Iterator[Any]:
        """Like `detect`, but reads `images` and yields their `Detections` as it goes.

        With `yield_errors`, an image that cannot be read yields its `InputError` and ends nothing.
        """
        is_one = not isinstance(images, Iterable) or isinstance(images, str)
        sources = iter([images] if is_one or getattr(images, "ndim", 4) < 4 else images)  # type: ignore[arg-type]
        floor = self.min_score if min_score is None else min_score
        if not 0 <= floor <= 1:
            raise InputError(f"The lowest score must lie in 0..1, but got {floor}.")
        resize = self.resize

        def prepare(source: ImageSource) -> Any:
            try:
                image = read_image(source)
            except InputError as error:
                if yield_errors:
                    return error
                raise
            return resize(image), (image.height, image.width)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            while window := list(pool.map(prepare, itertools.islice(sources, WINDOW))):
                readable = [item[0] for item in window if not isinstance(item, InputError)]
                answers = iter(self._answers(readable, batch_size))
                for item in window:
                    failed = isinstance(item, InputError)
                    yield item if failed else self._in_original_pixels(next(answers), floor, *item)

    def _in_original_pixels(
        self, answer: dict[str, Any], floor: float, resized: np.ndarray, size: tuple[int, int]
    ) -> Detections:
        kept = (answer["labels"] >= 0) & (answer["confidence"] >= floor)
        scale = np.tile(np.divide(size, resized.shape[:2])[::-1], 2)
        boxes = (answer["boxes"][kept] * scale).astype("float32")
        labels, scores = answer["labels"][kept], answer["confidence"][kept]
        return Detections(boxes, labels, scores, tuple(self.class_names), size)

    def _answers(self, images: list[np.ndarray], batch_size: int | None) -> list[dict[str, Any]]:
        """Run the graph on resized images, in few shapes, none of which depends on a neighbour."""
        by_canvas = collections.defaultdict(list)
        for index, pixels in enumerate(images):
            by_canvas[self.resize.canvas(pixels.shape[:2])].append(index)
        run = self.compiled_function("detect", self._without_floor, xla=bool(backend.gpu()))
        answers = {}
        for canvas, indices in by_canvas.items():
            count = batch_size or (8 if backend.gpu() and len(images) > 1 else 1)
            for start in range(0, len(indices), count):
                group = indices[start : start + count]
                filled = [images[i] for i in group] + [images[group[0]]] * (count - len(group))
                outputs = run(pad_images(filled, canvas))
                for row, index in enumerate(group):
                    answers[index] = keras.tree.map_structure(lambda x, r=row: x[r], outputs)
        return [answers[index] for index in range(len(images))]

    def _without_floor(self, images: Tensor) -> dict[str, Tensor]:
        # A low box never suppresses a high one, so one compiled graph serves every floor.
        floor, self.detection_filter.min_score = self.min_score, 0.0
        try:
            return self(images, training=False)
        finally:
            self.detection_filter.min_score = floor
