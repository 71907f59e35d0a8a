"""Giving a trained detector other classes."""

from collections.abc import Sequence

import numpy as np

from keras_rcnn_tx.console import say
from keras_rcnn_tx.models import Detector
from keras_rcnn_tx.models.detection.detector import checked_class_names
from keras_rcnn_tx.runtime.errors import listing


def with_classes(model: Detector, class_names: Sequence[str], seed: int = 0) -> Detector:
    """Return `model` for `class_names`, with its trunk and the rows of the classes that it knows.

    Any other class starts near the mean of the old rows, which is a generic object.
    """
    names, old_names = checked_class_names(class_names), list(model.class_names)
    if list(names) == old_names:
        return model
    fresh = type(model).from_config(model.config_for(names))
    rng, values = np.random.default_rng(seed), {}
    for (old, old_rows), (new, new_rows) in zip(
        model.class_rows(), fresh.class_rows(), strict=True
    ):
        for before, after in zip(old.weights, new.weights, strict=True):
            known, value = before.numpy(), np.empty(after.shape, "float32")
            # Rows of no class, such as the background's, keep their order.
            value[np.setdiff1d(range(new.units), new_rows)] = np.delete(
                known, old_rows.ravel(), axis=0
            )
            generic = known[old_rows].mean(axis=0)
            for name, rows in zip(names, new_rows, strict=True):
                noise = 0.1 * known[old_rows].std() * rng.standard_normal(generic.shape)
                value[rows] = (
                    known[old_rows[old_names.index(name)]] if name in old_names else generic + noise
                )
            values[id(after)] = value
    pairs = zip(fresh.weights, model.get_weights(), strict=True)
    fresh.set_weights([values.get(id(weight), value) for weight, value in pairs])
    kept, reset = ([n for n in names if (n in old_names) == known] for known in (True, False))
    say(
        f"Kept the trunk, and the head's rows for: {listing(kept, 100) or 'no class'}. "
        f"Reset: {listing(reset, 100) or 'nothing'}."
    )
    return fresh
