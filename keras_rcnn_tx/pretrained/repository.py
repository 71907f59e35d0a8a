"""A model that transformers saved, in a folder or on the Hugging Face hub."""

import base64
import json
from typing import Any

from keras_rcnn_tx.errors import InputError
from keras_rcnn_tx.models.checkpoint import Checkpoint, NotInRepository, fetch
from keras_rcnn_tx.pretrained import torch_file

_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "swish": "silu",
    "silu": "silu",
}


class Repository:
    """The files of one model. `repository[name]` is a setting of its `config.json`."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.config = self.json("config.json")

    def __getitem__(self, name: str) -> Any:
        if name not in self.config:
            raise InputError(f"The config.json of {self.source} lacks '{name}'.")
        return self.config[name]

    def require(self, **settings: Any) -> None:
        """Refuse a model whose config has any of these settings at another value."""
        for name, value in settings.items():
            if self.config.get(name, value) != value:
                raise InputError(
                    f"{self.source} has {name}={self.config[name]!r}, but only {value!r} is supported."
                )

    def activation(self, name: str) -> str:
        if name not in _ACTIVATIONS:
            raise InputError(f"{self.source} has the activation '{name}', which is not supported.")
        return _ACTIVATIONS[name]

    def has(self, filename: str) -> bool:
        try:
            return fetch(self.source, filename).is_file()
        except NotInRepository:
            return False

    def json(self, filename: str) -> dict[str, Any]:
        path = fetch(self.source, filename)
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is not a JSON object: {error}") from error

    def base64(self, filename: str) -> str:
        return base64.b64encode(fetch(self.source, filename).read_bytes()).decode()

    def checkpoint(self) -> Checkpoint:
        if self.has("model.safetensors"):
            return Checkpoint.open(fetch(self.source, "model.safetensors"))
        if self.has("model.safetensors.index.json"):
            names = set(self.json("model.safetensors.index.json")["weight_map"].values())
            shards = (Checkpoint.open(fetch(self.source, name)).tensors for name in names)
            return Checkpoint({k: v for shard in shards for k, v in shard.items()}, self.source)
        if self.has("pytorch_model.bin"):
            return torch_file.read(fetch(self.source, "pytorch_model.bin"))
        raise InputError(f"{self.source} has neither model.safetensors nor pytorch_model.bin.")
