"""The state from which a killed run goes on."""

import contextlib
import functools
import hashlib
import inspect
import json
import math
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_rcnn_tx import backend
from keras_rcnn_tx.backend.devices import PLANNED_COUNT, planned_count
from keras_rcnn_tx.files import check_checksums, replacing
from keras_rcnn_tx.runtime.errors import InputError

_WEIGHT_LISTS = ("best_weights", "summed_weights")


@dataclass
class Progress:
    """How far one stage of training has come."""

    step: int = 0
    done: float = 0.0  # the share of the stage
    finished: bool = False
    parts: int = 1  # in which each batch is taken
    devices: int = field(default_factory=planned_count)  # that the batches were sized for
    seconds: float = 0.0  # of the whole run
    validations: list[float] = field(default_factory=list)  # the seconds that each took
    log: list[dict[str, float]] = field(default_factory=list)  # the rows of the run's record
    best_step: int = 0
    best_score: float = -math.inf
    best_weights: list[np.ndarray] = field(default_factory=list)
    summed: int = 0  # how many sets of weights are in `summed_weights`
    summed_weights: list[np.ndarray] = field(default_factory=list)


def fingerprint(parts: Iterable[Any]) -> str:
    """Return a name that is the same exactly when these arrays and plain values are."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else ascii(part).encode())
    return digest.hexdigest()[:16]


def save_checkpoint(path: Path, model: keras.Model, progress: Progress) -> None:
    """Write an ordinary `.keras` file with its optimizer, and add the run's own state to it."""
    facts = {key: value for key, value in vars(progress).items() if key not in _WEIGHT_LISTS}
    lists = {key: getattr(progress, key) for key in _WEIGHT_LISTS}
    lists["seeds"] = [seed.numpy() for seed in seeds(model)]
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as partial:
        model.save(partial)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.writestr("run/progress.json", json.dumps(facts))
            for key, arrays in lists.items():
                with archive.open(f"run/{key}.npz", "w", force_zip64=True) as file:
                    np.savez(file, *arrays)


def load_checkpoint(path: Path, model: keras.Model, ready: Callable[[Progress], None]) -> Progress:
    """Put the weights, the optimizer and the random state of a compiled `model` as they were.

    `ready` is called before that, to give the model the kind of optimizer that it had.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            check_checksums(archive)
            facts = json.loads(archive.read("run/progress.json"))
            lists: dict[str, Any] = {
                key: list(np.load(archive.open(f"run/{key}.npz")).values())
                for key in (*_WEIGHT_LISTS, "seeds")
            }
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged. Remove it to start afresh.") from error
    values = lists.pop("seeds")
    ready(progress := Progress(**facts, **lists))
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    model.load_weights(path)
    for seed, value in zip(seeds(model), values, strict=True):
        seed.assign(value)
    return progress


def seeds(model: keras.Model) -> list[keras.Variable]:
    return [v for v in model.variables if v.name.startswith("seed_generator")]


def planned_as_before[**P, R](train: Callable[P, R]) -> Callable[P, R]:
    """Have `train` size its batches for the devices of an unfinished run to the same `out`.

    Other batches would make it another run, which could not go on from that one's checkpoint.
    """

    @functools.wraps(train)
    def resuming(*args: P.args, **kwargs: P.kwargs) -> R:
        out, count = inspect.signature(train).bind(*args, **kwargs).arguments.get("out"), None
        files = (
            Path(out).with_suffix(".checkpoints").glob("[!.]*.keras")
            if out and Path(out).name
            else ()
        )
        if newest := max(files, key=lambda file: file.stat().st_mtime, default=None):
            with (
                contextlib.suppress(zipfile.BadZipFile, KeyError, ValueError),
                zipfile.ZipFile(newest) as archive,
            ):
                count = json.loads(archive.read("run/progress.json"))["devices"]
        with PLANNED_COUNT.set(backend.gathered(count)[0]):
            return train(*args, **kwargs)

    return resuming


@contextlib.contextmanager
def first_process_copy(path: Path) -> Iterator[Path | None]:
    """Yield the first process's checkpoint, if it has one. Machines need share no disk."""
    is_there = backend.gathered(path.exists())
    if not is_there[0] or len(is_there) == 1:
        yield path if is_there[0] else None
        return
    [content, *_] = backend.gathered(None if backend.process()[0] else path.read_bytes())
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, path.name)).write_bytes(content)
        yield copy if backend.process()[0] else path
