"""All that `detect` does around the graph: images of any size go in, in few shapes and bounded memory."""

import collections
import functools
import itertools
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from .arrays import Size, pad_images, pad_rows
from .conventions import checked_proposals
from .errors import InputError
from .images.reading import ImageSource, UnreadableImage, in_memory, is_file, read_image, reading
from .images.resizing import Resize, round_up
from .instances import Detections, Sample
from .keypoints import Skeleton
from .machine import cores
from .masks import Cutout, as_column
from .tiling import Tile, Tiling, distinct_boxes
from .transform import Transform

type Source = ImageSource | Sample
ANSWERS = ("boxes", "labels", "confidence", "num_detections")


class GraphInput(NamedTuple):
    """An image as the graph takes it."""

    pixels: np.ndarray
    size: Size  # of the original
    proposals: Any = None  # [R, 4], on `pixels`
    picture: Any = None  # for `Detections`

    @classmethod
    def of(
        cls,
        source: Source,
        resize: Resize,
        propose: Callable[[Image.Image], Any] | None = None,
        stretch_deep: bool = True,
    ) -> GraphInput:
        image = image_of(source, stretch_deep)
        example = cls(resize(image), (image.height, image.width))
        example = example._replace(picture=picture_of(source, example.pixels))
        if propose is None:
            return example
        proposals = checked_proposals(propose(image))
        return example._replace(proposals=example.resizing.boxes(proposals))

    @property
    def resizing(self) -> Transform:
        return Transform.resizing(self.size, self.pixels.shape[:2])

    @property
    def to_original(self) -> Transform:
        return self.resizing.inverse(self.size)


def image_of(source: Source | UnreadableImage, stretch_deep: bool) -> Image.Image:
    image = source.image if isinstance(source, Sample) else source
    if isinstance(image, UnreadableImage):
        raise image
    return read_image(image, stretch_deep)


def picture_of(source: Source, pixels: Any) -> Any:
    """Return what a result shows itself on. Pixels would fill the memory, so only a notebook has them."""
    source = source.image if isinstance(source, Sample) else source
    if isinstance(source, str | os.PathLike):
        return source
    return pixels if "ipykernel" in sys.modules else None


def each_image(images: Any) -> Iterator[Source]:
    """Return the images of a collection, or a single image as a collection of one."""
    return map(_detached, [images] if _is_one(images) else images)


def _detached(source: Any) -> Any:
    """Return `source` in a form that lasts, if its owner closes it or turns to its next frame."""
    try:
        if isinstance(source, Image.Image):
            with reading(source):
                # A closed GIF can no longer say whether it has frames.
                has_frames = source.format == "GIF" or getattr(source, "is_animated", False)
                return source.copy() if has_frames else source
        return in_memory(source)
    except UnreadableImage as error:
        return error


def image_count(images: Any) -> int:
    """Return how many `images` there are, or 0 for a stream that cannot tell."""
    return 1 if _is_one(images) else operator.length_hint(images)


def _is_one(images: Any) -> bool:
    return not isinstance(images, Iterable) or is_file(images) or getattr(images, "ndim", 4) < 4


def prepared(
    sources: Iterable[Any],
    prepare: Callable[[Any], Any],
    keep_errors: bool = False,
    threads: int | None = None,
) -> Iterator[Any]:
    """Yield `prepare` of each source in order, working a few ahead on other threads.

    With `keep_errors`, an `InputError` is yielded and not raised.
    """
    threads, sources = threads or min(cores(), 16), iter(sources)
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


def run_in_batches(
    run: Callable[..., Any],
    examples: Iterable[GraphInput | InputError],
    canvas_of: Callable[[Size], Size],
    count: int,
) -> Iterator[tuple[Any, Any]]:
    """Yield each example with its row of `run`'s outputs, or an error with None, `count` at a time.

    An example's shape in the batch never depends on its neighbours.
    """
    # A batch needs images of one shape, so it looks further than its size.
    for window in itertools.batched(examples, 1 if count == 1 else 8 * count, strict=False):
        by_shape = collections.defaultdict(list)
        for index, example in enumerate(window):
            if isinstance(example, GraphInput):
                places = example.proposals is not None and _places(len(example.proposals))
                by_shape[canvas_of(example.pixels.shape[:2]), places].append((index, example))
        answers = {}
        for (canvas, places), members in by_shape.items():
            for batch in itertools.batched(members, count, strict=False):
                indices, group = zip(*batch, strict=True)
                group += group[:1] * (count - len(group) if len(window) > 1 else 0)
                inputs: Any = pad_images([example.pixels for example in group], canvas)
                if places:
                    proposals = pad_rows([example.proposals for example in group], places)
                    inputs = {"images": inputs, "proposals": proposals}
                outputs = run(inputs)
                for row, index in enumerate(indices):
                    answers[index] = {name: values[row] for name, values in outputs.items()}
        yield from ((example, answers.get(index)) for index, example in enumerate(window))


