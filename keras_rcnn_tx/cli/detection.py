"""The commands for detectors."""

import collections
import contextlib
import itertools
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli.models import model_to_train, on_all_devices, open_model
from keras_rcnn_tx.cli.output import json_list, print_json, print_table
from keras_rcnn_tx.console import printable, say, say_problems, tracked
from keras_rcnn_tx.data import Augmentation, DetectionData, write_detections
from keras_rcnn_tx.data.detection.folders import find_images
from keras_rcnn_tx.data.detection.loading import read_detection
from keras_rcnn_tx.data.detection.own_pictures import is_own_picture, save_picture
from keras_rcnn_tx.data.detection.results import check_unused
from keras_rcnn_tx.data.detection.sizing import default_anchor_coverage
from keras_rcnn_tx.data.detection.splits import SPELLINGS
from keras_rcnn_tx.evaluation import score_detections
from keras_rcnn_tx.evaluation.detection import check_scorable
from keras_rcnn_tx.evaluation.unseen import unseen
from keras_rcnn_tx.plots import plot_box_sizes, plot_class_counts, plot_samples, write_report
from keras_rcnn_tx.plots.boxes import draw_detections, free_path, picture_paths
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.images.frames import Frames, place_as_json


def inspect(args: Namespace) -> None:
    """Count a data set's images and boxes, and list what is amiss."""
    data = read_detection(args.data, args.split, args.images, args.exif, args.mask_values)
    data = data.readable(lambda checks: tracked(checks, len(data), "decoding"))
    counts = data.class_counts()
    report = {
        "images": len(data),
        "boxes": sum(counts.values()),
        "ignored_boxes": sum(int(sample.ignore.sum()) for sample in data),
        "masks": sum(bool(c) for s in data if s.cutouts is not None for c in s.cutouts),
        "keypoints": _keypoint_counts(data),
        "images_without_objects": sum(not len(sample.labels) for sample in data),
        "anchor_coverage": default_anchor_coverage(data) if data.has_objects else None,
        "splits": data.splits,
        "classes": counts,
        "problems": data.problems,
    }
    if args.plots:
        args.plots.mkdir(parents=True, exist_ok=True)
        figures = {"class-counts": plot_class_counts(data)}
        if data:
            figures |= {
                "box-sizes": plot_box_sizes(data),
                "samples": plot_samples(data),
            }
        for name, figure in figures.items():
            save_picture(figure, free_path(args.plots / f"{name}.png"))
    if args.json:
        return print_json(report)
    print(f"{report['images']} images, {report['images_without_objects']} of them without objects")
    print(f"{report['boxes']} boxes, {report['ignored_boxes']} of them crowd or difficult")
    if report["masks"]:
        print(f"{report['masks']} masks")
    if points := _keypoint_counts(data):
        print(
            f"{sum(points.values())} keypoints:",
            printable(listing([f"{k} {n}" for k, n in points.items()], 30)),
        )
    if data.has_objects:
        print(
            f"{report['anchor_coverage']:.1%} of the objects fit an anchor that training would choose"
        )
    print(f"splits: {', '.join(f'{name} {n}' for name, n in data.splits.items()) or 'none'}\n")
    print_table(("class", "boxes"), counts.items())
    print(f"\n{len(data.problems)} problems", *map(printable, data.problems), sep="\n  ")


def _keypoint_counts(data: DetectionData) -> dict[str, int]:
    labelled: Any = sum(
        (s.keypoints[..., 2] > 0).sum(axis=0) for s in data if s.keypoints is not None
    )
    return dict(zip(data.skeleton.names, labelled.tolist(), strict=True)) if data.skeleton else {}


@on_all_devices
def train(args: Namespace) -> None:
    """Train a detector on labelled images."""
    budget = krt.training.Budget(args.minutes, args.epochs, args.steps, args.started)
    data, validation = krt.training.load_training_splits(
        args.data, args.split, args.images, args.exif, args.mask_values
    )
    if args.val:
        is_split = args.val.lower() in SPELLINGS or not Path(args.val).exists()
        source, split = (args.data, args.val) if is_split else (args.val, None)
        validation = read_detection(source, split, args.images, args.exif, args.mask_values)
    flips: dict[str, Any] = {
        f"flip_{way}": args.flip in (way, "both") for way in ("horizontal", "vertical")
    }
    krt.training.train_detector(
        data,
        validation,
        args.out,
        budget,
        model=model_to_train(args, "detect", "faster-rcnn"),
        alternating=args.alternating,
        preset=args.preset,
        backbone=args.backbone,
        weights=None if args.weights == "random" else args.weights or "imagenet",
        image_size=args.image_size,
        tiling=args.tile,
        batch_size=args.batch_size,
        accumulate=args.accumulate,
        learning_rate=args.lr,
        augmentation=Augmentation(**flips) if args.flip else None,
        precision=args.precision,
        seed=args.seed,
        masks=args.masks,
        keypoints=args.keypoints,
    )


