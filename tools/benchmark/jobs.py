"""Each timed job: its inputs, its rivals, and how their answers must agree."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

import keras_rcnn_tx as krt
from keras_rcnn_tx.backend.devices import processor_has_bfloat16
from keras_rcnn_tx.runtime.boxes import overlaps
from tools.benchmark import accuracy, data_sets, same_weights

HAS_GPU = torch.cuda.is_available()
#: A processor without instructions for it takes minutes to show that it is slower.
BFLOAT16 = (True, False) if HAS_GPU or processor_has_bfloat16() else (False,)
DETR, T5 = "facebook/detr-resnet-50", "google-t5/t5-small"
#: Two models whose AP differs by no more are taken to agree.
ROUNDING = 0.01
PREFIX = "translate English to German: "


class Job(NamedTuple):
    title: str
    args: tuple  # for every rival
    ours: str
    peers: dict  # for each name, a function and the forms to choose its fastest from
    check: Callable  # of our answer and the peers'; it raises, or says how they agree
    rounds: int = 3


def forms(**choices):
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def close(ours, theirs):
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * max(abs(expected).max(), 1))
    return "equal"


def share_agrees(share, least, what):
    if share < least:
        raise SystemExit(f"Only {share:.0%} of {what} agree, so no ratio is reported.")
    return f"{share:.0%} of {what} agree"


def same_lines(least):
    def check(ours, theirs, *_):
        same = [a == b for a, b in zip(ours, theirs, strict=True)]
        return share_agrees(np.mean(same), least, "the lines")

    return check


def same_boxes(ours, theirs):
    matched = []
    for (boxes, labels, _), (their_boxes, their_labels, scores) in zip(ours, theirs, strict=True):
        best = np.argsort(-scores)[:10]
        near = overlaps(their_boxes[best], boxes) > 0.95
        matched += (near & (their_labels[best, None] == labels)).any(axis=1).tolist()
    return share_agrees(sum(matched) / len(matched), 0.9, "the best boxes")


def same_ap(data, slack=0.0, detail=""):
    """Our AP must reach that of the last peer, which is the one in the lowest precision."""

    def check(ours, *theirs):
        truth = data(theirs[0]) if callable(data) else data
        own, other = (accuracy.average_precision(f, truth, detail) for f in (ours, theirs[-1]))
        verdict = (
            "equal or better" if own >= other - slack else "WORSE, so the ratio does not count"
        )
        return f"AP {own:.3f} against {other:.3f}: {verdict}"

    return check


def as_truth(found):
    """A model with random weights has no labels, so its best boxes in float32 stand in."""
    samples = [
        krt.data.Sample(None, (608, 800), boxes[:20], labels[:20].astype("int32"), scores[:20] < 0)
        for boxes, labels, scores in found
    ]
    return krt.data.DetectionData(samples, list(map(str, range(90))))


def same_loss(tolerance):
    def check(ours, theirs):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance)
        return f"first loss {ours:.3f} and {theirs:.3f}"

    return check


def proposals(rng, *shape):
    """Return boxes of 16 to 400 px on an image of 608 × 800."""
    centres = rng.uniform(0, (800, 608), (*shape, 2))
    sides = 16 * 25 ** rng.random((*shape, 1)) * np.exp(rng.uniform(-0.4, 0.4, (*shape, 2)))
    corners = np.concatenate([centres - sides / 2, centres + sides / 2], -1)
    return corners.clip(0, (800, 608) * 2).astype("float32")


def nms(images, count, kept, folder):
    rng = np.random.default_rng(0)
    args = proposals(rng, images, count), rng.random((images, count), "float32"), kept
    peers = {"torchvision": ("peers.nms", [{}])}
    title = f"{images} × {count} boxes to {kept}"
    title += "; ours stops there, and the peer goes through them all" * (kept < count)
    return Job(title, args, "ours.nms", peers, same_lines(1), 5)


def roi(kind, backward, folder):
    rng = np.random.default_rng(0)
    count, stride, shape = (
        (1000, 8, (76, 100, 256)) if kind == "align" else (300, 16, (38, 50, 512))
    )
    features, boxes = rng.standard_normal((1, *shape), "float32"), proposals(rng, 1, count)
    title = f"{count} boxes on {shape}, forward{' and backward' * backward}"
    args, peers = (kind, features, boxes, stride, backward), {"torchvision": ("peers.roi", [{}])}
    return Job(title, args, "ours.roi", peers, close, 5)


def detect(name, folder):
    """Our fast preset, against the tuned peer at the image size at which it scores best."""
    test, detail = data_sets.images(name, "test"), name.partition("-")[2]
    ours = accuracy.our_model(name, folder, accuracy.FASTEST, "small")
    args = ours, accuracy.peer_model(name, folder), [sample.image for sample in test]
    peers = {"torchvision": ("peers.tuned_detector", forms(batch=(1, 4), bfloat16=BFLOAT16))}
    check = same_ap(test, detail=detail)
    return Job(f"the {len(test)} test files of {name}", args, "ours.tuned_detector", peers, check)


def rivals_in(precision, name, function):
    """Return the peer in float32, and in bfloat16 too unless ours is in float32."""
    kinds = (
        {"float32": False}
        if precision == "float32" or not any(BFLOAT16)
        else {"float32": False, "bfloat16": True}
    )
    sizes = (4, 16) if HAS_GPU else (1,)
    return {
        f"{name} {kind}": (function, forms(batch=sizes, bfloat16=[on], channels_last=(True, False)))
        for kind, on in kinds.items()
    }


def r50(precision, folder):
    scenes = krt.data.synthetic.draw_scenes(32 if HAS_GPU else 1, (608, 800))
    args = *same_weights.faster_rcnn(folder), [scene.image for scene in scenes], precision
    peers = rivals_in(precision, "torchvision", "peers.faster_rcnn")
    check = same_boxes if precision == "float32" and not HAS_GPU else same_ap(as_truth, ROUNDING)
    return Job(
        f"R50-FPN in {precision}, {len(scenes)} × 608 × 800", args, "ours.faster_rcnn", peers, check
    )


def r50_step(folder):
    scenes = krt.data.synthetic.draw_scenes(8 if HAS_GPU else 1, (608, 800))
    args = *same_weights.faster_rcnn(folder), [(s.image, s.boxes, s.labels) for s in scenes]
    peers = {"torchvision": ("peers.faster_rcnn_step", forms(bfloat16=BFLOAT16))}
    title = f"a training step of R50-FPN on {len(scenes)} × 608 × 800"
    # The two sample their regions at random, and weigh the RPN's boxes differently.
    return Job(title, args, "ours.faster_rcnn_step", peers, same_loss(0.25))


def detr(precision, folder):
    photos = data_sets.images("coco", None)[: 3 if precision == "float32" else 12]
    paths, names = [sample.image for sample in photos], krt.pretrained.load(DETR).class_names
    check = same_boxes if precision == "float32" else same_ap(photos.with_classes(names), ROUNDING)
    peers = rivals_in(precision, "transformers", "peers.detr")
    title = f"DETR R50 in {precision}, {len(paths)} photos"
    return Job(title, (DETR, paths, precision), "ours.detr", peers, check)


def t5(count, beams, folder):
    lines = data_sets.corpus_files("en", "test_2016_flickr")[0].read_text("utf-8").splitlines()
    singly = count <= 10
    sizes = forms(batch=(1,) if singly else (32, 64, 128) if beams == 1 else (16, 50))
    apart = [form | {"apart": on} for form in sizes for on in {False, not singly}]
    peers = {"transformers": ("peers.t5", sizes), "CTranslate2": ("peers.ctranslate2_t5", apart)}
    args = (
        T5,
        [PREFIX + line for line in lines[:count]],
        beams,
        singly,
        same_weights.converted(T5, folder),
    )
    title = f"T5-small in float32, beam {beams}, {count} lines{' one at a time' * singly}"
    return Job(title, args, "ours.t5", peers, same_lines(0.95))


def random_ids(rows, length, seed=0):
    return np.random.default_rng(seed).integers(3, 4000, (rows, length), "int32")


def translator(kind, training, folder):
    """A model with random weights, in mixed precision, on sentences of 32 tokens."""
    name = {"t5": "transformers", "transformer": "nn.Transformer"}[kind]
    paths, rows = getattr(same_weights, kind)(folder), 256 if HAS_GPU else 48
    args = *paths, random_ids(rows, 32), random_ids(rows, 32, seed=1)
    task = "step" if training else "decode"
    peers = {name: (f"peers.{kind}_{task}", forms(bfloat16=BFLOAT16))}
    title = f"{'a training step' if training else 'greedy search'}, {rows} × 32 tokens"
    check = same_loss(0.02) if training else same_lines(0.5)  # Rounding can tip a random model.
    return Job(title, args, f"ours.translator_{task}", peers, check, 5)


JOBS = {
    "nms": functools.partial(nms, 5, 1000, 1000),
    "nms-6000": functools.partial(nms, 1, 6000, 300),
    "roi-align": functools.partial(roi, "align", False),
    "roi-align-backward": functools.partial(roi, "align", True),
    "roi-pool": functools.partial(roi, "pool", False),
    "roi-pool-backward": functools.partial(roi, "pool", True),
    "detect": functools.partial(detect, "bccd"),
    "detect-masks": functools.partial(detect, "penn_fudan-masks"),
    "r50": functools.partial(r50, "float32"),
    "r50-fastest": functools.partial(r50, "fastest"),
    "r50-step": r50_step,
    "detr": functools.partial(detr, "float32"),
    "detr-fastest": functools.partial(detr, "fastest"),
    "t5-greedy": functools.partial(t5, 200, 1),
    "t5-beam": functools.partial(t5, 200, 4),
    "t5-single": functools.partial(t5, 8, 1),
    "t5-step": functools.partial(translator, "t5", True),
    "t5-decode": functools.partial(translator, "t5", False),
    "transformer-step": functools.partial(translator, "transformer", True),
    "transformer-decode": functools.partial(translator, "transformer", False),
}
#: These need neither data sets nor the hub.
ON_A_GPU = ["r50-fastest", "r50-step", *list(JOBS)[-4:]]
