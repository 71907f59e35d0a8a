"""Which split a name stands for."""

import re
from collections.abc import Iterable, Set

from keras_rcnn_tx.runtime.errors import InputError

SPELLINGS = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
# CVAT puts every image in a folder of this name, whichever split it is in.
_NOT_A_SPLIT = "obj_train_data"


class NoSuchSplit(InputError):
    """The data set has no split of the name that was asked for."""


def canonical(split: str) -> str:
    return SPELLINGS.get(split.lower(), split)


def splits_named_in(names: Iterable[str]) -> set[str]:
    """Return the split of the innermost name that states one, as in `valid` or `instances_val2017`."""
    for name in reversed(list(names)):
        words = set() if name == _NOT_A_SPLIT else set(re.findall("[a-z]+", name.lower()))
        if named := {SPELLINGS[word] for word in words & set(SPELLINGS)}:
            return {"trainval"} if named == {"train", "val"} else named
    return set()


def are_apart(splits: Set[str], others: Set[str]) -> bool:
    """Return whether both state splits, and no image can be in both."""
    ours, theirs = (s | {"train", "val"} if "trainval" in s else s for s in (splits, others))
    return bool(ours and theirs and not ours & theirs)
