"""Write generated data sets: tiny shapes in 12-megapixel photos, or 500 shapes in each image.

python -m tools.make_hard_scenes tiny|crowded FOLDER

The backgrounds are real photos: those of voc100 for training, and those of coco for the test.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import keras_rcnn_tx as krt
from tools.benchmark.data_sets import data_folder

ANGLES = np.linspace(0, 2 * np.pi, 40)
#: Outlines in a unit square. A shape's colour and size say nothing of its class.
SHAPES = {
    "circle": np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]) / 2 + 0.5,
    "square": [(0, 0), (1, 0), (1, 1), (0, 1)],
    "triangle": [(0.5, 0), (1, 1), (0, 1)],
    "diamond": [(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)],
}
#: Width and height, objects an image, their least and most side, and images to train and test on.
KINDS = {
    "tiny": ((4000, 3000), (9, 15), (17, 24), 30, 10),
    "crowded": ((1024, 768), (500, 500), (14, 22), 30, 10),
}


def background(photos, size, rng):
    """Return a mosaic of photos at about their own resolution, so that it has real detail."""
    image = Image.new("RGB", size)
    for left in range(0, size[0], 667):
        for top in range(0, size[1], 500):
            image.paste(krt.data.read_image(rng.choice(photos)).resize((667, 500)), (left, top))
    return image


def add_shapes(image, count, sides, rng):
    boxes, labels = np.zeros((0, 4)), rng.integers(len(SHAPES), size=count)
    for label in labels:
        side = int(rng.integers(sides[0], sides[1] + 1))
        while True:
            corner = rng.integers(0, np.subtract(image.size, side))
            box = np.append(corner, corner + side)
            if not krt.runtime.boxes.shared_areas(box[None], boxes).any():
                break
        mask = Image.new("L", (4 * side, 4 * side))
        ImageDraw.Draw(mask).polygon((4 * side * np.ravel([*SHAPES.values()][label])).tolist(), 255)
        under, colour = np.asarray(image.crop(box.tolist())).mean((0, 1)), rng.integers(0, 256, 3)
        while abs(colour - under).max() < 100:  # A shape in its background's colour is not there.
            colour = rng.integers(0, 256, 3)
        image.paste(tuple(colour.tolist()), box.tolist(), mask.reduce(4))
        boxes = np.vstack([boxes, box])
    return krt.data.Detections(boxes, labels, np.ones(count), tuple(SHAPES), image.size[::-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("folder", type=Path)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    size, counts, sides, *numbers = KINDS[args.kind]
    for split, source, number in zip(("train", "test"), ("voc100", "coco"), numbers, strict=True):
        photos = sorted((data_folder() / source).rglob("*.jpg"))
        (args.folder / split).mkdir(parents=True)
        paths, truth = [args.folder / split / f"{split}-{n:02}.jpg" for n in range(number)], []
        for path in paths:
            image = background(photos, size, rng)
            truth.append(add_shapes(image, int(rng.integers(counts[0], counts[1] + 1)), sides, rng))
            image.save(path, quality=92)
        krt.data.write_detections(args.folder / split / "labels", "voc", paths, truth)


if __name__ == "__main__":
    main()
