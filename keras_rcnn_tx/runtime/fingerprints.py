"""Short hashes of images and sentences, by which a model knows what it was trained on."""

import base64
import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from .settings import Settings
from .text.lines import nfc

#: A model keeps the lowest so many, which adds up to 2.7 MB to its file.
MOST_KEPT = 250_000
#: Any stretch of such a file tells it from all others, so the rest need not be read.
COMPRESSED, STRETCH = {".avif", ".heic", ".jpeg", ".jpg", ".webp"}, 4096


class TrainedOn(Settings):
    """The fingerprints of a model's training examples, or a fair sample where they are many."""

    def __init__(self, packed: str = "") -> None:
        self.packed = packed

    @property
    def fingerprints(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.packed), "<u8")

    @property
    def is_whole(self) -> bool:
        return len(self.fingerprints) < MOST_KEPT

    def plus(self, more: np.ndarray) -> TrainedOn:
        kept = np.union1d(self.fingerprints, more)[:MOST_KEPT]
        return TrainedOn(base64.b64encode(kept.astype("<u8")).decode())

    def holds(self, fingerprints: np.ndarray) -> np.ndarray:
        """Return which of these are surely of training examples."""
        return np.isin(fingerprints, self.fingerprints)

    def share_of(self, fingerprints: np.ndarray) -> float:
        """Return the share of these that was trained on, estimated where only a sample is kept."""
        if not self.is_whole:
            fingerprints = fingerprints[fingerprints <= self.fingerprints[-1]]
        return float(self.holds(fingerprints).mean()) if len(fingerprints) else 0.0


def of_images(images: Iterable[Any]) -> np.ndarray:
    """Return a number for each file or array, which a new name or folder does not change."""
    with ThreadPoolExecutor() as pool:
        return np.fromiter(pool.map(_of_image, images, buffersize=256), "uint64")


def of_sentences(sentences: Iterable[str]) -> np.ndarray:
    return np.fromiter(
        (_hashed(nfc(s).strip().encode(errors="replace")) for s in sentences), "uint64"
    )


def _of_image(image: Any) -> int:
    if not isinstance(image, str | PathLike):
        return _hashed(np.asarray(image).tobytes())
    path = Path(image)
    try:
        size = path.stat().st_size
        if path.suffix.lower() not in COMPRESSED or size < 16 * STRETCH:
            return _hashed(path.read_bytes())
        with path.open("rb") as file:
            file.seek(size * 3 // 4)
            return _hashed(str(size).encode() + file.read(STRETCH))
    except OSError:  # Whoever decodes it will say so.
        return _hashed(bytes(path))


def _hashed(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