def detect(args: Namespace) -> int:
    """Find objects in images."""
    paths, others = find_images(args.images)
    if not any(path.exists() for path in paths):
        rest = f" These are not photos that Pillow reads: {listing(others)}." if others else ""
        raise InputError(f"There are no images at {listing(args.images)}.{rest}")
    if not 0 <= args.min_score <= 1:
        raise InputError(f"--min-score must lie in 0..1, not {args.min_score}.")
    form = args.format or {".json": "coco", ".csv": "csv"}.get(args.out and args.out.suffix.lower())
    if bool(form) != bool(args.out) or ((args.ids or args.as_data_set) and form != "coco"):
        raise InputError(
            "Label files need both --out and --format, and --ids and --as-data-set are for coco."
        )
    if args.out:
        check_unused(args.out)
    ids_from = (
        read_detection(args.ids, images=os.path.commonpath(_folders(paths))) if args.ids else None
    )
    model, failures = open_model(args, "detect"), []
    _say_left_out(others)
    frames = Frames(paths, model.stretch_deep)
    names = [_frame_path(*place) for place in frames.places]
    pictures = picture_paths(names, args.draw) if args.draw else {}
    if form and (stacks := [path for path, frame in frames.places if frame == 0]):
        say(f"note: label files have no frames, so they hold only the first of {listing(stacks)}.")

    def answers(show: Callable[[dict[str, Any]], None]) -> Iterator[Any]:
        stream = model.stream(frames, args.min_score, yield_errors=True)
        canvases = iter(frames) if args.draw else itertools.repeat(None)
        for (path, frame), found in zip(
            frames.places, tracked(stream, len(frames), "detecting"), strict=True
        ):
            canvas: Any = next(canvases)
            if isinstance(found, InputError):
                failures.append(path)
                say(f"keras-rcnn-tx: error: {found}")
            else:
                if args.draw:
                    picture = pictures[_frame_path(path, frame)]
                    save_picture(draw_detections(canvas, found), picture)
                show(place_as_json(path, frame) | found.as_json())
            if not frame:
                yield found

    with json_list() if args.json else contextlib.nullcontext(_print_detections) as show:
        if form:
            write_detections(
                args.out, form, paths, answers(show), model.category_ids, ids_from, args.as_data_set
            )
        else:
            collections.deque(answers(show), maxlen=0)
    return 2 if failures else 0


def _say_left_out(files: list[Path]) -> None:
    kinds = collections.defaultdict(list)
    for file in files:
        if is_own_picture(file):
            kinds["pictures that this package drew", ""].append(file)
        else:
            kinds["no image that Pillow reads", file.suffix.lower()].append(file)
    for (reason, _), alike in kinds.items():
        say(f"note: left out, as {reason}: {listing(alike)}.")


def _frame_path(path: Path, frame: int | None) -> Path:
    """Return the name that a frame would have as a file of its own."""
    return path if frame is None else path.with_name(f"{path.stem}.frame{frame}{path.suffix}")


def _folders(paths: list[Path]) -> set[Path]:
    return {path.absolute().parent for path in paths}


def _print_detections(result: dict[str, Any]) -> None:
    frame = f", frame {result['frame']}" if "frame" in result else ""
    print(f"{printable(result['image'])}{frame}: {len(result['detections'])} found")
    for row in result["detections"]:
        print(
            f"  {printable(row['label'])}  {row['score']:.2f} ",
            *(round(edge) for edge in row["box"]),
            *([f" area {row['area']}"] if "area" in row else []),
            *(f" ({x:.0f}, {y:.0f})" for x, y, _ in row.get("keypoints", ())),
        )


def evaluate(args: Namespace, model: Any) -> None:
    if args.reference:
        raise InputError(
            f"{args.model} is a detector, which is scored on one data set, without a REFERENCE."
        )
    data = read_detection(args.data, args.split, args.images, args.exif, args.mask_values)
    if not args.split and (split := next((s for s in ("test", "val") if s in data.splits), None)):
        data = data.subset(sample for sample in data if split in sample.splits)
        say(f"Scoring the {split} split.")
    say_problems(data.problems)
    if (rest := unseen(model, data.fingerprints, "images", leave_out=not args.split)) is not None:
        data = data.subset(data[index] for index in rest)
    check_scorable(data, model.class_names)
    if args.report:
        args.report.mkdir(parents=True, exist_ok=True)
    found = list(tracked(model.stream(data, min_score=0), len(data), "scoring"))
    scores = score_detections(found, data)
    if args.report:
        write_report(args.report, found, data)
    if scores["classes_unknown_to_model"]:
        say(f"note: the model lacks {listing(scores['classes_unknown_to_model'])}; these score 0.")
    if args.json:
        return print_json(scores)
    print(
        "{images} images: COCO AP {ap:.3f}, AP50 {ap50:.3f}, AP75 {ap75:.3f}, AR {ar:.3f}; "
        "VOC AP {voc_ap:.3f}, 11-point {voc07_ap:.3f}".format(**scores)
    )
    details = [kind for kind in ("mask", "keypoint") if f"{kind}_ap" in scores]
    for kind in details:
        aps = (scores[f"{kind}_ap{suffix}"] or 0 for suffix in ("", "50", "75"))
        print("{}s: AP {:.3f}, AP50 {:.3f}, AP75 {:.3f}".format(kind, *aps))
    print()
    header = (
        "class",
        "objects",
        "AP",
        "AP50",
        "VOC AP",
        "precision",
        "recall",
        "best F1",
        "from score",
        *(f"{kind} AP" for kind in details),
    )
    print_table(header, ((name, *row.values()) for name, row in scores["classes"].items()))
    print("\nPrecision and recall are at a score of 0.5 and an IoU of 0.5.")
