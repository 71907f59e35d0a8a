"""Time and peak memory as the data grows tenfold, each job in a process of its own.

python -m tools.benchmark_scale

Images are small generated files, so that the figures show the cost of each file and not of pixels.
"""

import contextlib
import io
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import main as command
from tools.benchmark.accuracy import print_setup

JOBS = {
    "inspect": (10_000, 100_000),
    "load images, 200 batches": (10_000, 100_000),
    "detect": (1_000, 10_000),
    "load pairs, tokenize, 200 batches": (100_000, 1_000_000),
    "translate": (10_000, 100_000),
}


def write_images(folder, count):
    picture = io.BytesIO()
    Image.effect_noise((64, 48), 60).convert("RGB").save(picture, "JPEG")
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.jpg").write_bytes(picture.getvalue())
        (folder / f"{number}.txt").write_text("0 0.5 0.5 0.4 0.4\n1 0.2 0.3 0.2 0.2\n")
    (folder / "classes.txt").write_text("cat\ndog\n")


def write_pairs(path, count):
    rng = random.Random(0)
    words = [
        "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(2, 9)))
        for _ in range(20_000)
    ]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    with path.open("w") as file:
        for _ in range(count):
            line = rng.choices(words, cum_weights=weights, k=rng.randint(4, 20))
            file.write(f"{' '.join(line)}\t{' '.join(reversed(line))}\n")


def prepare(root):
    for count in (1_000, 10_000, 100_000):
        write_images(root / f"images-{count}", count)
    for count in (10_000, 100_000, 1_000_000):
        write_pairs(root / f"pairs-{count}.tsv", count)
    rpn = krt.layers.RPN(channels=8, candidates=32, proposals=8)
    backbone = krt.models.ResNet(10, strides=(16,), width=4)
    head = krt.layers.BoxHead(2, [8])
    krt.models.FasterRCNN(
        ["cat", "dog"], backbone, form="paper", rpn=rpn, box_head=head, image_size=48
    ).save(root / "detector.keras")
    tokenizer = krt.data.Tokenizer.train(krt.data.load_parallel(root / "pairs-10000.tsv"), 1000)
    sizes = {"width": 8, "num_heads": 1, "ff_width": 8, "encoder_layers": 1, "decoder_layers": 1}
    krt.models.Transformer(tokenizer, length_ratio=0.1, **sizes).save(root / "translator.keras")


def run(job, count, root):
    images, pairs = root / f"images-{count}", root / f"pairs-{count}.tsv"
    if job == "load images, 200 batches":
        model = krt.pretrained.load(root / "detector.keras")
        batches = model.batches(krt.data.load_detection(images), training=True)
    elif job.startswith("load pairs"):
        corpus = krt.data.load_parallel(pairs)
        model = krt.models.Transformer(krt.data.Tokenizer.train(corpus, 8000), width=8)
        batches = model.batches(corpus, training=True)
    else:
        arguments = {
            "inspect": [images],
            "detect": [root / "detector.keras", images, "--json"],
            "translate": [root / "translator.keras", pairs, "--beam", 1],
        }
        with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
            assert command([job, *map(str, arguments[job])]) == 0
        return
    assert len(list(itertools.islice(batches, 200))) == 200


def peak_megabytes():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main():
    print_setup()
    print("| Job | Items | Seconds | Peak MB above the import |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as root:
        prepare(Path(root))
        for job, counts in JOBS.items():
            programs = (
                [sys.executable, "-m", __spec__.name, job, str(count), root] for count in counts
            )
            done = [subprocess.run(p, stdout=subprocess.PIPE, check=True) for p in programs]
            columns = zip(*(json.loads(process.stdout) for process in done), strict=True)
            cells = ["{:,.0f} → {:,.0f}".format(*pair) for pair in (counts, *columns)]
            print(f"| {job} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        krt.devices.describe()  # This imports Keras, which is not to be counted.
        began, before = time.perf_counter(), peak_megabytes()
        run(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
        print(json.dumps([time.perf_counter() - began, peak_megabytes() - before]))
