"""Time and peak memory as the data grows tenfold, each job in a process of its own.

python -m tools.benchmark_scale [JOB...] [--folder DIR]

Images are small generated files, so that the figures show the cost of each file and not of pixels.
Memory is the process's own, without the pages of mapped files, which the system drops when it needs them.
"""

import argparse
import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from PIL import Image

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import main as command

#: Each job's rows. A row that is named "again" finds what the one before it has kept.
JOBS = {
    "pairs": (("train-translator, 1 step", "the same again"), (1_000_000, 10_000_000)),
    "images": (("load_detection", "load_detection again"), (100_000, 1_000_000)),
    "detect": (("detect",), (1_000, 10_000)),
    "masks": (("detect --json --draw, masks on 12 megapixels",), (50, 500)),
    "translate": (("translate",), (10_000, 100_000)),
}
A_FOLDER = 50_000


def images(root, count):
    """Return a YOLO data set with ten boxes an image. A folder's files are links to one another."""
    if (folder := root / f"images-{count}").exists():
        return folder
    for first in range(0, count, A_FOLDER):
        (part := folder / str(first)).mkdir(parents=True)
        Image.effect_noise((64, 48), 60).convert("RGB").save(part / f"{first}.jpg")
        rows = (f"{n % 2} {0.15 + 0.07 * n:.6f} 0.512345 0.2 0.3\n" for n in range(10))
        (part / f"{first}.txt").write_text("".join(rows))
        for number in range(first + 1, min(first + A_FOLDER, count)):
            for suffix in (".jpg", ".txt"):
                os.link(f"{part}/{first}{suffix}", f"{part}/{number}{suffix}")
    (folder / "classes.txt").write_text("cat\ndog\n")
    return folder


def pairs(root, count):
    """Return a table of sentences of 4 to 20 made-up words, whose frequencies follow Zipf's law."""
    if (path := root / f"pairs-{count}.tsv").exists():
        return path
    rng, letters = np.random.default_rng(0), list("abcdefghijklmnopqrstuvwxyz")
    words = np.array(
        ["".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(20_000)], object
    )
    odds = 1 / np.arange(1, len(words) + 1)
    with path.open("w") as file:
        for _ in range(count // 10_000):
            rows = rng.choice(words, (10_000, 20), p=odds / odds.sum()).tolist()
            lines = (row[:n] for row, n in zip(rows, rng.integers(4, 21, len(rows)), strict=True))
            file.writelines(f"{' '.join(line)}\t{' '.join(line[::-1])}\n" for line in lines)
    return path


def detector(root):
    rpn = krt.layers.RPN(channels=8, candidates=32, proposals=8)
    backbone = krt.models.ResNet(10, strides=(16,), width=4)
    parts = {"rpn": rpn, "box_head": krt.layers.BoxHead(2, [8]), "image_size": 48}
    krt.models.FasterRCNN(["cat", "dog"], backbone, form="paper", **parts).save(root / "d.keras")
    return root / "d.keras"


def masker(root, count):
    """Return a model that always finds `count` objects."""
    settings = {"max_detections": count, "nms_threshold": 1.0, "image_size": (384, 512)}
    model = krt.models.FasterRCNN(list("abcdefgh"), weights=None, masks=True, **settings)
    assert len(model.detect([np.zeros((384, 512, 3), "uint8")], 0)[0]) == count
    model.save(root / "masks.keras")
    return root / "masks.keras"


def translator(root):
    tokenizer = krt.data.Tokenizer.train(krt.data.load_parallel(pairs(root, 10_000)), 1000)
    sizes = {"width": 8, "num_heads": 1, "ff_width": 8, "encoder_layers": 1, "decoder_layers": 1}
    krt.models.Transformer(tokenizer, length_ratio=0.1, **sizes).save(root / "t.keras")
    return root / "t.keras"


def prepared(job, count, root):
    """Write a job's inputs, and return its command."""
    match job:
        case "pairs":
            return ["train-translator", pairs(root, count), "--steps", 1, "--out", root / "m.keras"]
        case "images":
            return ["load", images(root, count)]
        case "detect":
            return ["detect", detector(root), images(root, count), "--json"]
        case "masks":
            Image.effect_noise((4000, 3000), 60).convert("RGB").save(photo := root / "large.jpg")
            options = ["--min-score", 0, "--json", "--draw", root / "drawn"]
            return ["detect", masker(root, count), photo, *options]
        case "translate":
            return ["translate", translator(root), pairs(root, count), "--beam", 1]


def private_megabytes():
    return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) / 1024


def measured(arguments):
    """Return the seconds and the peak memory after the import. Training counts up to its first step."""
    import keras

    began, before, peak, ends = time.perf_counter(), private_megabytes(), [0.0], []

    def watch():
        while not time.sleep(0.02):
            peak[0] = max(peak[0], private_megabytes())

    clock = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, **__: ends.append(time.perf_counter())
    )
    krt.training.train_translator = functools.partial(
        krt.training.train_translator, callbacks=[clock]
    )
    threading.Thread(target=watch, daemon=True).start()
    if arguments[0] == "load":
        data = krt.data.load_detection(arguments[1])
        assert len(data[len(data) - 1].boxes) == 10
    else:
        with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
            assert command(arguments) == 0
    return min([*ends, time.perf_counter()]) - began, max(peak[0], private_megabytes()) - before


def report(job, root):
    rows, counts = JOBS[job]
    figures, kept = {row: [] for row in rows}, []
    for count in counts:
        program = [
            sys.executable,
            "-m",
            __spec__.name,
            "--one",
            *map(str, prepared(job, count, root)),
        ]
        with tempfile.TemporaryDirectory(dir=root) as home:
            for row in rows:
                printed = subprocess.check_output(program, env=os.environ | {"KERAS_HOME": home})
                figures[row].append(json.loads(printed))
            kept.append(sum(f.stat().st_size for f in Path(home, "data").rglob("*")) / 2**20)
    for row, own in figures.items():
        cells = [
            "{:,.0f} → {:,.0f}".format(*pair) for pair in (counts, *zip(*own, strict=True), kept)
        ]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m tools.benchmark_scale", description=__doc__)
    parser.add_argument("jobs", nargs="*", choices=JOBS, metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--folder", type=Path, help="keeps the generated inputs; they take 2 GB")
    args = parser.parse_args()
    print("| Job | Items | Seconds | Peak MB above the import | MB kept on disk |")
    print("| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for job in args.jobs or JOBS:
            report(job, args.folder or Path(scratch))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measured(sys.argv[2:])))
    else:
        main()
