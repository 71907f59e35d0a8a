"""Keeping what was read of a large data set, so that it opens again at once while its files are unchanged."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from keras_rcnn_tx.data.cache import Arrays, folder_for, kept_arrays, key_of
from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.data.detection.file_state import state_of
from keras_rcnn_tx.data.detection.sample_table import SampleTable
from keras_rcnn_tx.files import replacing
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.machine import cores

#: A data set of so many images is worth keeping.
MANY_IMAGES = 20_000


class KeptIndex:
    """The index of the data set that these `arguments` of `load_detection` name."""

    def __init__(self, *arguments: Any) -> None:
        self.key = key_of(*arguments)
        self.file = folder_for(self.key).with_suffix(".json")
        self.watched: dict[str, Any] = {}

    def opened(self) -> DetectionData | None:
        with contextlib.suppress(OSError, ValueError):
            watched = json.loads(self.file.read_bytes())
            if (
                watched["state"] == state_of(watched["places"], cores())
                and folder_for(watched["key"]).is_dir()
            ):
                return _data(kept_arrays(watched["key"], list))
            shutil.rmtree(folder_for(watched["key"]))
        return None

    def watch(self, places: Iterable[object]) -> None:
        """Note the state of the files before they are read, so that a change meanwhile is noticed."""
        names = sorted(map(str, places))
        state = state_of(names, cores())
        self.watched = {"places": names, "state": state, "key": key_of(self.key, state)}

    def kept(self, portions: Callable[[], Iterable[DetectionData]]) -> DetectionData | None:
        """Return the `portions` of a watched data set as one table on disk, if that can be made."""
        try:
            arrays = kept_arrays(self.watched["key"], lambda: _pieces(portions()))
            with replacing(self.file) as partial:
                partial.write_text(json.dumps(self.watched))
        except OSError, InputError:  # That costs only time and memory.
            return None
        return _data(arrays)


def _pieces(portions: Iterable[DetectionData]) -> Iterator[Arrays]:
    """Yield the table's arrays. The labels come last, once all the classes are known."""
    splits, sizes, paths = dict[frozenset[str], int](), [0, 0], list[bytes]()
    labels, problems = list[tuple[list[str], np.ndarray]](), dict[str, None]()
    for data in portions:
        if data.has_masks or data.skeleton or not data:
            raise InputError("Masks and keypoints have no place in the table.")
        yield from SampleTable.pieces(data.samples, splits, sizes)
        paths += [os.fsencode(str(s.image).replace(os.sep, "\0")) for s in data]
        labels.append((data.class_names, np.concatenate([s.labels for s in data])))
        problems |= dict.fromkeys(data.problems)
    names, ids = data.class_names, data.category_ids
    if any(own != names for own, _ in labels):  # No file declares them, so they are those found.
        if ids:
            raise InputError("The portions number their classes differently.")
        names = sorted({name for own, _ in labels for name in own})
    for own, numbers in labels:
        yield {"labels": np.array(list(map(names.index, own)), "int32")[numbers]}
    rest = json.dumps([list(map(sorted, splits)), names, ids, list(problems)])
    order = np.argsort(np.array(paths, object))
    yield {"order": order, "rest": np.frombuffer(rest.encode(), "uint8")}


def _data(arrays: Arrays) -> DetectionData:
    splits, *rest = json.loads(arrays["rest"].tobytes())
    table: Any = SampleTable(arrays, list(map(frozenset[str], splits)), arrays["order"])
    return DetectionData(table, *rest)
