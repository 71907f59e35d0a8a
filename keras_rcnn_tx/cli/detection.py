"""The commands for detectors."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli.models import model_to_train, on_all_devices
from keras_rcnn_tx.cli.output import print_json, print_table
from keras_rcnn_tx.console import printable, say, say_problems, tracked
from keras_rcnn_tx.data import Augmentation, DetectionData
from keras_rcnn_tx.data.detection.folders import find_images
from keras_rcnn_tx.data.detection.loading import NoLabels, read_detection
from keras_rcnn_tx.data.detection.own_pictures import save_picture
from keras_rcnn_tx.data.detection.review import review
from keras_rcnn_tx.data.detection.sizing import default_anchor_coverage
from keras_rcnn_tx.data.detection.splits import SPELLINGS
from keras_rcnn_tx.evaluation import score_detections
from keras_rcnn_tx.evaluation.detection import check_scorable
from keras_rcnn_tx.evaluation.unseen import unseen
from keras_rcnn_tx.plots import plot_box_sizes, plot_class_counts, plot_samples, write_report
from keras_rcnn_tx.plots.boxes import free_path
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.instances import labels_of


def inspect(args: Namespace) -> None:
    """Count a data set's images and boxes, and list what is amiss."""
    [data] = _with_class_options(args, _read(args, args.data, args.split))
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
        "warnings": (warnings := review(data)),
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
    if warnings:
        print(f"\n{len(warnings)} warnings", *map(printable, warnings), sep="\n  ")


def _read(args: Namespace, source: str, split: str | None) -> DetectionData:
    return read_detection(source, split, args.images, args.exif, args.mask_values, args.box_format)


def _with_class_options(args: Namespace, *data_sets: Any) -> list[Any]:
    """Drop and rename classes in each of `data_sets` that has them. One of them may be None."""
    renames = dict(args.rename_class)
    known = [name for data in data_sets if data is not None for name in data.class_names]
    labels_of([*args.drop_class, *renames], list(dict.fromkeys(known)))

    def changed(data: DetectionData) -> DetectionData:
        data = data.without_classes(*(name for name in args.drop_class if name in data.class_names))
        return data.renamed({old: new for old, new in renames.items() if old in data.class_names})

    return [changed(data) if data and (renames or args.drop_class) else data for data in data_sets]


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
        args.data, args.split, args.images, args.exif, args.mask_values, args.box_format
    )
    if args.val:
        is_split = args.val.lower() in SPELLINGS or not Path(args.val).exists()
        source, split = (args.data, args.val) if is_split else (args.val, None)
        validation = _read(args, source, split)
    data, validation = _with_class_options(args, data, validation)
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


def evaluate(args: Namespace, model: Any) -> None:
    if args.reference:
        raise InputError(
            f"{args.model} is a detector, which is scored on one data set, without a REFERENCE."
        )
    if args.store_min_scores and Path(args.model).suffix != ".keras":
        raise InputError("--store-min-scores writes into the model, which must be a .keras file.")
    [data] = _with_class_options(args, _read(args, args.data, args.split))
    # What is chosen on the test split would flatter its scores.
    usual = ("val", "test") if args.store_min_scores else ("test", "val")
    if not args.split and (split := next((s for s in usual if s in data.splits), None)):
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
    best = {n: row["best_min_score"] for n, row in scores["classes"].items() if row["best_f1"]}
    if args.store_min_scores:
        _store_min_scores(args.model, best)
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
    print("To use 'from score', give detect --min-score CLASS=X, or add --store-min-scores here.")


def calibration_images(source: str) -> Any:
    """Return a data set's images but for its test split, or else the images in a folder without labels."""
    try:
        data = read_detection(source)
    except NoLabels:
        return find_images([Path(source)])[0]
    return data.subset([sample for sample in data if "test" not in sample.splits] or data)


def _store_min_scores(path: str, floors: dict[str, float]) -> None:
    import keras

    model = keras.saving.load_model(path)  # as it was saved, with its optimizer and its precision
    model.class_min_scores = floors
    model.save(path)
    say(f"Stored a lowest score for each of {len(floors)} classes in {path}.")
