"""The data sets of the benchmark, and what the tuned peer is told about each."""

import csv
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from keras_rcnn_tx.data import load_detection


class Advice(NamedTuple):
    """Whether the peer may mirror the images, and the short sides of which it gets the better."""

    flips: bool
    sides: tuple[int, ...]


DETECTION = {
    "bccd": Advice(True, (240,)),
    "road_signs": Advice(False, (240,)),
    "kangaroo": Advice(True, (240, 320)),
    "penn_fudan": Advice(True, (240, 320)),
    "glue_tubes": Advice(True, (240, 320)),
}


def data_folder():
    if "KERAS_RCNN_TX_DATA" not in os.environ:
        raise SystemExit("Set KERAS_RCNN_TX_DATA to the data sets; see docs/performance.md.")
    return Path(os.environ["KERAS_RCNN_TX_DATA"]).resolve()


def labels_of(name, scratch):
    """Return the path that `load_detection` reads. `penn_fudan` has masks, so its boxes are listed."""
    root = data_folder() / name
    if name != "penn_fudan":
        return root
    path = scratch / name / "boxes.csv"
    path.parent.mkdir(exist_ok=True)
    if not (link := path.with_name("images")).exists():
        link.symlink_to(root / "images")
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["filename", "split", "class", "xmin", "ymin", "xmax", "ymax"])
        for split in ("train", "val", "test"):
            for stem in (Path(line).stem for line in (root / f"{split}.txt").read_text().split()):
                ids = np.asarray(Image.open(root / f"masks/{stem}_mask.png"))
                for number in np.unique(ids[ids > 0]):
                    y, x = np.nonzero(ids == number)
                    box = x.min(), y.min(), x.max() + 1, y.max() + 1
                    table.writerow([f"images/{stem}.jpg", split, "person", *box])
    return path.parent


def images(name, split, scratch=None):
    return load_detection(labels_of(name, scratch), split)


def corpus_files(direction, split):
    return [data_folder() / f"multi30k/{split}.{side}" for side in direction.split("-")]
