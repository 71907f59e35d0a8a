"""Finding the image that an annotation means, wherever its path now leads."""

import collections
import itertools
import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from keras_rcnn_tx.data.folders import is_image
from keras_rcnn_tx.data.images import SUFFIXES
from keras_rcnn_tx.data.splits import splits_named_in

# Pascal VOC keeps masks under the same names as its photos.
MASK_FOLDERS = {"segmentationclass", "segmentationobject", "masks"}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class ImageIndex:
    """Images by name, whatever their letter case, folder or suffix."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.paths = [f for f in files if is_image(f) and f.parent.name.lower() not in MASK_FOLDERS]
        self._by_stem = collections.defaultdict(list)
        for path in self.paths:
            self._by_stem[_folded(path.stem)].append(path)

    def has_stem(self, stem: str) -> bool:
        return _folded(stem) in self._by_stem

    def find(self, reference: str, source: Path, folders: Sequence[Path]) -> list[Path]:
        """Return the best matches for a `reference` in the file `source`: one, unless it is unclear.

        A path that exists as written, from any of `folders`, is that image.
        """
        written = PurePosixPath(reference.replace("\\", "/"))
        has_suffix = written.suffix.lower() in SUFFIXES
        for folder in folders if has_suffix else ():
            if os.path.isfile(folder / written):  # noqa: PTH113 (False for a name that is too long)
                return [Path(os.path.normpath(folder / written))]
        candidates = self._by_stem.get(_folded(written.stem if has_suffix else written.name), [])
        if len(candidates) < 2:
            return candidates

        def likeness(path: Path) -> tuple[int, ...]:
            pairs = zip(reversed(path.parent.parts), reversed(written.parent.parts), strict=False)
            return (
                sum(itertools.takewhile(bool, (_folded(a) == _folded(b) for a, b in pairs))),
                _folded(path.name) == _folded(written.name),
                written.name in (path.name, path.stem),
                len(set(path.parent.parts) & set(source.parent.parts)),
                len(splits_named_in(path.parent.parts) & splits_named_in(source.parts)),
            )

        best = max(map(likeness, candidates))
        return [path for path in candidates if likeness(path) == best]
