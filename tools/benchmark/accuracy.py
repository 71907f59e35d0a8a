"""Time to accuracy: our commands with default settings, against a peer that has longer."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from unittest import mock

import numpy as np

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli.output import print_table
from keras_rcnn_tx.runtime.masks import as_column
from tools.benchmark.data_sets import DETAILS, DETECTION, corpus_files, data_folder, images
from tools.benchmark.turns import kept, own_folder, process

TRANSLATION = ("en-de", "de-en")
FASTEST = next(filter(find_spec, ("tensorflow", "torch", "jax")))
ADVICE = DETECTION | DETAILS
#: The score that judges a job, by what it learns beside boxes.
MEASURES = {"": "ap", "masks": "mask_ap", "keypoints": "keypoint_ap"}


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


def average_precision(found, data, detail=""):
    """Score (boxes, labels, scores) for each image, which have the `detail` as a fourth."""

    def detections(columns, sample):
        plain = krt.data.Detections(*columns[:3], tuple(data.class_names), sample.size)
        if detail == "masks":
            return replace(plain, cutouts=as_column(map(krt.data.Cutout.of, columns[3])))
        return replace(plain, keypoints=columns[3], skeleton=data.skeleton) if detail else plain

    found = list(map(detections, found, data, strict=True))
    return krt.evaluation.score_detections(found, data)[MEASURES[detail]]


def peer_run(path, *job):
    """Return the steps and the answers of one of the peer's runs, which is kept at `path`."""

    def run():
        with process() as call:
            return call(*job)

    return kept(path, run)


def peer_ap(name, folder, minutes, side):
    train, test = images(name, "train").readable(), images(name, "test")
    detail = name.partition("-")[2]
    columns = list(filter(None, ("boxes", "labels", detail)))
    steps, found = peer_run(
        folder / f"{name}-peer-{minutes:g}-{side}.pickle",
        "tuned_torchvision.train_and_detect",
        [(s.image, {column: getattr(s, column) for column in columns}) for s in train],
        *(len(train.class_names), ADVICE[name].flips, side, minutes),
        *(folder / f"{name}-{minutes:g}-{side}.pth", [s.image for s in test]),
    )
    return average_precision(found, test, detail), f"{steps} steps at {side} px"


def peer_model(name, folder, minutes=10):
    """Return the file of the peer that scores best."""
    side = max(ADVICE[name].sides, key=lambda side: peer_ap(name, folder, minutes, side))
    return folder / f"{name}-{minutes:g}-{side}.pth"


def peer_score(name, folder, minutes):
    """Return the tuned peer's test score, and how it was trained."""
    if name in ADVICE:
        return max(peer_ap(name, folder, minutes, side) for side in ADVICE[name].sides)
    splits = ("train", "test_2016_flickr")
    train, test = (krt.data.load_parallel(*corpus_files(name, split)) for split in splits)
    steps, found = peer_run(
        folder / f"{name}-peer-{minutes:g}.pickle",
        "tuned_transformer.train_and_translate",
        *(list(train.sources), list(train.targets), minutes, list(test.sources)),
    )
    return krt.evaluation.score_translations(found, test.targets)["bleu"], f"{steps} steps"


def training_arguments(name):
    if name in TRANSLATION:
        return ["train-translator", *corpus_files(name, "train")]
    data, _, detail = name.partition("-")
    return [
        "train-detector",
        data_folder() / data,
        "--split",
        "train",
        *[f"--{detail}"] * bool(detail),
    ]


def usual_minutes(name):
    return 2.5 if name in DETECTION else 5 if name in DETAILS else 3


def our_model(name, folder, backend, preset=None):
    """Return the file of a model that this source has trained, and train one if there is none."""
    stem = f"{name}-{preset}" if preset else name
    if kept_files := sorted(own_folder(folder).glob(f"{stem}.*.keras")):
        return kept_files[-1]
    out = own_folder(folder) / f"{stem}.{backend}.keras"
    options = ["--minutes", usual_minutes(name), "--out", out, *["--preset", preset] * bool(preset)]
    command(backend, *training_arguments(name), *options)
    return out


def our_score(name, folder, minutes, backend, seed=0):
    """Return our test score, and the seconds of the whole command, from an empty compile cache."""
    out = own_folder(folder) / f"{name}.{backend}.keras"
    data, _, detail = name.partition("-")
    if name in ADVICE:
        job = ("ours.test_ap", out, data_folder() / data, MEASURES[detail])
    else:
        job = ("ours.test_bleu", out, corpus_files(name, "test_2016_flickr"))
    out.unlink(missing_ok=True)
    with empty_compile_cache():
        options = ["--minutes", minutes, "--out", out, "--seed", seed]
        seconds = command(backend, *training_arguments(name), *options)
    with process(backend) as call:
        return call(*job), seconds


def compare(name, folder, backends, minutes, peer_minutes, runs):
    """Print each side's score. Return the peer's, and then the median of each backend's `runs`."""
    measure, digits = ("AP", 3) if name in ADVICE else ("greedy BLEU", 1)
    score, how = peer_score(name, folder, peer_minutes)
    scores, minutes = [score], minutes or usual_minutes(name)
    print(f"{name}, {measure}\n  peer: {score:.{digits}f} in {60 * peer_minutes:g} s, {how}")
    for backend in backends:
        own, seconds = zip(
            *(our_score(name, folder, minutes, backend, seed) for seed in range(runs)), strict=True
        )
        scores.append(np.median(own))
        each = ", ".join(f"{score:.{digits}f}" for score in own)
        print(f"  {backend}: {scores[-1]:.{digits}f} ({each}) in {max(seconds):.0f} s", flush=True)
    return scores


def compare_on_photos(folder, backends, *options):
    """Print the AP on each data set, and the mean."""
    rows = {name: compare(name, folder, backends, *options) for name in DETECTION}
    rows["mean"] = np.mean(list(rows.values()), axis=0).tolist()
    print_table(("test AP", "peer", *backends), ((name, *row) for name, row in rows.items()))
