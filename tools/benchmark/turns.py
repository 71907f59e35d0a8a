"""Rivals in processes of their own, timed in turns so that a changing load falls on all alike."""

import contextlib
import hashlib
import importlib
import multiprocessing
import os
import pickle
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

from keras_rcnn_tx.weights.hub import limit_timeouts

_jobs = {}  # in a rival's process


@contextlib.contextmanager
def process(backend=None):
    """Yield a function that calls "module.function" in one new process, with this Keras backend."""
    settings = {"KERAS_BACKEND": backend} if backend else {}
    # Rivals share the card, so none may reserve it all.
    settings |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, settings):
            pool.submit(_keep_only, backend).result()
        yield lambda name, *args: pool.submit(_call, name, *args).result()


def _keep_only(backend):
    """Make this process like an install of one backend. Keras would load TensorFlow beside any."""
    hidden = {"jax", "tensorflow", "torch"} - {backend} if backend else ()
    find = PathFinder.find_spec
    PathFinder.find_spec = lambda name, *more: None if name in hidden else find(name, *more)


def _call(name, *args):
    limit_timeouts()
    module, function = name.split(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)(*args)


def kept(path, compute):
    """Return what `compute` gives, or what it gave when `path` was written."""
    if not path.exists():
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


def own_folder(folder):
    """Return where our models are kept. Any change to the package's source gives a new place."""
    sources = sorted(Path(find_spec("keras_rcnn_tx").origin).parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources)))
    (own := folder / f"ours-{digest.hexdigest()[:12]}").mkdir(exist_ok=True)
    return own


def take_turns(rivals, rounds):
    for _ in range(rounds):
        for rival in rivals:
            rival.take_turn()


def set_up(name, *args):
    """Make a job ready: `name` returns a function whose arguments are the job's form."""
    _jobs["job"] = _call(name, *args)


def timed(form, repeats=1):
    """Return the job's answer and its seconds."""
    began = time.perf_counter()
    for _ in range(repeats):
        answer = _jobs["job"](**form)
    return answer, (time.perf_counter() - began) / repeats


def seconds(form, repeats=1):
    return timed(form, repeats)[1]


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def fastest_form(job, args, forms):
    """Return the one of `forms`, such as batch sizes, in which a peer is fastest."""
    if len(forms) == 1:
        return forms[0]
    with process() as call:
        call("turns.set_up", job, *args)
        first = call("turns.seconds", forms[0])
        if first > 5:  # A long job warms up within its first second.
            times = [first, *(call("turns.seconds", form) for form in forms[1:])]
        else:
            times = [min(call("turns.seconds", form) for _ in range(2)) for form in forms]
        return forms[times.index(min(times))]


class Rival:
    """One side's job, after its first call: `start_up` and `first` are seconds."""

    def __init__(self, stack, name, job, args, form, backend=None):
        began, self.name, self.form, self.times = time.monotonic(), name, form, []
        self.call = stack.enter_context(process(backend))
        self.call("turns.set_up", job, *args)
        self.start_up = time.monotonic() - began
        self.answer, self.first = self.call("turns.timed", form)

    def once(self):
        return self.call("turns.seconds", self.form)

    def take_turn(self):
        time.sleep(0.05)  # The last rival's threads spin for a while before they rest.
        last = self.times[-1] if self.times else self.once() if self.first < 1 else 1
        self.times.append(self.call("turns.seconds", self.form, max(int(0.2 / last), 1)))

    @property
    def median(self):
        return statistics.median(self.times)

    def __str__(self):
        form = ", ".join(f"{key} {value}" for key, value in self.form.items())
        return (
            f"{self.name}{f' ({form})' * bool(form)}: {1e3 * self.median:.4g} ms "
            f"({1e3 * min(self.times):.4g}-{1e3 * max(self.times):.4g}), start-up {self.start_up:.1f} s, "
            f"first call {self.first:.1f} s, peak {self.call('turns.peak_megabytes'):.0f} MB"
        )
