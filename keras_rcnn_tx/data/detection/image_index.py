"""Finding the image that an annotation means, wherever its path now leads."""

import collections
import functools
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from keras_rcnn_tx.data.detection.folders import is_image
from keras_rcnn_tx.data.detection.formats.record import plain_name

# Pascal VOC keeps masks under the same names as its photos.
MASK_FOLDERS = {"segmentationclass", "segmentationobject", "masks"}


def folded(name: str) -> str:
    return plain_name(name).casefold()


def as_path(reference: str) -> PurePosixPath:
    return PurePosixPath(reference.replace("\\", "/"))


class _Candidates:
    """Paths to choose from by their traits. Every subset is kept, so a choice takes no search."""

    def __init__(self, paths: list[Path], traits: Callable[[Path], Iterable[Hashable]]) -> None:
        self.paths, self._traits = paths, traits
        self._subsets: dict[Hashable, _Candidates] = {}

    @functools.cached_property
    def members(self) -> set[Path]:
        return set(self.paths)

    @functools.cached_property
    def _by_trait(self) -> dict[Hashable, list[Path]]:
        by_trait = collections.defaultdict(list)
        for path in self.paths:
            for trait in self._traits(path):
                by_trait[trait].append(path)
        return by_trait

    def best(self, wanted: Iterable[Hashable]) -> _Candidates:
        """Narrow the choice by each trait in turn, passing over those that no path has."""
        left = self
        for trait in wanted:
            if len(left.paths) < 2:
                break
            paths = left._by_trait.get(trait, [])
            if 0 < len(paths) < len(left.paths):
                left = left._subsets.setdefault(trait, _Candidates(paths, self._traits))
        return left


class ImageIndex:
    """Images by name, whatever their letter case, folder or suffix.

    A path as written starts from one of `first`, from its file's folder, or from one of `last`.
    `splits_of` gives the splits that a folder's name states.
    """

    def __init__(
        self,
        files: Iterable[Path],
        first: Sequence[Path],
        last: Sequence[Path],
        splits_of: Callable[[Path], set[str]],
    ) -> None:
        images = (f for f in files if is_image(f) and f.parent.name.lower() not in MASK_FOLDERS)
        self.paths = list(dict.fromkeys(images))
        self._first, self._last, self.splits_of = first, last, functools.cache(splits_of)
        self._folder_traits = functools.cache(self._traits_of_folder)
        self._by_stem: dict[str, _Candidates] = {}
        for path in self.paths:
            namesakes = self._by_stem.setdefault(folded(path.stem), _Candidates([], self._traits))
            namesakes.paths.append(path)
        folders = list(dict.fromkeys(path.parent for path in self.paths))
        self._folders = _Candidates(folders, self._folder_traits)

    def has_stem(self, stem: str) -> bool:
        return folded(stem) in self._by_stem

    def as_written(self, reference: str, source: Path) -> Path | None:
        """Return the image whose very path `reference` is, in the file `source`."""
        written = as_path(reference)
        for folder in (*self._first, source.parent, *self._last) if _has_suffix(written) else ():
            if os.path.isfile(folder / written):  # noqa: PTH113 (False for a name that is too long)
                return Path(os.path.normpath(folder / written))
        return None

    def by_name(
        self, reference: str, source: Path, splits: set[str], hints: Sequence[str] = ()
    ) -> list[Path]:
        """Return the best matches for a `reference` in the file `source`: one, unless it is unclear.

        `splits` are those that the label is in, and `hints` are other names that it has.
        """
        written = as_path(reference)
        namesakes = self._by_stem.get(
            folded(written.stem if _has_suffix(written) else written.name)
        )
        if namesakes is None:
            return []

        def wanted() -> Iterator[Hashable]:
            yield from _tails(written.parent.parts)
            yield from (("folded name", folded(written.name)), ("name", written.name))
            yield from _place(source.parent, splits)
            for hint in map(as_path, hints):
                yield from (("name", hint.name), *_tails(hint.parent.parts))

        return namesakes.best(wanted()).paths

    def home(self, reference: str, source: Path, splits: set[str]) -> set[Path]:
        """Return the image folders in which one would look first for what `reference` names."""
        wanted = [*_tails(as_path(reference).parent.parts), *_place(source.parent, splits)]
        return self._folders.best(wanted).members

    def _traits(self, image: Path) -> list[Hashable]:
        names = [("folded name", folded(image.name)), ("name", image.name), ("name", image.stem)]
        return [*self._folder_traits(image.parent), *names]

    def _traits_of_folder(self, folder: Path) -> list[Hashable]:
        return _place(folder, self.splits_of(folder))


def _has_suffix(written: PurePosixPath) -> bool:
    return is_image(Path(written.name))


@functools.lru_cache(1024)
def _tails(parts: tuple[str, ...]) -> tuple[Hashable, ...]:
    """Return a trait for a folder's last part, one for its last two, and so on."""
    plain = tuple(map(folded, parts))
    return tuple(("tail", plain[start:]) for start in reversed(range(len(plain))))


def _place(folder: Path, splits: set[str]) -> list[Hashable]:
    """Return the traits of a folder, as in `labels/val/day1`, that its images' folder would share."""
    parts = folder.parts
    counted = [("part", part, parts[:at].count(part)) for at, part in enumerate(parts)]
    return [*counted, *(("split", split) for split in sorted(splits)), *_tails(parts)]
