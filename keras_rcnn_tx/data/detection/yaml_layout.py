"""The data set that a `data.yaml` describes: its images, their splits and their label files."""

import collections
import functools
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_rcnn_tx.data.detection.folders import is_image, walk
from keras_rcnn_tx.data.detection.formats import yolo
from keras_rcnn_tx.data.detection.formats.data_yaml import DataYaml
from keras_rcnn_tx.data.detection.formats.record import Record
from keras_rcnn_tx.data.detection.image_index import ImageIndex, folded
from keras_rcnn_tx.data.detection.pairing import match_lists
from keras_rcnn_tx.data.detection.portions import listing_of
from keras_rcnn_tx.data.detection.splits import SPELLINGS
from keras_rcnn_tx.runtime.errors import InputError, listing

USUAL_NAMES = ("data", "dataset")
#: The folders that Ultralytics makes under `runs/`.
TASKS = {"detect", "segment", "pose", "obb", "classify"}


def choose_yamls(files: Iterable[Path], problems: list[str]) -> tuple[list[DataYaml], list[Path]]:
    """Return one YAML for each outermost data set, and the folders of other data sets inside them."""
    by_folder = collections.defaultdict(list)
    for file in sorted(files, key=lambda file: len(file.parts)):
        by_folder[file.parent].append(file)
    chosen: dict[Path, DataYaml] = {}
    inner, errors = [], []
    for folder, own in by_folder.items():
        outer = next((chosen[parent] for parent in folder.parents if parent in chosen), None)
        yamls = []
        for file in own:
            try:
                yamls.append(DataYaml(file))
            except InputError as error:
                if file.stem in USUAL_NAMES and not outer:
                    raise
                errors.append(error)
        yamls = [y for y in yamls if y.describes_data or y.places]
        if yamls and not outer:
            chosen[folder] = _one_of(yamls, problems)
        elif yamls and outer and outer.written:
            inner.append(folder)
    if errors and not chosen:
        raise errors[0]
    problems += [f"{error} It is left out." for error in errors]
    return list(chosen.values()), inner


def _one_of(yamls: list[DataYaml], problems: list[str]) -> DataYaml:
    def rank(y: DataYaml) -> tuple[bool, ...]:
        return y.describes_data, y.file.stem in (*USUAL_NAMES, y.file.parent.name), bool(y.places)

    best = max(yamls, key=rank)
    for other in yamls:
        if (other.names, other.places) == (best.names, best.places):
            continue
        if rank(other) == rank(best):
            raise InputError(
                f"{best.file} and {other.file} name different classes or splits. Pass the one "
                "that you mean."
            )
        problems.append(f"{other.file}: left out for {best.file.name}. To read it, pass it.")
    return best


def run_folders(files: Sequence[Path], root: Path, has_yaml: bool) -> set[Path]:
    """Return the folders under `root` in which training left its plots and predictions."""
    runs = {f.parent for f in files if f.name in ("args.yaml", "opt.yaml") and f.parent != root}
    runs = {folder for folder in runs if (folder / "weights").is_dir()}
    for folder in {file.parent for file in files}:
        parts = folder.relative_to(root).parts
        if "runs" in parts:
            end = parts.index("runs") + 1
            if (has_yaml and end == 1) or TASKS.intersection(parts[end : end + 1]):
                runs.add(root.joinpath(*parts[:end]))
    return {folder for folder in runs if runs.isdisjoint(folder.parents)}


def yaml_splits(settings: DataYaml, index: ImageIndex, problems: list[str]) -> dict[Path, set[str]]:
    """Return the splits of the images that a YAML names, or that lie beside those in a split it lacks."""
    splits = _images_in(settings.places, index, problems)
    found = set().union(*splits.values())
    if settings.dead:
        problems.append(
            f"{settings.file}: these paths lead nowhere, so lists and folders of such names stand "
            f"in where there are any: {listing(settings.dead)}."
        )
    if empty := sorted(settings.places.keys() - found):
        problems.append(f"{settings.file}: there is no image in its {listing(empty)}.")
    for pair in itertools.combinations(sorted(found - {"trainval", "minival"}), 2):
        if both := [image.name for image, own in splits.items() if own.issuperset(pair)]:
            problems.append(f"{settings.file}: both {' and '.join(pair)} hold {listing(both, 5)}.")

    homes = {p for places in settings.places.values() for place in places for p in place.parents}
    beside = collections.defaultdict(list)
    for home in sorted(home for home in homes if home.is_relative_to(settings.base)):
        for entry in sorted(home.iterdir()):
            split = SPELLINGS.get(entry.name.lower().removesuffix(".txt"))
            if split and split not in found and split != "trainval":
                beside[split].append(entry)
    return _images_in(beside, index, problems) | splits


def _images_in(
    places: dict[str, list[Path]], index: ImageIndex, problems: list[str]
) -> dict[Path, set[str]]:
    pairs = [(split, place) for split, own in places.items() for place in own]
    splits = match_lists([pair for pair in pairs if pair[1].is_file()], index, problems)
    for split, place in pairs:
        for image in filter(is_image, walk(place)):
            splits.setdefault(image, set()).add(split)
    return splits


def paired_labels(images: Iterable[Path]) -> list[Record]:
    """Return the label files of those `images` that have one where Ultralytics looks, or beside them."""

    @functools.cache
    def labels_for(folder: Path) -> dict[str, list[Path]]:
        by_stem = collections.defaultdict(list)
        for place in dict.fromkeys([labels_of(folder), labels_of(folder.resolve()), folder]):
            for name in sorted(listing_of(place)[1]):
                if name.lower().endswith(".txt"):
                    by_stem[folded(name[:-4])].append(place / name)
        return by_stem

    records = []
    for image in images:
        by_stem = labels_for(image.parent)
        if files := by_stem.get(folded(image.name)) or by_stem.get(folded(image.stem)):
            file = next((file for file in files if file.stem == image.stem), files[0])
            records.append(yolo.unread(file, image))
    return records


def labels_of(folder: Path) -> Path:
    """Return `folder` with `labels` in place of its last `images`."""
    before, found, after = f"{folder.as_posix()}/".rpartition("/images/")
    return Path(f"{before}/labels/{after}") if found else folder
