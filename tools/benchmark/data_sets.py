"""The data sets of the benchmark, and what the tuned peer is told about each."""

import os
from pathlib import Path
from typing import NamedTuple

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
#: Each is a data set, and what is learned beside its boxes.
DETAILS = {
    "penn_fudan-masks": Advice(True, (240, 320)),
    "nuclei-masks": Advice(True, (384, 520)),
    "glue_tubes-keypoints": Advice(False, (240, 320)),
}


def data_folder():
    if "KERAS_RCNN_TX_DATA" not in os.environ:
        raise SystemExit("Set KERAS_RCNN_TX_DATA to the data sets; see docs/performance.md.")
    return Path(os.environ["KERAS_RCNN_TX_DATA"]).resolve()


def images(name, split):
    return load_detection(data_folder() / name.partition("-")[0], split)


def corpus_files(direction, split):
    return [data_folder() / f"multi30k/{split}.{side}" for side in direction.split("-")]
