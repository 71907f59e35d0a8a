"""Pictures of detections, and where to write them."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from keras_rcnn_tx.data import Detections
from keras_rcnn_tx.data.drawing import draw_boxes
from keras_rcnn_tx.data.images import ImageSource


def draw_detections(image: ImageSource, found: Detections) -> Image.Image:
    """Return a copy of `image` with each box, its class and its score."""
    return draw_boxes(image, found.boxes, found.labels, found.captions)


def picture_paths(images: Sequence[Path], folder: Path) -> dict[Path, Path]:
    """Return a path in `folder` for each image's picture, which is neither an input nor another's."""
    folder.mkdir(parents=True, exist_ok=True)
    taken, paths = {str(image.resolve()).lower() for image in images}, {}
    for image in images:
        # The suffix keeps a picture from replacing a photo of the same name that is already there.
        stem, suffix = f"{image.stem}.boxes", ".png" if image.suffix.lower() == ".png" else ".jpg"
        names = (f"{stem}{f'-{n}' * (n > 1)}{suffix}" for n in itertools.count(1))
        paths[image] = next(
            folder / n for n in names if str((folder / n).resolve()).lower() not in taken
        )
        taken.add(str(paths[image].resolve()).lower())
    return paths
