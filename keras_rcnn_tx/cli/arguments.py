"""The commands and their options."""

import argparse
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_rcnn_tx import __version__, startup
from keras_rcnn_tx.cli import demo, detect, detection, framework, translation
from keras_rcnn_tx.cli.models import load_model, open_model
from keras_rcnn_tx.data.detection.formats.hub_objects import BOX_FORMATS
from keras_rcnn_tx.data.detection.formats.id_images import MEANINGS
from keras_rcnn_tx.data.detection.results import FORMATS

# The modules that define these import Keras, which takes seconds. A test keeps the lists alike.
PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
BACKBONES = ("dinov2", "resnet18", "resnet50", "vgg16", "mobilenetv3")
DETECTORS = ("faster-rcnn", "fast-rcnn", "sppnet", "rcnn", "detr")
DETECTOR_PRESETS = ("small", "large", "paper", "voc07-vgg16", "coco-r50-fpn")
EXPORTS = ("onnx", "litert", "tf_saved_model", "ctranslate2")
TRANSLATORS = ("transformer", "lstm")
TRANSLATOR_PRESETS = ("tiny", "small", "base", "big")


def parser(owns_process: bool = True) -> argparse.ArgumentParser:
    """Return the parser. Each command's function is the `run` of its arguments."""
    root = argparse.ArgumentParser(
        "keras-rcnn-tx", description="Detection and translation with Keras."
    )
    root.add_argument("--version", action="version", version=__version__)
    root.set_defaults(
        started=startup.STARTED if owns_process else time.monotonic(), owns_process=owns_process
    )
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[..., Any]) -> Callable[..., Any]:
        sub = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        sub.set_defaults(run=run)
        return sub.add_argument

    add = command("demo", demo.run)
    add("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: ./demo")

    add = command("inspect", detection.inspect)
    add("data", metavar="DATA", help="a data set's folder or annotation file")
    _data_options(add, "default: every split")
    add("--plots", type=Path, metavar="DIR", help="write class counts, box sizes and samples here")
    _json_option(add)

    add = command("train-detector", detection.train)
    add("data", metavar="DATA", help="a data set's folder or annotation file")
    _data_options(add, "default: train, or all that is neither val nor test")
    _training_options(add, DETECTOR_PRESETS)
    add("--val", metavar="SPLIT_OR_DATA", help="default: the val split, or a tenth held out")
    add(
        "--batch-size",
        type=_positive(int),
        metavar="IMAGES",
        help="default: 2 on a CPU, 8 on a GPU",
    )
    add("--model", choices=DETECTORS, dest="family", help="default: faster-rcnn")
    add("--alternating", action="store_true", help="train a Faster R-CNN in the paper's four steps")
    add("--tile", action=argparse.BooleanOptionalAction, help="default: if the objects need it")
    add("--masks", action="store_true", help="learn the objects' masks too: Mask R-CNN")
    add("--keypoints", action="store_true", help="learn their keypoints too: Keypoint R-CNN")
    add(
        "--backbone",
        choices=BACKBONES,
        help="the network that sees the pixels; default: by the data",
    )
    add("--weights", help="the backbone's: imagenet (default), random, or a timm checkpoint")
    add("--image-size", type=_positive(int), nargs="+", metavar="PIXELS", help="SHORT [LONG]")
    add("--flip", choices=["none", "horizontal", "vertical", "both"], help="default: by the data")

    add = command("detect", detect.run)
    _model_options(add)
    add(
        "images", nargs="+", metavar="IMAGE_DIR_OR_VIDEO", help="files, folders, cameras or streams"
    )
    add(
        "--min-score",
        type=_min_score,
        action="append",
        default=[],
        metavar="[CLASS=]X",
        help="for all classes or one; may be repeated; default: the stored ones, or 0.5",
    )
    add("--classes", nargs="+", metavar="NAME", help="report only these classes")
    add("--track", action="store_true", help="give each object of a video a lasting id")
    _view_options(add)
    add("--out", type=Path, metavar="PATH", help="write label files here, in --format")
    add("--format", choices=FORMATS, help="default: coco for .json, csv for .csv")
    add("--ids", metavar="COCO.json", help="take the ids of COCO results from these annotations")
    add("--as-data-set", action="store_true", help="write COCO with its images and categories")
    add("--draw", type=Path, metavar="DIR", help="write pictures and videos with the boxes here")
    _json_option(add)

    add = command("train-translator", translation.train)
    add("source", metavar="SOURCE", help="one sentence a line, or a table of pairs")
    add("target", metavar="TARGET", nargs="?", help="their translations, line by line")
    _corpus_options(add)
    _training_options(add, TRANSLATOR_PRESETS)
    add("--val", nargs="+", metavar="FILE", help="default: up to 500 sentences held out")
    add(
        "--batch-size",
        "--batch-tokens",
        type=_positive(int),
        metavar="TOKENS",
        help="tokens a side in a batch",
    )
    add("--model", choices=TRANSLATORS, dest="family", help="default: transformer")
    add("--prefix", metavar="TEXT", help="put before each source; saved with the model")
    add("--vocab-size", type=_positive(int), metavar="N", help="default: by the corpus's size")

    add = command("translate", translation.translate)
    _model_options(add)
    add(
        "file",
        metavar="FILE",
        nargs="?",
        help="lines of text, or .srt .vtt .po .md .html; default: standard input",
    )
    add("--glossary", metavar="G.tsv", help="a table of terms, and how each must be translated")
    _search_options(add)
    add("--n-best", type=_positive(int), metavar="N", help="print JSON lists of texts and scores")
    add("--length-penalty", type=float, metavar="X", help="higher favours longer outputs")
    add("--temperature", type=_positive(float), metavar="T", help="sample, in place of searching")
    add("--top-k", type=_positive(int), metavar="K", help="sample from the K likeliest tokens")
    add("--seed", type=lambda text: abs(int(text)), help="for sampling")

    add = command("evaluate", _evaluate)
    _model_options(add)
    add("data", metavar="DATA", help="a data set, or source sentences, or a table of pairs")
    add("reference", metavar="REFERENCE", nargs="?", help="the translations of DATA")
    _data_options(add, "default: test, or else val, or else everything")
    _view_options(add)
    add(
        "--store-min-scores",
        action="store_true",
        help="save each class's best lowest score in the model",
    )
    add("--report", type=Path, metavar="DIR", help="draw a detector's curves and mistakes here")
    _corpus_options(add)
    _search_options(add)
    _json_option(add)

    add = command("export", _export)
    _model_argument(add)
    add("out", type=Path, metavar="OUT", help="OUT.onnx, OUT.tflite, or a folder")
    add("--format", choices=EXPORTS, help="default: by the suffix; a folder is a SavedModel")
    add("--int8", action="store_true", help="compute in 8 bits, which is smaller and faster")
    add(
        "--calibrate", metavar="DATA", help="a data set or a folder of images, to set int8's ranges"
    )
    _search_options(add)
    return root


