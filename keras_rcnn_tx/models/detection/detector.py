"""What every detector shares: its classes, its image size, `batches` and `detect`.

Shapes: B images, M true boxes. Boxes are xyxy pixels.
"""

import collections
import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from keras import ops
from PIL import Image

from keras_rcnn_tx import backend
from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.console import say
from keras_rcnn_tx.data import (
    Augmentation,
    CropBatches,
    DetectionBatches,
    DetectionData,
    Resize,
    Sample,
    Tiling,
)
from keras_rcnn_tx.data.detection.details import Details
from keras_rcnn_tx.data.ragged import detection_arrays
from keras_rcnn_tx.layers import DetectionFilter, Linear
from keras_rcnn_tx.layers.detection_filter import FLOOR
from keras_rcnn_tx.models.base import TaskModel
from keras_rcnn_tx.models.detection.image_size import SeenSizes
from keras_rcnn_tx.runtime.conventions import (
    FILLER,
    check_images,
    check_labels_and_boxes,
    check_targets,
)
from keras_rcnn_tx.runtime.detect import (
    ANSWERS,
    DetectionPipeline,
    GraphInput,
    Source,
    run_in_batches,
)
from keras_rcnn_tx.runtime.detecting import Detecting
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.images.reading import is_file
from keras_rcnn_tx.runtime.images.resizing import round_up

BATCH, SMALL_SIDE = 8, 320
DEFAULT_SIZE = (480, 800)
#: About what `detect` needs of a GPU's memory with ResNet-50 and a wide pyramid.
BYTES_A_PIXEL = 1000


def _filter_setting(name: str, doc: str) -> Any:
    def change(model: Detector, value: Any) -> None:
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


