"""The model of a command, and the devices that it trains on."""

import functools
import os
import traceback
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import framework
from keras_rcnn_tx.runtime.engines import SavedModel, engine_for
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.tiling import Tiling

NOUNS = {"detect": "detector", "translate": "translator"}


def load_model(source: str, args: Namespace, task: str | None = None) -> Any:
    """Return the Keras model `source`, read as the command's options say, if it does this `task`."""
    if engine_for(Path(source)):
        raise InputError(f"{source} is an export, which can only be run. Name the .keras file.")
    framework.start(args)
    model = krt.pretrained.load(
        source, batch_norm_epsilon=args.batch_norm_epsilon, revision=args.revision
    )
    return _for_task(model, source, task)


def model_to_train(args: Namespace, task: str, default: str) -> Any:
    """Return the model of `--from`, or else the name of the family to build."""
    if not args.start:
        if args.revision or args.batch_norm_epsilon is not None:
            raise InputError("--revision and --batch-norm-epsilon are for the model of --from.")
        return args.family or default
    model = load_model(args.start, args, task)
    if args.family and not type(model).__name__.lower().startswith(args.family.replace("-", "")):
        raise InputError(
            f"{args.start} is a {type(model).__name__}, not a {args.family}. Leave out --model."
        )
    return model


def open_model(args: Namespace, task: str | None = None) -> Any:
    """Return `args.model`, an export or a Keras model, ready to do this `task` on this device."""
    if engine_for(Path(args.model)):
        model = _for_task(_open_export(args), args.model, task)
    else:
        model = load_model(args.model, args, task)
        # Public checkpoints should give their published answers. On a CPU, only convolutions gain much.
        is_faster = krt.backend.gpu() or isinstance(model, krt.models.RegionDetector)
        gains = args.model.endswith(".keras") and is_faster
        model.set_precision(
            args.precision or (krt.devices.fastest_precision() if gains else "float32")
        )
    if model.task == "detect" and (sides := getattr(args, "image_size", None)):
        if not hasattr(model, "image_size") or (model.tiling and args.tile is not False):
            raise InputError(
                "--image-size is for a .keras or pretrained model that sees whole images."
            )
        model.image_size = sides
    if model.task == "detect" and (tile := getattr(args, "tile", None)) is not None:
        side = max(model.resize.short, 64)
        model.tiling = (model.tiling or Tiling(side, side // 4)) if tile else None
    return model


def _open_export(args: Namespace) -> Any:
    if (
        args.precision not in (None, "float32")
        or args.revision
        or args.batch_norm_epsilon is not None
    ):
        raise InputError(
            f"{args.model} is an export, whose precision and weights are fixed. Leave out "
            "--precision, --revision and --batch-norm-epsilon."
        )
    if engine_for(Path(args.model)) is SavedModel:
        framework.start_tensorflow(args)
    return krt.runtime.load(args.model)


def _for_task(model: Any, source: str, task: str | None) -> Any:
    if task not in (None, model.task):
        raise InputError(
            f"{source} is a {NOUNS[model.task]}, but this needs a {NOUNS[task or '']}."
        )
    return model


def on_all_devices(train: Callable[[Namespace], None]) -> Callable[[Namespace], None]:
    """Run a training command on every device, unless the backend cannot accumulate there."""

    @functools.wraps(train)
    def run(args: Namespace) -> None:
        framework.start(args)
        recipes = krt.training.recipes
        is_paper = args.preset in (*recipes.PAPERS, *recipes.PAPER_RUNS)
        accumulates = args.accumulate > 1 if args.accumulate else is_paper
        if accumulates and not krt.backend.accumulates_on_several():
            return train(args)
        with krt.devices.all_devices():
            try:
                train(args)
            except Exception as error:
                if args.owns_process and not (
                    krt.backend.survives_alone() or isinstance(error, InputError)
                ):
                    traceback.print_exc()
                    os._exit(1)  # JAX's own exit would wait minutes for a process that is gone.
                raise

    return run