def _places(proposals: int) -> int:
    """Round a number of proposals up to 64, 96, 128, 192, 256, 384 and so on."""
    steps = (base << doubling for doubling in itertools.count() for base in (64, 96))
    return next(step for step in steps if step >= proposals)


@dataclass(frozen=True)
class DetectionPipeline:
    """A detector's graph, with the settings for all that is around it.

    `run` takes a score floor and a batch. It may pass over what scores less.
    """

    run: Callable[[np.ndarray, Any], dict[str, np.ndarray]]
    class_names: tuple[str, ...]
    resize: Resize
    tiling: Tiling | None
    proposer: Callable[[Image.Image], np.ndarray] | None
    nms_threshold: float | None
    class_agnostic_nms: bool
    batch_size: int = 1
    stretch_deep: bool = True
    #: One shape for all whole images, which spares compilations and costs time on each image.
    canvas: Size | None = None
    #: For a graph that gives masks, how they lie on their boxes; see `Cutout.predicted`.
    mask_convention: str | None = None
    #: For a graph that gives keypoints, what they are.
    skeleton: Skeleton | None = None

    def stream(self, images: Any, min_score: float, yield_errors: bool = False) -> Iterator[Any]:
        if not self.tiling:
            examples = prepared(each_image(images), self.example, yield_errors)
            yield from self._found(
                examples, min_score, lambda s: self.canvas or self.resize.canvas(s)
            )
            return
        # These images are large, so only the next one is decoded ahead.
        decoded = prepared(
            each_image(images),
            lambda x: (x, image_of(x, self.stretch_deep)),
            yield_errors,
            threads=1,
        )
        for pair in decoded:
            if isinstance(pair, InputError):
                yield pair
            else:
                found = self._in_tiles(pair[1], self.tiling, min_score)
                yield replace(found, picture=picture_of(*pair))

    def example(self, source: Source) -> GraphInput:
        given = source.proposals if self.proposer and isinstance(source, Sample) else None
        propose = self.proposer if given is None else lambda _: given
        return GraphInput.of(source, self.resize, propose, self.stretch_deep)

    def _found(self, examples: Iterable[Any], floor: float, canvas_of: Any) -> Iterator[Any]:
        run = functools.partial(self.run, np.array(floor, "float32"))
        for example, answer in run_in_batches(run, examples, canvas_of, self.batch_size):
            yield example if answer is None else self._detections(example, answer, floor)

    def _detections(self, example: GraphInput, answer: dict[str, Any], floor: float) -> Detections:
        boxes, labels, scores, _ = (answer.pop(key) for key in ANSWERS)
        keypoints = answer.pop("keypoints") if self.skeleton else None
        seen = (self.class_names, example.resizing.size, answer, example.picture)
        found = Detections(boxes, labels, scores, *seen, None, keypoints, self.skeleton)
        found = found[(labels >= 0) & (scores >= floor)].moved(example.to_original)
        if not self.mask_convention:
            return found
        pairs = zip(found.extras.pop("masks"), found.boxes, strict=True)
        cutouts = (Cutout.predicted(*pair, self.mask_convention) for pair in pairs)
        return replace(found, cutouts=as_column(cutouts))

    def _in_tiles(self, image: Image.Image, tiling: Tiling, floor: float) -> Detections:
        size, parts = (image.height, image.width), []
        tiles = list(tiling.tiles(size))

        def example(tile: Tile) -> GraphInput:
            return GraphInput(np.asarray(tile.cut(image)), Transform.cropping(tile.window).size)

        def canvas(sides: Size) -> Size:
            half, whole = round_up(tiling.side / 2), round_up(tiling.side)
            return (half, half) if max(sides) <= half else (whole, whole)

        answers = self._found(prepared(tiles, example), floor, canvas)
        for tile, part in zip(tiles, answers, strict=True):
            part = part.moved(Transform.cropping(tile.window).inverse(size))
            parts.append(part.keeping(tiling.owns(tile, part.boxes, size)))
        found = Detections.joined(parts)
        origins = np.repeat(range(len(tiles)), [len(part) for part in parts])
        labels = found.labels * (not self.class_agnostic_nms)
        threshold = 0.5 if self.nms_threshold is None else self.nms_threshold
        return found.keeping(
            distinct_boxes(tiles, origins, found.boxes, labels, found.scores, threshold)
        )
