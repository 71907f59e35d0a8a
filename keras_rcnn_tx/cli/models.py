"""The model of a command, and the devices that it trains on."""

import functools
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from keras_rcnn_tx import backend, devices, pretrained
from keras_rcnn_tx.data import Tiling
from keras_rcnn_tx.errors import InputError
from keras_rcnn_tx.models import Detector, RegionDetector
from keras_rcnn_tx.training.papers import RECIPES
from keras_rcnn_tx.training.translation import PAPER_RUNS


def load_model(source: str, args: Namespace, kind: type = object) -> Any:
    """Return the model `source`, read as the command's options say, if it is of the right `kind`."""
    model = pretrained.load(
        source, batch_norm_epsilon=args.batch_norm_epsilon, revision=args.revision
    )
    if not isinstance(model, kind):
        raise InputError(
            f"{source} is a {type(model).__name__}, but this needs a {kind.__name__.lower()}."
        )
    return model


def model_to_train(args: Namespace, kind: type, default: str) -> Any:
    """Return the model of `--from`, or else the name of the family to build."""
    if not args.start:
        if args.revision or args.batch_norm_epsilon is not None:
            raise InputError("--revision and --batch-norm-epsilon are for the model of --from.")
        return args.family or default
    model = load_model(args.start, args, kind)
    if args.family and not type(model).__name__.lower().startswith(args.family.replace("-", "")):
        raise InputError(
            f"{args.start} is a {type(model).__name__}, not a {args.family}. Leave out --model."
        )
    return model


def open_model(args: Namespace, kind: type = object) -> Any:
    """Return `args.model` in the precision that suits this device, if it is of the right `kind`."""
    model = load_model(args.model, args, kind)
    # Public checkpoints should give their published answers. On a CPU, only convolutions gain much.
    gains = args.model.endswith(".keras") and (backend.gpu() or isinstance(model, RegionDetector))
    model.set_precision(args.precision or (devices.fastest_precision() if gains else "float32"))
    if isinstance(model, Detector) and (tile := getattr(args, "tile", None)) is not None:
        side = max(model.image_size[0], 64)
        model.tiling = (model.tiling or Tiling(side, side // 4)) if tile else None
    return model


def on_all_devices(train: Callable[[Namespace], None]) -> Callable[[Namespace], None]:
    """Run a training command on every device, unless TensorFlow would have to accumulate there."""

    @functools.wraps(train)
    def run(args: Namespace) -> None:
        is_recipe = args.preset in (*RECIPES, *PAPER_RUNS)
        accumulates = args.accumulate > 1 if args.accumulate else is_recipe
        if accumulates and backend.NAME == "tensorflow":
            return train(args)
        with devices.all_devices():
            train(args)

    return run
