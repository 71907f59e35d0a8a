"""How long a run may take, and the learning rate that fits itself to that."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from keras_rcnn_tx import backend
from keras_rcnn_tx.runtime.errors import InputError

DEFAULT_MINUTES = 10.0


def now() -> float:
    """Return `time.monotonic` of the first process, so that all of them decide alike."""
    return float(backend.gathered_numbers(time.monotonic())[0])


@dataclass(frozen=True)
class Budget:
    """One of `minutes`, `epochs` and `steps`; ten minutes if none is given.

    Minutes count from `started`, a reading of `time.monotonic`, and include saving.

    >>> Budget(epochs=3).total_steps(steps_an_epoch=50)
    150
    """

    minutes: float | None = None
    epochs: int | None = None
    steps: int | None = None
    started: float = field(default_factory=time.monotonic, compare=False, repr=False)
    is_default: bool = field(default=False, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        given = [value for value in (self.minutes, self.epochs, self.steps) if value is not None]
        if len(given) > 1 or not all(0 < value < math.inf for value in given):
            raise InputError("Give one of minutes, epochs and steps, as a number above 0.")
        if not given:
            object.__setattr__(self, "minutes", DEFAULT_MINUTES)
            object.__setattr__(self, "is_default", True)

    def total_steps(self, steps_an_epoch: int) -> int | None:
        """Return the number of steps, or None where the clock decides."""
        return self.epochs * steps_an_epoch if self.epochs else self.steps

    @property
    def deadline(self) -> float:
        return self.started + 60 * self.minutes if self.minutes else math.inf

    def __str__(self) -> str:
        units = ("minutes", "epochs", "steps")
        return next(f"{getattr(self, unit):g} {unit}" for unit in units if getattr(self, unit))


#: The learning rate for a step's number, from 1, and the share of the run that is done.
Schedule = Callable[[int, float], float]


def warm_up_and_decay(peak: float, warm_up: float = 0.05) -> Schedule:
    """Rise to `peak` over the share `warm_up` of a run, then fall in a straight line to zero.

    >>> warm_up_and_decay(1.0, warm_up=0.2)(1, 0.6)
    0.5
    """
    return lambda step, done: peak * min(max(done / warm_up, 0.02), (1 - done) / (1 - warm_up))
