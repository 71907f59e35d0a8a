"""The files in a folder, and which of them are images."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from keras_rcnn_tx.data.detection.own_pictures import is_own_picture
from keras_rcnn_tx.data.detection.portions import listing_of
from keras_rcnn_tx.runtime.images.reading import SUFFIXES, frames_of

#: Pillow knows these formats, but cannot decode them by itself.
ONLY_IDENTIFIED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
LABELLING_TOOLS_READ = (
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
COPIES = (".jpg", ".jpeg", ".png", ".JPG", ".JPEG", ".PNG")


def walk(root: Path) -> Iterator[Path]:
    """Yield the files under `root` in order, through links, but not what systems hide there."""
    for folder, files in folders_under(root):
        yield from (folder / name for name in _in_order(files) if not name.startswith("."))


def folders_under(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder once, with the names of its files."""
    waiting, visited = [root], set()
    while waiting:
        if (real := (folder := waiting.pop()).resolve()) not in visited:
            visited.add(real)
            folders, files = listing_of(folder)
            yield folder, files
            shown = _in_order(f for f in folders if not f.startswith(".") and f != "__MACOSX")
            waiting += [folder / name for name in reversed(shown)]


def _in_order(names: Iterable[str]) -> list[str]:
    """Sort numbers by their value, so that frame2 comes before frame10."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(32), name), name))


def is_image(path: Path) -> bool:
    """Return whether `path` is one of a data set's images.

    A HEIC or the like is not, if a JPEG or PNG beside it has its name: the labels are that copy's.
    """
    if (suffix := path.suffix.lower()) not in SUFFIXES or is_own_picture(path):
        return False
    if suffix in LABELLING_TOOLS_READ or not path.is_file():
        return True
    return not any(path.with_suffix(usual).exists() for usual in COPIES)


def find_images(paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """Return the files that `paths` name with the images in those that are folders, and the rest."""
    images: list[Path] = []
    others: list[Path] = []
    for path in paths:
        if not path.is_dir():
            images.append(path)
            continue
        for file in walk(path):
            (images if _is_readable(file) and not is_own_picture(file) else others).append(file)
    return images, others


def _is_readable(file: Path) -> bool:
    # Only a file with no suffix is judged by content: a camera's raw file would pass for its preview.
    if not file.suffix:
        return file.is_file() and bool(frames_of(file, most=1))
    if file.suffix.lower() in SUFFIXES:
        return True
    kind = Image.registered_extensions().get(file.suffix.lower())
    return kind in Image.OPEN and kind not in ONLY_IDENTIFIED