class Detector(Detecting, TaskModel):
    """A model from images [B, H, W, 3] to "boxes", "labels", "confidence" and "num_detections".

    `image_size` is (short side, most for the long side), which `batches` and `detect` resize to,
    with or without `antialias`. Unless you set it, it follows the images of your own that `fit` is
    given. With a `tiling` they work on parts of each image instead, and
    `max_detections` holds for each tile. `category_ids` are the data set's own ids for `class_names`.
    With `stretch_deep`, an image of more than 8 bits has its own range spread over 0..255; without,
    65535 is white. `class_min_scores` may be set to a dict with a lowest score for some classes, which
    `detect` then takes in place of `min_score`.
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
        describe: Callable[[Tensor, Tensor], dict[str, Tensor]] = lambda boxes, labels: {},
        /,
        *,
        image_size: int | Sequence[int] | None = None,
        antialias: bool = True,
        stretch_deep: bool = True,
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
        answers |= describe(answers["boxes"], answers["labels"])
        super().__init__(inputs, answers, loss_names, **kwargs)
        self.detection_filter = detection_filter
        self.class_names = list(class_names)
        self.category_ids = None if category_ids is None else list(category_ids)
        self._image_size = Resize.of(DEFAULT_SIZE if image_size is None else image_size).sides
        self._size_from = "default" if image_size is None else "user"
        self.antialias = antialias
        self.stretch_deep = stretch_deep
        self.tiling = tiling

    @property
    def image_size(self) -> tuple[int, int]:
        return self._image_size

    @image_size.setter
    def image_size(self, sides: int | Sequence[int]) -> None:
        self._choose_size(Resize.of(sides).sides)

    def _choose_size(self, sides: tuple[int, int]) -> None:
        self._image_size, self._size_from = sides, "user"

    def let_size_follow_training(self) -> None:
        self._size_from = "training"

    @contextlib.contextmanager
    def watching_inputs(self) -> Iterator[Callable[[Any], None]]:
        seen, resize, source = SeenSizes(), self.resize, self._size_from

        def differs() -> bool:
            return len(seen.sizes) > 0 and (source == "default" or not seen.suit(resize))

        def watch(inputs: Any) -> None:
            # Set at once, since a callback may score or save the model at any step.
            if not self.tiling and seen.add(inputs) and source != "user":
                self._image_size = seen.image_size if differs() else resize.sides
                self.let_size_follow_training()

        yield watch
        if differs() and source == "user":
            say(
                f"note: detect resizes to image_size={self.image_size}, as you set it, but these "
                f"images have {seen.image_size}. Unless they are crops, set model.image_size to that."
            )
        elif self.image_size != resize.sides:
            say(f"detect now resizes to image_size={self.image_size}, as in training.")

    @property
    def resize(self) -> Resize:
        return Resize.of(self.image_size, self.antialias)

    @property
    def details(self) -> Details:
        """What its batches must hold beside boxes."""
        return Details()

    def image_losses(
        self, images: Tensor, targets: dict[str, Tensor], training: bool | None
    ) -> dict[str, Tensor]:
        """Return each named loss [B]. `targets` has "boxes", "labels" and "ignore", with M ≥ 1."""
        raise NotImplementedError

    def class_rows(self) -> list[tuple[Linear, np.ndarray]]:
        """Return each layer that has rows for each class, and the numbers [K, n] of those rows."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        # They are saved even for a subclass whose constructor does not take them.
        floors = [[name, float(score)] for name, score in (self.class_min_scores or {}).items()]
        return {
            **super().get_config(),
            "stretch_deep": self.stretch_deep,
            "class_min_scores": floors,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        # A file without this setting learned from deep pixels that were divided by 257.
        stretch_deep = config.pop("stretch_deep", False)
        floors = dict(config.pop("class_min_scores", ()))
        model = super().from_config(config)
        model.class_min_scores = {n: floors[n] for n in model.class_names if n in floors} or None
        model.stretch_deep = stretch_deep
        model.let_size_follow_training()
        return model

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
        weights = is_image = ops.cast(ops.all(targets["labels"] > FILLER, axis=1), "float32")
        if sample_weight is not None:
            weights = weights * ops.reshape(ops.cast(sample_weight, "float32"), (-1,))
        losses, count = self.image_losses(inputs, targets, training), ops.sum(is_image)
        means = {n: ops.sum(loss * weights) / ops.maximum(count, 1.0) for n, loss in losses.items()}
        return {**means, "count": count}

    def blank_targets(self, targets: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {**targets, "labels": np.full(targets["labels"].shape, FILLER, "int32")}

    def check_batch(self, inputs: np.ndarray, targets: Mapping[str, np.ndarray] | None) -> None:
        check_images(inputs)
        if targets is not None:
            check_targets(targets, inputs.shape, len(self.class_names))
            self.details.check(targets)

    def check_values(self, inputs: Any, targets: Mapping[str, np.ndarray] | None) -> None:
        for array in inputs.values() if isinstance(inputs, dict) else [inputs]:
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise InputError("A batch has pixels or proposals that are not finite numbers.")
        if targets is not None:
            check_labels_and_boxes(targets["labels"], targets["boxes"], len(self.class_names))
            self.details.check(targets)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.predict`, for arrays of pixels. For files and photos, call `detect`."""
        first = next(iter(x), None) if isinstance(x, list | tuple) else x
        if is_file(first) or isinstance(first, Image.Image | Sample | DetectionData):
            raise InputError(
                "predict takes arrays [B, H, W, 3] at the model's own size. For files and photos, "
                'call model.detect(["a.jpg"]), which reads and resizes them.'
            )
        return super().predict(x, *args, **kwargs)

    def as_batch(self, inputs: Any, targets: Any) -> tuple[Any, Any]:
        return detection_arrays(inputs, self.details.of_own(targets))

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
        if (
            self._size_from == "default"
        ):  # These batches may reach `fit` inside a user's own stream.
            self.let_size_follow_training()
        augmentation = (augmentation or Augmentation()) if training else None
        seed = getattr(self, "seed", None) if seed is None else seed
        shared: Any = {"stretch_deep": self.stretch_deep, "details": self.details}
        if self.tiling:
            side = self._crop_side(self.tiling)
            return CropBatches(data, self.tiling, side, batch_size, augmentation, seed, **shared)
        proposals = self._most_proposals(data)
        return DetectionBatches(
            data, self.resize, batch_size, augmentation, seed, proposals, **shared
        )

    def pipeline(self, batch_size: int = 1) -> DetectionPipeline:
        """Return this model's compiled graph, with its settings for all that is around it."""
        return DetectionPipeline(
            self.compiled_function("detect", self._above_floor, xla=bool(backend.gpu())),
            tuple(self.class_names),
            self.resize,
            self.tiling,
            getattr(self, "proposer", None),
            self.nms_threshold,
            self.class_agnostic_nms,
            batch_size,
            self.stretch_deep,
        )

    def example(self, image: Source, boxes: np.ndarray | None = None) -> GraphInput:
        """Return `image` as `run_graph` takes it, with any `boxes` [R, 4] as its proposals."""
        propose = None if boxes is None else lambda _: boxes
        return GraphInput.of(image, self.resize, propose, self.stretch_deep)

    def run_graph(
        self, name: str, function: Callable[[Any], dict[str, Tensor]], examples: Iterable[Any]
    ) -> Iterator[tuple[Any, Any]]:
        """Yield each example with what `function` of a batch, compiled under `name`, gives for it."""
        run = self.compiled_function(name, function, xla=bool(backend.gpu()))
        return run_in_batches(run, examples, self.resize.canvas, self.batch_size_for())

    def batch_size_for(self, images: int = 0) -> int:
        if gpu := backend.gpu():
            pixels = self.tiling.side**2 if self.tiling else math.prod(self.image_size)
            return min(max(gpu.memory // (2 * BYTES_A_PIXEL * pixels), 1), BATCH)
        # A batch reads the weights once for all its images, which pays on a CPU if they are small.
        is_plain = not (self.tiling or hasattr(self, "proposer"))
        gains = backend.batching_pays(self.compute_dtype)
        is_small = is_plain and gains and self.image_size[0] <= SMALL_SIDE
        # Blanks fill the last batch of each shape, so a few images go singly.
        sizes = (size for size in (BATCH, BATCH // 2) if is_small and images >= 8 * size)
        return next(sizes, 1)

    def _most_proposals(self, data: DetectionData) -> int | None:
        return None

    def _crop_side(self, tiling: Tiling) -> int:
        return round_up(tiling.side)

    def _above_floor(self, floor: Tensor, inputs: Any) -> dict[str, Tensor]:
        with FLOOR.set(floor):  # It is an input, so one compiled graph serves every floor.
            answers = self(inputs, training=False)
        return {k: v if k in ANSWERS else ops.cast(v, "float32") for k, v in answers.items()}