def _export(args: argparse.Namespace) -> None:
    """Write a model for ONNX Runtime, LiteRT, CTranslate2 or TensorFlow, with a script that runs it."""
    framework.start(args, needs_tensorflow=True)
    from keras_rcnn_tx.export import check_destination

    check_destination(args.out, args.format)
    images = detection.calibration_images(args.calibrate) if args.calibrate else None
    model, given = load_model(args.model, args), {"beam_size": args.beam, "prefix": args.prefix}
    model.export(
        args.out,
        args.format,
        int8=args.int8,
        calibrate=images,
        **{name: value for name, value in given.items() if value is not None},
    )


def _evaluate(args: argparse.Namespace) -> None:
    """Score a detector by average precision, or a translator by BLEU and chrF."""
    model = open_model(args)
    (detection if model.task == "detect" else translation).evaluate(args, model)


def _corpus_options(add: Callable[..., Any]) -> None:
    add("--columns", nargs=2, metavar=("SOURCE", "TARGET"), help="names, or numbers from 1")
    add("--swap", action="store_true", help="translate in the other direction")
    add("--bleu-tokenizer", metavar="NAME", help="sacreBLEU's; default: by the references' script")


def _search_options(add: Callable[..., Any]) -> None:
    add(
        "--beam",
        type=_positive(int),
        metavar="N",
        help="default: 4, or an export's own; 1 is greedy",
    )
    add("--prefix", metavar="TEXT", help="put before each sentence, as T5 needs")


