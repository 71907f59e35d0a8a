"""Ultralytics' `data.yaml`: the classes, and the folders and lists that make each split."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from keras_rcnn_tx.data.detection.formats.record import contents, number
from keras_rcnn_tx.data.detection.splits import SPELLINGS, canonical, splits_named_in
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.keypoints import Skeleton, numbered

SUFFIXES = (".yaml", ".yml")
SPLIT_KEYS = {*SPELLINGS, "minival"}
#: The other keys that are read, and those that say nothing about images or boxes.
KNOWN_KEYS = {"path", "names", "nc", "kpt_shape", "task"} | {
    *("kpt_names", "flip_idx", "download", "roboflow", "license", "description", "url", "version")
}
_NULL = ("", "~", "null", "Null", "NULL", "None")


class DataYaml:
    """One file. Its paths are followed as Ultralytics does, and then as if the folder had moved."""

    def __init__(self, file: Path) -> None:
        self.file, self._settings = file, _read(file)
        self.problems: list[str] = []
        self.written = self._written_places()
        self.describes_data = bool({"names", "nc", "kpt_shape"} & self._settings.keys())
        self.base = self._find_base()
        #: For each split, those of its folders and lists that exist.
        self.places: dict[str, list[Path]] = {}
        self.dead: list[str] = []
        for split, places in self.written.items():
            for place in places:
                if found := self._follow(place):
                    self.places.setdefault(split, []).append(found)
                else:
                    self.dead.append(f"{split}: {place}")
        unknown = [k for k in self._settings if k not in KNOWN_KEYS and k.lower() not in SPLIT_KEYS]
        if unknown:
            self.problems.append(f"{file}: these keys are not used: {listing(unknown)}.")
        if self.names and self._settings.get("nc", str(len(self.names))) != str(len(self.names)):
            self.problems.append(f"{file}: 'nc' is not the number of its 'names', which count.")

    @property
    def names(self) -> dict[int, str]:
        names = self._settings.get("names") or []
        pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
        if isinstance(names, str) or not all(isinstance(name, str) for _, name in pairs):
            raise InputError(f"{self.file}: 'names' must list the classes, as in [cat, dog].")
        return {int(number(key, f"{self.file}, 'names'")): name.strip() for key, name in pairs}

    @property
    def keypoint_shape(self) -> tuple[int, int] | None:
        """The points after a row's box, and the numbers of each: none for polygons, None if unsaid."""
        if "kpt_shape" not in self._settings:
            return (0, 3) if self._settings.get("task") in ("segment", "obb") else None
        match self._settings["kpt_shape"]:
            case [str(count), "2" | "3" as each] if count.isdecimal():
                return int(count), int(each)
        raise InputError(
            f"{self.file}: 'kpt_shape' must be the number of keypoints and then 2 or 3, as in "
            "[17, 3]."
        )

    def skeleton(self, label: int, count: int) -> Skeleton:
        """Return the `count` keypoints of the class `label`, by `kpt_names` and `flip_idx`."""
        names, twins = self._settings.get("kpt_names"), self._settings.get("flip_idx")
        names = names.get(str(label)) if isinstance(names, dict) else names
        for key, values in (("kpt_names", names), ("flip_idx", twins)):
            if values and (not isinstance(values, list) or len(values) != count):
                raise InputError(
                    f"{self.file}: '{key}' must list one value for each of {count} keypoints."
                )
        where = f"{self.file}, 'flip_idx'"
        twins = [int(number(twin, where)) for twin in twins] if twins else None
        try:
            return Skeleton(names or numbered(count).names, (), twins)
        except InputError as error:
            raise InputError(f"{self.file}: {error}") from error

    def _written_places(self) -> dict[str, list[PurePosixPath]]:
        written: dict[str, list[PurePosixPath]] = {}
        for key, value in self._settings.items():
            if key.lower() not in SPLIT_KEYS:
                continue
            places = value if isinstance(value, list) else [value]
            if not all(isinstance(place, str) for place in places):
                raise InputError(f"{self.file}: '{key}' must be a path, or a list of paths.")
            written.setdefault(canonical(key), []).extend(map(_path, places))
        return written

    def _find_base(self) -> Path:
        """Return the folder that `path` means. Ultralytics starts from wherever it was run."""
        home, given = self.file.parent, self._settings.get("path", ".")
        if not isinstance(given, str):
            raise InputError(f"{self.file}: 'path' must be one folder.")
        path = _path(given)
        moved = [home / tail for tail in _tails(path)]
        bases = [home / path, *([home] if home.name == path.name else []), *moved]
        if "path" in self._settings:
            starts = (Path.cwd(), home.parent, home)
            bases += [start / middle / path for middle in ("", "datasets") for start in starts]
        places = [p for places in self.written.values() for p in places if not p.is_absolute()]

        def holds_places(base: Path) -> bool:
            return any(_existing(base, place) for place in places)

        base = next(filter(holds_places, [*bases, home]), None)
        base = base or next(filter(os.path.isdir, [home / path, *moved] if places else []), home)
        base = Path(os.path.normpath(base))
        if base != home and holds_places(home) and not os.path.samefile(base, home):  # noqa: PTH121
            self.problems.append(
                f"{self.file}: its 'path' leads to {base}, so the files beside it are left out. "
                "To read those, remove 'path'."
            )
        return base

    def _follow(self, place: PurePosixPath) -> Path | None:
        if found := _existing(self.base, place):
            return found
        others = {p for places in self.written.values() for p in places} - {place}
        for tail in _tails(place):
            # Without what tells it from the other splits, a path would take in their images.
            lost_split = tail.parts == ("images",) and splits_named_in([place.parent.name])
            if lost_split or any(other.parts[-len(tail.parts) :] == tail.parts for other in others):
                break
            if found := _existing(self.base, tail):
                return found
        return None


def _read(file: Path) -> dict[str, Any]:
    """Return the keys that have a value, all as text, so that a class "no" or "010" stays so."""
    try:
        settings = yaml.load(contents(file), yaml.BaseLoader)
    except RecursionError as error:
        raise InputError(f"{file} is nested past the limit of 200 levels.") from error
    except yaml.YAMLError as error:
        raise InputError(
            f"{file} is not valid UTF-8 YAML: {' '.join(str(error).split())}"
        ) from error
    pairs = settings.items() if isinstance(settings, dict) else ()
    return {key: value for key, value in pairs if value not in _NULL}


def _path(text: str) -> PurePosixPath:
    return PurePosixPath(os.path.expanduser(text.strip().replace("\\", "/")))  # noqa: PTH111


def _tails(path: PurePosixPath) -> Iterator[PurePosixPath]:
    """Yield `path` without its first part, then without two, and so on."""
    tails = (path.parts[start:] for start in range(1, len(path.parts)))
    return (PurePosixPath(*tail) for tail in tails if ".." not in tail)


def _existing(base: Path, place: PurePosixPath) -> Path | None:
    # Roboflow writes "../train/images" for a folder that lies beside the file.
    options = [base / str(place).removeprefix("../"), base / place]
    return next(filter(os.path.exists, (Path(os.path.normpath(p)) for p in options)), None)
