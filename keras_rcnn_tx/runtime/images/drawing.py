"""Boxes drawn on their image."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from .lettering import lettered
from .reading import ImageSource, read_image


def draw_boxes(
    image: ImageSource, boxes: np.ndarray, labels: np.ndarray, texts: Sequence[str]
) -> Image.Image:
    """Return a copy of `image` with each box in its label's colour, the first on top."""
    picture = read_image(image).copy()
    pen = ImageDraw.Draw(picture)
    # Lines and letters grow with the image, but must not bury small objects.
    unit = min(max(picture.size), 30 * np.median(boxes[:, 2:] - boxes[:, :2]) if len(boxes) else 0)
    line, size = max(int(unit // 300), 1), max(int(unit // 50), 10)
    for box, label, text in reversed(
        list(zip(boxes.tolist(), labels.tolist(), texts, strict=True))
    ):
        # Steps of the golden ratio keep the hues of neighbouring classes apart.
        colour = tuple(round(255 * c) for c in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.6, 1))
        # Chinese or Thai has finer detail than Latin, and needs more pixels.
        ink = lettered(text, size if text.isascii() else max(size, 14))
        width, height = ink.size
        left, top = max(min(box[0], picture.width - width - 2), 0), max(box[1] - height - 1, 0)
        pen.rectangle(box, outline=colour, width=line)
        pen.rectangle((left, top, left + width + 2, top + height + 1), fill=colour)
        pen.bitmap((int(left) + 1, int(top) + 1), ink, "black")
    return picture
