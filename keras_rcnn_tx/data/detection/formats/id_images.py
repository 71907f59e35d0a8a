"""Images in which each pixel holds the number of its object, and 0 is the background."""

import collections
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from keras_rcnn_tx.data.detection.formats import shapes
from keras_rcnn_tx.data.detection.formats.record import ONLY_CLASS, Annotations, Box, Record
from keras_rcnn_tx.data.detection.own_pictures import MARK
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.images.reading import reading
from keras_rcnn_tx.runtime.machine import cores

MEANINGS = ("instances", "classes")
#: The formats that keep every value as it is.
SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif", ".pgm")
_WORDS = r"(?:masks?|labels?|instances?(?:_?ids)?|ids|seg|gt)"
_ENDING = re.compile(rf"(.+?)(?:[_. -]{_WORDS})+", re.IGNORECASE)
_FOLDER = re.compile(rf"(?:.*[_ -])?{_WORDS}|.*masks?|annotations|segmentation\w*", re.IGNORECASE)
#: Pascal VOC's value for the rim around an object.
VOID = 255
#: A piece counts as one if it has this share of the pixels of its value.
LEAST_PIECE = 0.05
#: Objects that something hides in part are rarer than this, and classes fewer than so many.
MOST_SPLIT, MOST_CLASSES = 0.3, 40


class Pair(NamedTuple):
    mask: Path
    stem: str  # of its photo
    photo: Path | None = None  # where a folder of masks, one for each object, belongs to it


class _Mask(NamedTuple):
    size: tuple[int, int]
    objects: list[tuple[int, Box]]  # each with its value
    split: int  # how many values lie in several pieces
    is_ours: bool


def find(files: Sequence[Path], images: Sequence[Path], root: Path) -> list[Pair]:
    """Return those of `files` that are named or placed as the masks of other `images`."""

    def is_in_a_mask_folder(file: Path) -> bool:
        inside = file.parts[len(root.parts) - 1 : -1] if file.is_relative_to(root) else ()
        return any(map(_FOLDER.fullmatch, inside[1:] or inside))

    homes, by_folder = collections.defaultdict(set), collections.defaultdict(list)
    for image in images:
        homes[image.stem.casefold()].add(image.parent)
        by_folder[image.parent].append(image)
    pairs = []
    for file in (file for file in files if file.suffix.lower() in SUFFIXES):
        ending, beside = _ENDING.fullmatch(file.stem), by_folder[file.parent.parent / "images"]
        if ending and ending[1].casefold() in homes:
            pairs.append(Pair(file, ending[1]))
        elif is_in_a_mask_folder(file) and homes.get(file.stem.casefold(), set()) - {file.parent}:
            pairs.append(Pair(file, file.stem))
        elif file.parent.name.lower() == "masks" and len(beside) == 1:
            pairs.append(Pair(file, beside[0].stem, beside[0]))
    return pairs


def read(pairs: Sequence[Pair], meaning: str | None) -> Annotations:
    """Read the masks. Their values have one of the `MEANINGS`, which must be given unless it is plain."""
    with ThreadPoolExecutor(cores()) as pool:
        masks = list(pool.map(lambda p: _read(p.mask, meaning == "classes" and not p.photo), pairs))
    unsure = [
        mask for pair, mask in zip(pairs, masks, strict=True) if not (pair.photo or mask.is_ours)
    ]
    if not meaning and (doubt := _doubt(unsure)):
        raise InputError(
            f"The masks such as {pairs[0].mask} may hold classes and not objects, since {doubt}. If each "
            "value is one object, pass --mask-values instances (mask_values=). If it is a class, pass "
            "--mask-values classes, and each connected region becomes an object."
        )
    records: dict[Path, Record] = {}
    for (path, stem, photo), mask in zip(pairs, masks, strict=True):
        record = Record(path, [stem], size=mask.size, relative=True, image=photo)
        records.setdefault(photo or path, record).boxes += [box for _, box in mask.objects]
    return Annotations(list(records.values()))


def _read(path: Path, as_classes: bool) -> _Mask:
    from scipy import ndimage

    with reading(path), Image.open(path) as image:
        pixels, is_ours = np.asarray(image), image.info.get("Software") == MARK
        has_rim, frames = image.mode == "P", getattr(image, "n_frames", 1)
    if frames > 1 or (pixels.dtype.kind == "f" and (pixels % 1).any()) or pixels.min() < 0:
        raise InputError(f"{path} must be one image of whole numbers, with 0 for the background.")
    pixels = _as_numbers(pixels)
    if has_rim and 0 < pixels[pixels != VOID].max(initial=0) < VOID - 1:
        pixels = np.where(pixels == VOID, 0, pixels)
    values = np.unique(pixels[pixels > 0])
    ranks = np.where(pixels > 0, np.searchsorted(values, pixels) + 1, 0)
    size, objects, split = (pixels.shape[0], pixels.shape[1]), [], 0
    for rank, (value, (rows, columns)) in enumerate(
        zip(values.tolist(), ndimage.find_objects(ranks), strict=True), 1
    ):
        own = ranks[rows, columns] == rank
        pieces, count = ndimage.label(own, np.ones((3, 3)))
        split += count > 1 and (np.bincount(pieces[own]) >= LEAST_PIECE * own.sum()).sum() > 1
        parts = _regions(pieces) if as_classes else [(own, 0, 0)]
        for part, left, top in parts:
            name = str(value) if as_classes else ONLY_CLASS
            box = shapes.bitmap(name, part, columns.start + left, rows.start + top)
            objects.append((value, shapes.in_shares(box, size)))
    return _Mask(size, objects, split, is_ours)


def _as_numbers(pixels: np.ndarray) -> np.ndarray:
    """Return one number for each colour, or for each grey that was saved as a colour."""
    channels = np.atleast_3d(pixels).astype("int64")
    if channels.shape[2] in (2, 4):
        channels = channels[..., :-1] * (channels[..., -1:] > 0)
    if (channels == channels[..., :1]).all():
        return channels[..., 0]
    return channels @ [1 << 16, 1 << 8, 1]


def _regions(pieces: np.ndarray) -> Iterator[tuple[np.ndarray, int, int]]:
    from scipy import ndimage

    for number, (rows, columns) in enumerate(ndimage.find_objects(pieces), 1):
        yield pieces[rows, columns] == number, columns.start, rows.start


def _doubt(masks: Sequence[_Mask]) -> str | None:
    """Return why the values may be classes, or None if they are surely objects."""
    each = [[value for value, _ in mask.objects] for mask in masks if mask.objects]
    count, distinct = sum(map(len, each)), sorted({value for values in each for value in values})
    split = sum(mask.split for mask in masks)
    if split > MOST_SPLIT * count or (split and len(distinct) == 1):
        return f"{split} of their {count} values lie in several pieces"
    if not 1 < len(distinct) <= min(MOST_CLASSES, count / 2):
        return None
    if sum(values[-1] != len(values) for values in each) > MOST_SPLIT * len(each):
        return f"the values {listing(distinct)} recur, and do not count the objects from 1"
    if len(each) >= 5 and all(values == distinct for values in each):
        return f"every image has the values {listing(distinct)}"
    return None
