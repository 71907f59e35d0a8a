"""Telling what kind of model a name or a path stands for."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from keras_rcnn_tx.data import Resize
from keras_rcnn_tx.models import Detector
from keras_rcnn_tx.pretrained import detr, marian, saved, t5, torchvision_rcnn
from keras_rcnn_tx.pretrained.new_classes import with_classes
from keras_rcnn_tx.pretrained.repository import Repository
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.weights import torch_file, torchvision_files
from keras_rcnn_tx.weights.tensors import Checkpoint

FAMILIES: dict[str, Callable[[Repository], Any]] = {
    "detr": detr.load,
    "marian": marian.load,
    "mt5": t5.load,
    "t5": t5.load,
}
STATE_DICTS = (".pth", ".pt", ".bin", ".ckpt", ".safetensors")


def load(
    source: str | os.PathLike[str],
    dtype: str | None = None,
    class_names: Sequence[str] | None = None,
    image_size: int | Sequence[int] | None = None,
    batch_norm_epsilon: float | None = None,
    revision: str | None = None,
) -> Any:
    """Return a hub model, a folder of one, a torchvision state dict or a `.keras` file as our model.

    torchvision's COCO detectors also have names, such as "torchvision/maskrcnn_resnet50_fpn_v2".
    `dtype` is the policy to compute under. For a detector, `class_names` gives it new heads that
    keep the rows of the classes it knows, and `image_size` is (short side, long side).
    `batch_norm_epsilon` is for a torchvision file, which does not record its own. `revision`
    is a branch, tag or commit of a hub model, which may also follow its id, as in `id@revision`.
    """
    path = Path(source)
    if str(source).startswith(torchvision_files.PREFIX) and not (path.suffix or path.exists()):
        path = torchvision_files.fetched(str(source))
        if batch_norm_epsilon is None and not path.name.count("_v2_"):
            batch_norm_epsilon = 0.0  # as torchvision sets it for these weights
    is_state_dict = path.is_file() and path.suffix.lower() in STATE_DICTS
    if batch_norm_epsilon is not None and not is_state_dict:
        raise InputError("Batch norm's epsilon is for a torchvision state dict alone.")
    if revision is not None:
        if path.exists() or "@" in str(source):
            raise InputError(f"revision is for the bare id of a hub model, which {source} is not.")
        source = f"{source}@{revision}"
    if is_state_dict:
        read = Checkpoint.open if path.suffix.lower() == ".safetensors" else torch_file.read
        model: Any = torchvision_rcnn.load(read(path), batch_norm_epsilon)
    elif path.is_file():
        model = saved.load(path)
    else:
        repository = Repository(source)
        family = repository.config.get("model_type")
        if family not in FAMILIES:
            raise InputError(
                f"{source} has the architecture {family!r}. Those that load are {listing(list(FAMILIES))}."
            )
        model = FAMILIES[family](repository)

    if (class_names is not None or image_size is not None) and not isinstance(model, Detector):
        raise InputError(f"{source} is a translator, so it has no classes and no image size.")
    if class_names is not None:
        model = with_classes(model, class_names)
    if image_size is not None:
        model.image_size = Resize.of(image_size).sides
    elif isinstance(model, Detector):
        model.let_size_follow_training()
    if dtype:
        model.set_precision(dtype)
    return model
