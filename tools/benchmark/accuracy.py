"""Time to accuracy: our commands with default settings, against a peer that has twice as long."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import keras_rcnn_tx as krt
from tools.benchmark.turns import kept, process

#: Whether the peer may mirror each data set's images.
DETECTION = {"bccd": True, "road_signs": False}
TRANSLATION = ("en-de", "de-en")


def data_folder():
    if "KERAS_RCNN_TX_DATA" not in os.environ:
        raise SystemExit("Set KERAS_RCNN_TX_DATA to the data sets; see docs/performance.md.")
    return Path(os.environ["KERAS_RCNN_TX_DATA"])


def print_setup(*peers):
    names = dict.fromkeys(("keras", krt.backend.NAME, *peers))
    print(krt.devices.describe(), *(f"{n} {version(n)}" for n in names if find_spec(n)), sep="; ")


def command(backend, *arguments, **options):
    """Run `keras-rcnn-tx` and return its seconds."""
    began, program = time.monotonic(), [sys.executable, "-m", "keras_rcnn_tx", *map(str, arguments)]
    subprocess.run(program, env={**os.environ, "KERAS_BACKEND": backend}, check=True, **options)
    return time.monotonic() - began


@contextlib.contextmanager
def empty_compile_cache():
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, KERAS_HOME=home):
        yield


def average_precision(found, data):
    names = tuple(data.class_names)
    found = [krt.data.Detections(*f, names, s.size) for f, s in zip(found, data, strict=True)]
    return krt.evaluation.score_detections(found, data)["ap"]


def images(name, split):
    return krt.data.load_detection(data_folder() / name, split)


def corpus_files(direction, split):
    return [data_folder() / f"multi30k/{split}.{side}" for side in direction.split("-")]


def peer_score(name, folder, minutes):
    """Return the tuned peer's test score and its steps."""
    if name in DETECTION:
        train, test = images(name, "train"), images(name, "test")
        samples = [(s.image, s.boxes, s.labels) for s in train]
        job = ("tuned_torchvision.train_and_detect", samples, len(train.class_names))
        job += (DETECTION[name], minutes, folder / f"{name}.pth", [s.image for s in test])
    else:
        splits = ("train", "test_2016_flickr")
        train, test = (krt.data.load_parallel(*corpus_files(name, split)) for split in splits)
        job = ("tuned_transformer.train_and_translate", list(train.sources), list(train.targets))
        job += (minutes, list(test.sources))

    def run():
        with process() as call:
            return call(*job)

    steps, found = kept(folder / f"{name}-peer-{minutes:g}.pickle", run)
    if name in DETECTION:
        return average_precision(found, test), steps
    return krt.evaluation.score_translations(found, test.targets)["bleu"], steps


def our_score(name, folder, minutes, backend):
    """Return our test score, and the seconds of the whole command, from an empty compile cache."""
    out = folder / f"{name}-{backend}.keras"
    if name in DETECTION:
        arguments = ["train-detector", data_folder() / name, "--split", "train"]
        job = ("ours.test_ap", out, data_folder() / name)
    else:
        arguments = ["train-translator", *corpus_files(name, "train")]
        job = ("ours.test_bleu", out, corpus_files(name, "test_2016_flickr"))

    def run():
        with empty_compile_cache():
            seconds = command(backend, *arguments, "--minutes", minutes, "--out", out)
        with process(backend) as call:
            return call(*job), seconds

    return kept(folder / f"{name}-{backend}-{minutes:g}.pickle", run)


def compare(name, folder, backends, minutes):
    measure, digits = ("AP", 3) if name in DETECTION else ("greedy BLEU", 1)
    score, steps = peer_score(name, folder, 2 * minutes)
    print(f"{name}, {measure}\n  peer: {score:.{digits}f} in {120 * minutes:g} s, {steps} steps")
    for backend in backends:
        score, seconds = our_score(name, folder, minutes, backend)
        print(f"  {backend}: {score:.{digits}f} in {seconds:.0f} s", flush=True)
