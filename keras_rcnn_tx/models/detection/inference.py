"""Feeding images of any size to a compiled graph, in few shapes and in bounded memory."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
from PIL import Image

from keras_rcnn_tx import backend, devices
from keras_rcnn_tx.data import Resize, Sample
from keras_rcnn_tx.data.conventions import checked_proposals
from keras_rcnn_tx.data.detection_batches import pad_rows
from keras_rcnn_tx.data.images import ImageSource, Size, pad_images, read_image
from keras_rcnn_tx.errors import InputError

Source: TypeAlias = ImageSource | Sample
GPU_BATCH = 8


class Example(NamedTuple):
    """An image as the graph takes it."""

    pixels: np.ndarray
    size: Size  # of the original
    proposals: Any = None  # [R, 4], on `pixels`

    @classmethod
    def of(
        cls, source: Source, resize: Resize, propose: Callable[[Image.Image], Any] | None = None
    ) -> "Example":
        image = image_of(source)
        example = cls(resize(image), (image.height, image.width))
        if propose is None:
            return example
        return example._replace(proposals=checked_proposals(propose(image)) / example.scale)

    @property
    def scale(self) -> np.ndarray:
        """The factors that take a box to the original's pixels."""
        return np.tile(np.divide(self.size, self.pixels.shape[:2])[::-1], 2)


def image_of(source: Source) -> Image.Image:
    return read_image(source.image if isinstance(source, Sample) else source)


def each_image(images: Any) -> Iterator[Source]:
    """Return the images of a collection, or a single image as a collection of one."""
    is_one = not isinstance(images, Iterable) or isinstance(images, str)
    return iter([images] if is_one or getattr(images, "ndim", 4) < 4 else images)


def prepared(
    sources: Iterable[Any],
    prepare: Callable[[Any], Any],
    keep_errors: bool = False,
    threads: int | None = None,
) -> Iterator[Any]:
    """Yield `prepare` of each source in order, working a few ahead on other threads.

    With `keep_errors`, an `InputError` is yielded and not raised.
    """
    threads, sources = threads or min(devices.cores(), 16), iter(sources)
    with ThreadPoolExecutor(threads) as pool:
        waiting: collections.deque[Future[Any]] = collections.deque()
        while True:
            more = itertools.islice(sources, threads + 1 - len(waiting))
            waiting.extend(pool.submit(prepare, source) for source in more)
            if not waiting:
                return
            first = waiting.popleft()
            failed = keep_errors and isinstance(first.exception(), InputError)
            yield first.exception() if failed else first.result()


def answered(
    run: Callable[..., Any],
    examples: Iterable[Example | InputError],
    canvas_of: Callable[[Size], Size],
    batch_size: int | None,
) -> Iterator[tuple[Any, Any]]:
    """Yield each example with its row of `run`'s outputs, and an error with None.

    An example's shape in the batch never depends on its neighbours.
    """
    count, examples = batch_size or (GPU_BATCH if backend.gpu() else 1), iter(examples)
    # A batch needs images of one shape, so it looks further than its size.
    while window := list(itertools.islice(examples, 1 if count == 1 else 4 * count)):
        by_shape = collections.defaultdict(list)
        for index, example in enumerate(window):
            if isinstance(example, Example):
                places = example.proposals is not None and _places(len(example.proposals))
                by_shape[canvas_of(example.pixels.shape[:2]), places].append((index, example))
        answers = {}
        for (canvas, places), members in by_shape.items():
            for start in range(0, len(members), count):
                indices, group = zip(*members[start : start + count], strict=True)
                group += group[:1] * (count - len(group) if len(window) > 1 else 0)
                inputs: Any = pad_images([example.pixels for example in group], canvas)
                if places:
                    proposals = pad_rows([example.proposals for example in group], places)
                    inputs = {"images": inputs, "proposals": proposals}
                outputs = run(inputs)
                for row, index in enumerate(indices):
                    answers[index] = keras.tree.map_structure(lambda x, r=row: x[r], outputs)
        yield from ((example, answers.get(index)) for index, example in enumerate(window))


def _places(proposals: int) -> int:
    """Round a number of proposals up to 64, 96, 128, 192, 256, 384 and so on."""
    steps = (base << doubling for doubling in itertools.count() for base in (64, 96))
    return next(step for step in steps if step >= proposals)
