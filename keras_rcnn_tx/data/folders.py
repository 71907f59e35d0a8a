"""The files in a folder, and which of them are images."""

import os
from collections.abc import Iterator
from pathlib import Path

from keras_rcnn_tx.data.images import SUFFIXES


def walk(root: Path) -> Iterator[Path]:
    """Yield the files under `root` in order, through links, but not what systems hide there."""
    visited = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        if (real := Path(folder).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "__MACOSX")
        yield from (Path(folder, name) for name in sorted(files) if not name.startswith("."))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES
