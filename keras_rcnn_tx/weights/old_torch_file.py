"""What `torch.save` wrote before torch 1.6, which torch now reads only by letting the file run code.

Such a file is five pickles: a magic number, a version, the system's byte order, the saved object
and the keys of its storages. Each storage follows, as a count and that many numbers.
"""

import pickle
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGES = {
    "BFloat16Storage": ml_dtypes.bfloat16,
    "BoolStorage": "?",
    "ByteStorage": "u1",
    "CharStorage": "i1",
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "IntStorage": "<i4",
    "LongStorage": "<i8",
    "ShortStorage": "<i2",
}


class Unread:
    """Stands in for a class or a function that a file names, so that it is never imported or run."""

    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...

    def __setitem__(self, key: Any, value: Any) -> None: ...

    def extend(self, items: Any) -> None: ...


@dataclass
class _Storage:
    dtype: np.dtype
    content: bytes = b""


@dataclass(eq=False)
class StoredTensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def values(self) -> np.ndarray:
        dtype, content = self.storage.dtype, self.storage.content
        strides = [step * dtype.itemsize for step in self.strides]
        if not content:  # NumPy refuses a view that reaches outside any other storage.
            return np.zeros(0, "float32").reshape(self.shape)
        view = np.ndarray(self.shape, dtype, content, self.offset * dtype.itemsize, strides)
        return view.astype("float32")


class _Unpickler(pickle.Unpickler):
    """Builds plain containers and `StoredTensor`s, and imports nothing."""

    def __init__(self, file: IO[bytes], storages: dict[str, _Storage]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages = storages

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *args: StoredTensor(*args[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *args: tensor
            case "torch" | "torch.cuda", _ if name in _STORAGES:
                return name
        return type(name, (Unread,), {})

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":  # a class, with its source code
            return pid[1]
        _, kind, key, _, _, view = pid
        if view is not None:
            raise pickle.UnpicklingError("a storage is a view of another")
        return self.storages.setdefault(key, _Storage(np.dtype(_STORAGES[kind])))


def load(path: Path) -> Any:
    """Return the saved object, with `StoredTensor`s for tensors and `Unread` for other classes."""
    storages: dict[str, _Storage] = {}
    with path.open("rb") as file:
        if _Unpickler(file, storages).load() != _MAGIC_NUMBER:
            raise pickle.UnpicklingError("torch.save did not write it")
        _, _, state, keys = (_Unpickler(file, storages).load() for _ in range(4))
        for storage in map(storages.__getitem__, keys):
            size = int.from_bytes(file.read(8), "little") * storage.dtype.itemsize
            storage.content = file.read(size)
            if len(storage.content) < size:
                raise EOFError
    return state
