"""Arrays that are worked out once, kept in Keras's folder, and mapped into memory by every process."""

import collections
import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from keras_rcnn_tx.files import replacing
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.machine import keras_home

#: It goes up whenever files come to be read in another way.
VERSION = 1
type Arrays = dict[str, np.ndarray]


def folder_for(key: str) -> Path:
    return keras_home() / "data" / key


def key_of(*parts: Any) -> str:
    """Return a name for these plain values and arrays, and for the content of these paths."""
    digest = hashlib.sha256(b"%d" % VERSION)
    for part in parts:
        if isinstance(part, Path):
            with part.open("rb") as file:
                part = hashlib.file_digest(file, "sha256").digest()
        digest.update(
            np.ascontiguousarray(part).data
            if isinstance(part, np.ndarray)
            else ascii(part).encode()
        )
    return digest.hexdigest()[:32]


def kept_folder(key: str, fill: Callable[[Path], object]) -> Path:
    """Return a folder that `fill` has filled. One process does that while the others wait.

    It appears only once it is whole, so a kill leaves nothing that could be mistaken for it.
    """
    import filelock

    if not (folder := folder_for(key)).is_dir():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(folder.with_suffix(".lock")):
                if not folder.is_dir():
                    with replacing(folder) as partial:
                        partial.mkdir()
                        fill(partial)
        except OSError as error:
            raise InputError(
                f"Cannot keep the prepared data in {folder.parent}: {error}. Make room, or set "
                "KERAS_HOME to another folder."
            ) from error
    return folder


def kept_arrays(key: str | None, make: Callable[[], Iterable[Arrays]]) -> Arrays:
    """Return the flat arrays that `make` yields, piece by piece. Without a `key` they stay in memory."""
    if key is None:
        pieces = collections.defaultdict(list)
        for arrays in make():
            for name, array in arrays.items():
                pieces[name].append(array.ravel())
        return {name: np.concatenate(own) for name, own in pieces.items()}

    def fill(folder: Path) -> None:
        with contextlib.ExitStack() as stack:
            files: dict[str, Any] = {}
            for arrays in make():
                for name, array in arrays.items():
                    if name not in files:
                        files[name] = stack.enter_context(
                            (folder / f"{name}.{array.dtype}").open("wb")
                        )
                    files[name].write(array.tobytes())
            for file in files.values():
                file.flush()
                os.fsync(file.fileno())

    return {file.stem: _mapped(file) for file in kept_folder(key, fill).iterdir()}


def _mapped(file: Path) -> np.ndarray:
    dtype = file.suffix[1:]
    return np.asarray(np.memmap(file, dtype, "r")) if file.stat().st_size else np.zeros(0, dtype)


def packed_texts(texts: Iterable[str], before: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of `texts` end to end, and where each ends, after so many bytes `before`."""
    encoded = [text.encode(errors="surrogatepass") for text in texts]
    ends = before + np.cumsum(np.fromiter(map(len, encoded), "int64"))
    return np.frombuffer(b"".join(encoded), "uint8"), ends


def text_at(content: np.ndarray, ends: np.ndarray, index: int) -> str:
    return (
        content[ends[index - 1] if index else 0 : ends[index]]
        .tobytes()
        .decode(errors="surrogatepass")
    )
