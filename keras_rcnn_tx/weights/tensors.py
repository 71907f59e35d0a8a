"""Named tensors from another library, read without running any code from the file."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.runtime.errors import InputError, listing


class Checkpoint:
    """Copies tensors into layers, and remembers which tensors and weights are left over."""

    def __init__(self, tensors: Mapping[str, np.ndarray], source: object) -> None:
        self.tensors = dict(tensors)
        self.source = source
        self._used: set[str] = set()
        self._filled: set[int] = set()

    @classmethod
    def open(cls, path: Path) -> Checkpoint:
        """Read a `.safetensors` file."""
        import safetensors.numpy

        try:
            return cls(safetensors.numpy.load_file(path), path)
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is not a whole safetensors file: {error}") from error

    def renamed(self, rules: Iterable[tuple[str, Any]]) -> Checkpoint:
        """Return these tensors with each (pattern, replacement) applied to their names in turn."""
        tensors = self.tensors
        for pattern, replacement in rules:
            tensors = {re.sub(pattern, replacement, name): value for name, value in tensors.items()}
        return Checkpoint(tensors, self.source)

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.tensors:
            raise InputError(f"{self.source} lacks the tensor '{name}'.")
        self._used.add(name)
        return self.tensors[name]

    def assign(self, variable: Any, name: str, value: np.ndarray | None = None) -> None:
        """Set `variable` to the tensor `name`, or to `value` where that was made from it."""
        value = self[name] if value is None else value
        if value.shape != tuple(variable.shape):
            raise InputError(
                f"The tensor '{name}' in {self.source} has shape {self[name].shape}, which does "
                f"not fit {variable.path} of shape {tuple(variable.shape)}."
            )
        variable.assign(np.ascontiguousarray(value, "float32"))
        self._filled.add(id(variable))

    def fill(self, layer: Any, name: str) -> None:
        """Fill a `Linear`, an embedding or a normalisation from torch's module `name`."""
        suffixes = {"bias": "bias", "beta": "bias"}
        suffixes |= {"moving_mean": "running_mean", "moving_variance": "running_var"}
        for variable in layer.weights:
            self.assign(variable, f"{name}.{suffixes.get(variable.name, 'weight')}")

    def fill_conv(self, block: Any, name: str, norm_name: str | None = None) -> None:
        """Fill a `ConvBlock` from torch's convolution `name` and the batch norm that follows it."""
        kernel = self[f"{name}.weight"]
        kernel = kernel.transpose(2, 3, 1, 0) if kernel.ndim == 4 else kernel
        self.assign(block.kernel, f"{name}.weight", kernel)
        if norm_name:
            self.fill(block.norm, norm_name)
        else:
            self.assign(block.bias, f"{name}.bias")

    def finish(self, model: Any, spare: str = "$^") -> None:
        """Refuse weights that were not filled, and unused tensors that do not match `spare`."""
        unfilled = [w.path for w in model.weights if id(w) not in self._filled]
        if unfilled:
            raise InputError(f"{self.source} has no tensors for {listing(unfilled)}.")
        unused = [
            name
            for name in self.tensors
            if name not in self._used and not re.search(f"num_batches_tracked$|{spare}", name)
        ]
        if unused:
            raise InputError(
                f"{self.source} has tensors that this architecture has no place for: "
                f"{listing(unused)}."
            )
