"""Pictures of detections, and where to write them."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image

from keras_rcnn_tx.data import Detections
from keras_rcnn_tx.data.detection.own_pictures import is_own_picture
from keras_rcnn_tx.runtime.images.reading import ImageSource
from keras_rcnn_tx.runtime.video.reading import is_video


def draw_detections(image: ImageSource, found: Detections) -> Image.Image:
    """Return a copy of `image` with each box, its class and its score, and its mask and keypoints."""
    return found.draw(image)


def picture_paths(images: Sequence[Path], folder: Path) -> dict[Path, Path]:
    """Return a path in `folder` for each image's picture, which is neither an input nor another's."""
    folder.mkdir(parents=True, exist_ok=True)
    taken, paths = {str(image.resolve()).lower() for image in images}, {}
    for image in images:
        suffix = ".mp4" if is_video(image) else ".png" if image.suffix.lower() == ".png" else ".jpg"
        name = f"{image.stem}.boxes{suffix}"
        paths[image] = free_path(folder / name, lambda p: str(p.resolve()).lower() in taken)
        taken.add(str(paths[image].resolve()).lower())
    return paths


def free_path(wanted: Path, is_taken: Callable[[Path], bool] = lambda path: False) -> Path:
    """Return `wanted`, with a number if a file that this package did not draw is in the way."""
    numbered = (wanted.with_stem(f"{wanted.stem}-{n}") for n in itertools.count(2))
    paths = itertools.chain([wanted], numbered)
    return next(p for p in paths if not is_taken(p) and (not p.exists() or is_own_picture(p)))
