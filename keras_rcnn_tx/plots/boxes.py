"""Boxes drawn on their image."""

import colorsys
import functools
import itertools
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from keras_rcnn_tx.data import Detections, read_image
from keras_rcnn_tx.data.images import ImageSource


def draw_detections(image: ImageSource, found: Detections) -> Image.Image:
    """Return a copy of `image` with each box, its class and its score."""
    texts = [f"{name} {score:.2f}" for name, score in zip(found.names, found.scores, strict=True)]
    return draw_boxes(image, found.boxes, found.labels, texts)


def draw_boxes(
    image: ImageSource, boxes: np.ndarray, labels: np.ndarray, texts: Sequence[str]
) -> Image.Image:
    """Return a copy of `image` with each box in its label's colour, the first on top."""
    picture = read_image(image).copy()
    pen = ImageDraw.Draw(picture)
    # Lines and letters grow with the image, but must not bury small objects.
    unit = min(max(picture.size), 30 * np.median(boxes[:, 2:] - boxes[:, :2]) if len(boxes) else 0)
    line, font = max(int(unit // 300), 1), _font(max(int(unit // 50), 10))
    for box, label, text in reversed(
        list(zip(boxes.tolist(), labels.tolist(), texts, strict=True))
    ):
        # Steps of the golden ratio keep the hues of neighbouring classes apart.
        colour = tuple(round(255 * c) for c in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.6, 1))
        _, _, width, height = pen.textbbox((0, 0), text, font)
        left, top = max(min(box[0], picture.width - width - 2), 0), max(box[1] - height - 1, 0)
        pen.rectangle(box, outline=colour, width=line)
        pen.rectangle((left, top, left + width + 2, top + height + 1), fill=colour)
        pen.text((left + 1, top), text, "black", font)
    return picture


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


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Return Matplotlib's DejaVu, which has far more alphabets than Pillow's own font."""
    package = Path(find_spec("matplotlib").origin).parent  # type: ignore[union-attr, arg-type]
    return ImageFont.truetype(package / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