def _positive(kind: type) -> Callable[[str], Any]:
    def positive_number(text: str) -> Any:
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return kind(text)

    return positive_number


def _min_score(text: str) -> tuple[str | None, float]:
    name, equals, score = text.rpartition("=")
    return name if equals else None, float(score)


def _renaming(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not (old and new):
        raise argparse.ArgumentTypeError(f"must be OLD=NEW, not {text}")
    return old, new


def _json_option(add: Callable[..., Any]) -> None:
    add("--json", action="store_true", help="print JSON")


def _model_argument(add: Callable[..., Any]) -> None:
    add(
        "model",
        metavar="MODEL",
        help="a .keras file, an export, a hub id, a folder or a torchvision .pth",
    )
    _source_options(add)


def _source_options(add: Callable[..., Any]) -> None:
    add("--revision", metavar="NAME", help="a hub model's branch, tag or commit; default: main")
    add(
        "--batch-norm-epsilon",
        type=float,
        metavar="X",
        help="a torchvision file's: 0 if tuned from v1's COCO weights, else 1e-5",
    )


def _model_options(add: Callable[..., Any]) -> None:
    _model_argument(add)
    add("--precision", choices=PRECISIONS, help="default: chosen for the device")


def _view_options(add: Callable[..., Any]) -> None:
    add(
        "--image-size",
        type=_positive(int),
        nargs="+",
        metavar="PIXELS",
        help="SHORT [LONG]; raise it for objects smaller than in training",
    )
    add(
        "--tile",
        action=argparse.BooleanOptionalAction,
        help="look at large images in tiles, unshrunk; default: as the model was trained",
    )


def _data_options(add: Callable[..., Any], default_split: str) -> None:
    add("--split", metavar="S", help=default_split)
    add(
        "--drop-class",
        action="append",
        default=[],
        metavar="NAME",
        help="treat its objects as background; may be repeated",
    )
    add(
        "--rename-class",
        type=_renaming,
        action="append",
        default=[],
        metavar="OLD=NEW",
        help="classes of one new name merge; may be repeated",
    )
    add("--images", metavar="DIR", help="where the images are, if not near the annotations")
    add(
        "--exif",
        choices=["upright", "stored"],
        default="upright",
        help="the view of rotated photos that was labelled",
    )
    add("--box-format", choices=BOX_FORMATS, help="of a Parquet file's boxes, if that is unclear")
    add(
        "--mask-values",
        choices=MEANINGS,
        help="what the numbers in mask images are, if that is unclear",
    )


def _training_options(add: Callable[..., Any], presets: tuple[str, ...]) -> None:
    add("--out", required=True, metavar="M.keras", help="the model; its record goes to M.run/")
    add("--minutes", type=_positive(float), metavar="M", help="for the whole command; default: 10")
    add("--epochs", type=_positive(int), metavar="N", help="in place of --minutes")
    add("--steps", type=_positive(int), metavar="N", help="in place of --minutes")
    add("--from", dest="start", metavar="MODEL", help="fine-tune this model")
    _source_options(add)
    add("--lr", type=_positive(float), help="the peak learning rate")
    add(
        "--seed",
        type=lambda text: abs(int(text)),
        default=0,
        help="for all random draws; default: 0",
    )
    add("--accumulate", type=_positive(int), metavar="N", help="sum N batches in each update")
    add(
        "--preset",
        choices=presets,
        help="a size, or a paper's recipe; default: by the data and the time",
    )
    add("--precision", choices=PRECISIONS, help="default: the fastest on the device")
