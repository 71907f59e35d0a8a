"""Train and score R-CNN, SPPNet, Fast R-CNN and Faster R-CNN, both ways, on one data set.

python -m tools.compare_lineage DATA --out FOLDER [--minutes 10] [--backbone resnet18]

It writes table.md, lineage.png and recall.png. Models that are already in FOLDER are kept, and
`--train NAME...` trains those alone, so that several machines or cores can share the work.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras_rcnn_tx as krt
from keras_rcnn_tx.plots.figures import new_figure, panels
from tools.benchmark.accuracy import print_setup

MODELS = {
    "rcnn": ("R-CNN", "--model", "rcnn"),
    "sppnet": ("SPPNet", "--model", "sppnet"),
    "fast-rcnn": ("Fast R-CNN", "--model", "fast-rcnn"),
    "alternating": ("Faster R-CNN, alternating", "--alternating"),
    "faster-rcnn": ("Faster R-CNN, joint",),
}
COUNTS = (1, 3, 10, 20, 30, 50, 100, 200, 300, 500, 1000, 2000)


def train(name, args):
    """Run the command as a user would, with no proposals in the cache."""
    path = args.out / f"{name}.keras"
    if path.with_suffix(".json").exists():
        return
    command = [sys.executable, "-m", "keras_rcnn_tx", "train-detector", args.data, "--out", path]
    command += ["--minutes", str(args.minutes), "--backbone", args.backbone, *MODELS[name][1:]]
    began, log = time.monotonic(), path.with_suffix(".log")
    with tempfile.TemporaryDirectory() as home, log.open("w") as file:
        subprocess.run(command, stderr=file, check=True, env={**os.environ, "KERAS_HOME": home})
    cached = re.search(r"(\d+) MB of cached", log.read_text())
    facts = {"training s": time.monotonic() - began, "features MB": int(cached[1]) if cached else 0}
    path.with_suffix(".json").write_text(json.dumps(facts))


def timed(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def measure(name, folder, test, searches):
    """Return a row of the table, and the model's proposals."""
    model = krt.pretrained.load(folder / f"{name}.keras", krt.devices.fastest_precision())
    if isinstance(model, krt.models.ProposalDetector):
        if model.proposer not in searches:
            with tempfile.TemporaryDirectory() as os.environ["KERAS_HOME"]:
                searches[model.proposer] = timed(lambda: list(model.with_proposals(test)))
        samples, proposing = searches[model.proposer]
        proposals = [sample.proposals for sample in samples]
        # Each number of proposals may be a shape to compile.
        model.detect(list({len(s.proposals) // 32: s for s in samples}.values()))
        found, network = timed(lambda: model.detect(samples, min_score=0))
    else:
        proposals = list(model.propose(test))
        model.detect(test[0])
        found, total = timed(lambda: model.detect(test, min_score=0))
        network, proposing = total, 0  # The RPN is part of the network.
    scores = krt.evaluation.score_detections(found, test)
    row = {"AP": scores["ap"], "AP50": scores["ap50"]}
    row["ceiling"] = [*krt.evaluation.proposal_recall(proposals, test)["ceiling"].values()][-1]
    row |= json.loads((folder / f"{name}.json").read_text())
    row |= {"proposals ms": 1e3 * proposing / len(test), "network ms": 1e3 * network / len(test)}
    return row, proposals


def draw(rows, proposals, test, folder):
    titles = ("COCO AP", "training, s", "cached features, MB", "an image, ms")
    figure, axes = panels(titles, (3.4, 2.6))
    names = [MODELS[name][0] for name in rows]

    def column(key):
        return [row[key] for row in rows.values()]

    for panel, key in zip(axes, ("AP", "training s", "features MB", "network ms"), strict=True):
        panel.barh(names, column(key), label="network")
        panel.invert_yaxis()
        panel.tick_params(labelleft=panel is axes[0])
    axes[3].barh(names, column("proposals ms"), left=column("network ms"), label="proposals")
    axes[3].legend()
    figure.savefig(folder / "lineage.png")

    figure = new_figure(5, 3.5)
    panel = figure.add_subplot(
        xscale="log", xlabel="proposals", ylabel="recall at IoU 0.5", ylim=(0, 1.02)
    )
    for name, label in (("fast-rcnn", "selective search"), ("faster-rcnn", "RPN")):
        most = max(map(len, proposals[name]))
        counts = [*(count for count in COUNTS if count < most), most]
        recall = krt.evaluation.proposal_recall(proposals[name], test, counts)["all"]
        panel.plot(counts, list(recall.values()), "o-", label=label)
        print(label, {count: round(share, 2) for count, share in recall.items()})
    panel.legend()
    figure.savefig(folder / "recall.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a data set with a test split")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--train", nargs="+", choices=MODELS)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    test, searches = krt.data.load_detection(args.data, "test"), {}
    for name in args.train or MODELS:
        train(name, args)
    if args.train:
        return
    print_setup()
    rows, proposals = {}, {}
    for name in MODELS:
        rows[name], proposals[name] = measure(name, args.out, test, searches)
    lines = [["", *rows["rcnn"]], ["---"] * (1 + len(rows["rcnn"]))]
    for name, row in rows.items():
        cells = (
            f"{v:.3f}" if k in ("AP", "AP50", "ceiling") else f"{v:.0f}" for k, v in row.items()
        )
        lines.append([MODELS[name][0], *cells])
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    (args.out / "table.md").write_text(table)
    print(table)
    draw(rows, proposals, test, args.out)


if __name__ == "__main__":
    main()
