"""Timing rivals in turns, so that a machine's changing load falls on all alike."""

import os
import statistics
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path

from keras_rcnn_tx import backend, devices

Jobs = Mapping[str, Callable[[], object]]


def data_folder() -> Path:
    if "KERAS_RCNN_TX_DATA" not in os.environ:
        raise SystemExit(
            "Set KERAS_RCNN_TX_DATA to the folder of data sets; see docs/performance.md."
        )
    return Path(os.environ["KERAS_RCNN_TX_DATA"])


def print_setup(*peers: str) -> None:
    packages = dict.fromkeys(("keras", backend.NAME, *peers))
    print(f"{devices.describe()}; {', '.join(f'{name} {version(name)}' for name in packages)}\n")


def in_turns(jobs: Jobs, rounds: int) -> dict[str, list[float]]:
    """Return each job's seconds in each round, after a first call that compiles."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            time.sleep(0.02)  # The last job's threads spin for a while before they rest.
            began = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - began)
    return {name: times[1:] for name, times in seconds.items()}


def compare(task: str, ours: Callable[[], object], theirs: Jobs, rounds: int = 7) -> None:
    """Print median times, their spread, and the ratio to the fastest form of the peer."""
    seconds = in_turns({"ours": ours, **theirs}, rounds)
    median = {name: statistics.median(times) for name, times in seconds.items()}
    best = min(theirs, key=median.__getitem__)
    shown = (
        f"{n} {1e3 * median[n]:.1f} ms ({1e3 * min(seconds[n]):.1f}-{1e3 * max(seconds[n]):.1f})"
        for n in ("ours", best)
    )
    print(f"{task}: {median[best] / median['ours']:.1f}x   {', '.join(shown)}", flush=True)
