"""Keeping what a model was trained on out of its score."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_rcnn_tx.console import say

#: Public test sets repeat a few training examples, and must stay whole to be comparable.
TOLERATED_SHARE = 0.02


def unseen(
    model: Any, fingerprints: Callable[[], np.ndarray], noun: str, leave_out: bool = True
) -> np.ndarray | None:
    """Say how many examples trained `model`. Return the others' indices, if only they should count."""
    if model.trained_on is None or not (
        share := model.trained_on.share_of(given := fingerprints())
    ):
        return None
    count = f"{round(share * len(given))} of these {len(given)} {noun}"
    if not model.trained_on.is_whole:
        count = f"about {count}"
    elif leave_out and TOLERATED_SHARE < share < 1:
        say(f"note: the model was trained on {count}, so only the others are scored.")
        return np.flatnonzero(~model.trained_on.holds(given))
    say(f"note: the model was trained on {count}, and will do less well on new ones.")
    return None
