"""A model that transformers saved, in a folder or on the Hugging Face hub."""

import base64
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from keras_rcnn_tx.console import say
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.weights import torch_file
from keras_rcnn_tx.weights.hub import ModelFiles
from keras_rcnn_tx.weights.tensors import Checkpoint

_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "swish": "silu",
    "silu": "silu",
}
#: The files that may hold the weights, the best first. An index names the files of several shards.
_WEIGHTS: dict[str, Callable[[Path], Checkpoint]] = {
    "model.safetensors": Checkpoint.open,
    "model.safetensors.index.json": Checkpoint.open,
    "pytorch_model.bin": torch_file.read,
    "pytorch_model.bin.index.json": torch_file.read,
}


class Repository(ModelFiles):
    """The files of one model. `repository[name]` is a setting of its `config.json`."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        super().__init__(source)
        if self.has("adapter_config.json"):
            raise InputError(
                f"{source} holds a PEFT adapter. Merge it into its model with merge_and_unload(), "
                "and save that in a new folder."
            )
        self.config = self.json("config.json")

    def __getitem__(self, name: str) -> Any:
        if self.config.get(name) is None:
            raise InputError(f"The config.json of {self.source} lacks '{name}'.")
        return self.config[name]

    def require(self, within: Mapping[str, Any] | None = None, /, **supported: Any) -> None:
        """Refuse a model whose config, or these settings, have any of these at another value."""
        for name, found in differing(self.config if within is None else within, supported).items():
            raise InputError(
                f"{self.source} has {name}={found!r}, but only {supported[name]!r} is supported."
            )

    def note_left_out(self, settings: Mapping[str, Any], purpose: str) -> None:
        if settings:
            shown = listing([f"{name}={value!r:.40}" for name, value in settings.items()], 20)
            say(f"note: these settings of {self.source} are left out of {purpose}: {shown}.")

    def activation(self, name: str) -> str:
        if name not in _ACTIVATIONS:
            raise InputError(f"{self.source} has the activation '{name}', which is not supported.")
        return _ACTIVATIONS[name]

    def base64(self, filename: str) -> str:
        return base64.b64encode(self.path(filename).read_bytes()).decode()

    def checkpoint(self) -> Checkpoint:
        name = self._weights_file()
        if not name.endswith(".json"):
            return _WEIGHTS[name](self.path(name))
        files = sorted(set(self.json(name).get("weight_map", {}).values()))
        shards = (_WEIGHTS[name](self.path(file)).tensors for file in files)
        return Checkpoint({k: v for shard in shards for k, v in shard.items()}, self.source)

    def _weights_file(self) -> str:
        names = list(filter(self.has, _WEIGHTS))
        if not names:
            raise InputError(f"{self.source} has neither model.safetensors nor pytorch_model.bin.")
        try:
            self.path(names[0])
        except InputError:  # Offline, the cache may hold the same weights in another form.
            if not (names := list(filter(self.is_on_disk, names))):
                raise
        return names[0]


def differing(settings: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `settings` that are not at their `usual` value. Null stands for that value."""
    return {k: settings[k] for k, value in usual.items() if settings.get(k) not in (None, value)}
