"""State dicts in torch's own file format."""

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.console import say
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.weights import old_torch_file
from keras_rcnn_tx.weights.old_torch_file import StoredTensor, Unread
from keras_rcnn_tx.weights.tensors import Checkpoint

_ADVICE = "Save it with torch.save(model.state_dict(), path)."
_USUAL_KEYS = ("model", "state_dict", "model_state_dict")


class _UnreadMapping:
    def __new__(cls, *args: Any) -> Any:
        return OrderedDict()  # torch fills no other kind of mapping.


class _UnreadQueue:
    def __new__(cls, *args: Any) -> Any:
        return []


def read(path: Path) -> Checkpoint:
    """Return the tensors of a state dict, alone or inside a training checkpoint. No code runs."""
    try:
        state, foreign = (
            _load(path) if zipfile.is_zipfile(path) else (old_torch_file.load(path), [])
        )
        found = dict(_state_dicts(state))
        key = _chosen(path, list(found), foreign)
        return Checkpoint({name: _array(tensor) for name, tensor in found[key].items()}, path)
    except InputError, OSError:
        raise
    except Exception as error:  # A damaged pickle can fail in any way.
        raise InputError(
            f"{path} is damaged, or is not a checkpoint in torch.save's default form. {_ADVICE}"
        ) from error


def _load(path: Path) -> tuple[Any, list[str]]:
    """Return the saved object, and the names of the classes and functions that were not read."""
    try:
        import torch
    except ImportError as error:
        raise InputError(
            f"Reading {path} needs torch, though any backend can then use it. Its CPU build leaves "
            "your backend's CUDA libraries alone: "
            "pip install torch --index-url https://download.pytorch.org/whl/cpu"
        ) from error
    foreign = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    try:
        with torch.serialization.safe_globals([(_stand_in(name), name) for name in foreign]):
            return torch.load(path, map_location="cpu", weights_only=True), foreign
    except pickle.UnpicklingError as error:
        if not foreign:
            raise
        raise InputError(
            f"{path} holds more than tensors, which could run code: {listing(foreign)}. {_ADVICE}"
        ) from error


def _stand_in(name: str) -> type:
    if re.search("dict$|munch$|bunch$|cfgnode$", name, re.IGNORECASE):
        return _UnreadMapping
    return _UnreadQueue if name == "collections.deque" else Unread


def _state_dicts(state: Any, key: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each mapping of weights in `state`, with the keys that lead to it."""
    if not isinstance(state, dict):
        return
    tensors = {
        name: value
        for name, value in state.items()
        if isinstance(name, str) and (isinstance(value, StoredTensor) or hasattr(value, "detach"))
    }
    # This passes over an optimizer's moments, a loss, and a random generator's state.
    if any(name.endswith(".weight") for name in tensors):
        yield key, tensors
    for name, inner in state.items():
        yield from _state_dicts(inner, f"{key}/{name}".lstrip("/"))


def _chosen(path: Path, keys: list[str], foreign: list[str]) -> str:
    """Return which of the file's state dicts to take."""
    if not keys:
        besides = f" It holds more than tensors: {listing(foreign)}." if foreign else ""
        raise InputError(f"{path} holds no state dict.{besides} {_ADVICE}")
    if len(keys) == 1:
        return keys[0]
    key = next((key for key in _USUAL_KEYS if key in keys), None)
    if key is None:
        raise InputError(f"{path} holds several state dicts: {listing(keys)}. {_ADVICE}")
    others = [other for other in keys if other != key]
    say(f"note: taking the weights under '{key}' in {path}, and not {listing(others)}.")
    return key


def _array(tensor: Any) -> np.ndarray:
    return tensor.values() if isinstance(tensor, StoredTensor) else tensor.detach().float().numpy()
