"""Our own times through each interface: from a cold start, and for one item and for many."""

import os
import subprocess
import sys
import time

import keras
import numpy as np

import keras_rcnn_tx as krt
from tools.benchmark import accuracy, data_sets
from tools.benchmark.turns import process


def report(folder, backends):
    """Print the times of the models of the jobs bccd and en-de."""
    detector, translator = (
        accuracy.our_model(name, folder, backends[0]) for name in ("bccd", "en-de")
    )
    photo, quiet = data_sets.images("bccd", "val")[0].image, {"capture_output": True}
    commands = {
        "inspect": ("inspect", data_sets.data_folder() / "bccd"),
        "detect, 1 photo": ("detect", detector, photo),
        "detect again": ("detect", detector, photo),
        "evaluate, 72 photos": ("evaluate", detector, data_sets.data_folder() / "bccd"),
        "translate, 1 line": ("translate", translator),
        "translate again": ("translate", translator),
    }
    for backend in backends:
        with accuracy.empty_compile_cache():
            began, environment = time.monotonic(), {**os.environ, "KERAS_BACKEND": backend}
            subprocess.run(
                [sys.executable, "-c", "import keras"], env=environment, check=True, **quiet
            )
            print(f"interfaces on {backend}\n  importing Keras: {time.monotonic() - began:.1f} s")
            for name, arguments in commands.items():
                seconds = accuracy.command(backend, *arguments, input=b"A dog runs.", **quiet)
                print(f"  command {name}: {seconds:.1f} s", flush=True)
            with process(backend) as call:
                for name, value in call("interfaces.in_python", detector, translator).items():
                    print(f"  {name}: {value}", flush=True)


def in_python(detector_path, translator_path):
    detector = krt.pretrained.load(detector_path, krt.devices.fastest_precision())
    translator, val = krt.pretrained.load(translator_path), data_sets.images("bccd", "val")
    lines = data_sets.corpus_files("en", "val")[0].read_text("utf-8").splitlines()
    rng = np.random.default_rng(0)
    photos = [rng.integers(0, 255, (*rng.integers(200, 900, 2), 3), "uint8") for _ in range(50)]
    batch = detector.batches(val, batch_size=8)[0][0]
    calls = {
        "detect, 1 photo": lambda: detector.detect(val[0].image),
        "detect, 50 sizes": lambda: detector.detect(photos),
        "predict, 8 images": lambda: detector.predict(batch, verbose=0),
        f"evaluate_detector, {len(val)} photos": lambda: krt.evaluation.evaluate_detector(
            detector, val
        ),
        "translate, 1 line": lambda: translator.translate(lines[0]),
        f"translate, {len(lines)} lines": lambda: translator.translate(lines),
    }
    found = {name: f"{seconds(f):.2f} s, then {seconds(f):.3f} s" for name, f in calls.items()}
    batches, ends = detector.batches(val, training=True), []
    detector.compile("adamw")
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: ends.append(time.time())
    )
    detector.fit(batches, callbacks=[clock], verbose=0)
    loading, step = seconds(lambda: list(batches)) / len(batches), np.median(np.diff(ends))
    return found | {
        "fit": f"{step:.3f} s a step; making its batch takes {loading / step:.0%} of that"
    }


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began
