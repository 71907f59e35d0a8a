"""Lists of unequal lengths, as padded arrays."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from keras_rcnn_tx.runtime.arrays import to_numpy
from keras_rcnn_tx.runtime.errors import InputError, listing


def as_arrays(value: Any, filler: Callable[[str | None], int], key: str | None = None) -> Any:
    """Return a tensor, a list of examples, or a dict of those, as arrays.

    Short examples are padded with `filler` of their key in the dict.

    >>> as_arrays({"labels": [[4, 5], []]}, lambda key: -1)["labels"].tolist()
    [[4, 5], [-1, -1]]
    """
    if isinstance(value, Mapping):
        return {name: as_arrays(item, filler, name) for name, item in value.items()}
    if not is_list(value):
        return to_numpy(value)
    try:
        rows = [to_numpy(row) for row in value]
        filled = [row for row in rows if row.size]
        if not filled and all(row.ndim > 1 for row in rows) and rows:
            return np.stack(rows)
        if not filled:
            return np.zeros((len(rows), 0, 4) if key == "boxes" else (len(rows), 0), "int32")
        shape = np.max([row.shape for row in filled], axis=0).astype(int)
    except ValueError as error:
        raise InputError(
            f"The examples of {key or 'this batch'} must have the same number of axes, and may "
            "differ only in their lengths."
        ) from error
    if all(row.shape == tuple(shape) for row in rows):
        return np.stack(rows)
    batch = np.full((len(rows), *shape), filler(key), np.result_type(*filled, np.int8))
    for place, row in zip(batch, rows, strict=True):
        if row.size:
            place[tuple(map(slice, row.shape))] = row
    return batch


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.dtype == object
    )


def detection_arrays(inputs: Any, targets: Any) -> tuple[Any, Any]:
    inputs = as_arrays(inputs, lambda key: 0 if key == "proposals" else -1)
    if not isinstance(targets, Mapping):
        return inputs, targets
    lists = {key: rows for key, rows in targets.items() if is_list(rows)}
    if len({tuple(map(operator.length_hint, rows)) for rows in lists.values()}) > 1:
        raise InputError(f"Each image needs equally many of {listing(list(lists))}.")
    return inputs, as_arrays(targets, lambda key: -1 if key == "labels" else 0)
