"""Keeping what was read of a large data set, so that it opens again at once while its files are unchanged."""

import contextlib
import json
import shutil
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_rcnn_tx.data.cache import folder_for, kept_arrays, key_of
from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.data.detection.sample_table import SampleTable, state_of
from keras_rcnn_tx.files import replacing
from keras_rcnn_tx.runtime.errors import InputError

#: A data set of so many images is worth keeping.
MANY_IMAGES = 20_000


class KeptIndex:
    """The index of the data set that these `arguments` of `load_detection` name."""

    def __init__(self, *arguments: Any) -> None:
        self.key = key_of(*arguments)
        self.file = folder_for(self.key).with_suffix(".json")
        self._facts: dict[str, Any] = {}

    def opened(self) -> DetectionData | None:
        with contextlib.suppress(OSError, ValueError):
            facts = json.loads(self.file.read_bytes())
            if facts["state"] == state_of(facts["places"]) and folder_for(facts["key"]).is_dir():
                return _data(facts, ())
            shutil.rmtree(folder_for(facts["key"]))
        return None

    def watch(self, places: Sequence[object]) -> None:
        """Note the state of the files before they are read, so that a change meanwhile is noticed."""
        names = list(map(str, places))
        self._facts = {
            "places": names,
            "state": (state := state_of(names)),
            "key": key_of(self.key, state),
        }

    def kept(self, data: DetectionData) -> DetectionData:
        """Return `data` as a table on disk. Masks and keypoints have no place there."""
        if not self._facts or data.has_masks or data.skeleton or not data:
            return data
        splits = sorted(map(sorted, {sample.splits for sample in data}))
        facts = self._facts | {
            "splits": splits,
            "rest": [data.class_names, data.category_ids, data.problems],
        }
        try:
            table = _data(facts, data.samples)
            with replacing(self.file) as partial:
                partial.write_text(json.dumps(facts))
        except OSError, InputError:  # That costs only time and memory.
            return data
        return table


def _data(facts: dict[str, Any], samples: Any) -> DetectionData:
    splits = list(map(frozenset[str], facts["splits"]))
    arrays = kept_arrays(facts["key"], lambda: SampleTable.pieces(samples, splits))
    table: Any = SampleTable(arrays, splits, np.arange(len(arrays["ends"])))
    return DetectionData(table, *facts["rest"])
