"""A data set's folder: where its annotations, images and split lists are."""

import collections
import functools
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from keras_rcnn_tx.data.detection import yaml_layout
from keras_rcnn_tx.data.detection.folders import is_image, walk
from keras_rcnn_tx.data.detection.formats import box_list, coco, data_yaml, id_images, voc, yolo
from keras_rcnn_tx.data.detection.formats.record import Annotations, Record
from keras_rcnn_tx.data.detection.image_index import ImageIndex
from keras_rcnn_tx.data.detection.own_pictures import is_own_picture
from keras_rcnn_tx.data.detection.pairing import Match, match_labels, match_lists
from keras_rcnn_tx.data.detection.splits import SPELLINGS, canonical, splits_named_in
from keras_rcnn_tx.runtime.errors import InputError, listing


class Layout:
    """The files of the data set at `path`, a folder or an annotation file."""

    def __init__(self, path: Path, images: Path | None) -> None:
        for given in filter(None, (path, images)):
            if not given.exists():
                raise InputError(f"{given} does not exist.")
        self.path = Path(os.path.abspath(path))  # noqa: PTH100 (resolve() would follow links)
        self.root = self.path if path.is_dir() else self.path.parent
        self._is_yaml = path.is_file() and _is_yaml(path)
        self.is_whole_folder = path.is_dir() or self._is_yaml or path.suffix in (".data", ".names")
        self.problems: list[str] = []
        self._parts = functools.cache(self._parts_inside)
        self._find_files()
        self._find_images(images)

        #: The splits that a YAML gives its images, whatever their folders are called.
        self.stated: dict[Path, set[str]] = {}
        #: The folders of which nothing counts but what their YAML names.
        self._ruled: set[Path] = set()
        #: The images that such a YAML names, and those whose labels it leaves out.
        self.named: dict[Path, set[str]] = {}
        self.outside: set[Path] = set()
        #: The images of every split that have labels or are background, once those are read.
        self.labelled: Collection[Path] = ()
        for settings in self._yamls:
            self._follow(settings, is_own=self._is_yaml or settings.file.is_relative_to(self.root))

    def _find_files(self) -> None:
        self._yamls: list[data_yaml.DataYaml] = []
        self._name_lists: list[Path] = []
        if self._is_yaml:
            self._yamls = [data_yaml.DataYaml(self.path)]
            self.root = self._yamls[0].base
        self.files = list(walk(self.root))
        if not self.is_whole_folder and self.path.suffix.lower() != ".txt":
            return
        yamls = list(filter(_is_yaml, self.files))
        has_yaml = self._is_yaml or any(file.parent == self.root for file in yamls)
        runs = yaml_layout.run_folders(self.files, self.root, has_yaml)
        yamls = [file for file in yamls if not _is_within(file.parent, runs)]
        if self._is_yaml:
            usual = (f for f in yamls if f.stem in yaml_layout.USUAL_NAMES and f != self.path)
            inner = [file.parent for file in usual if file.parent != self.root]
        else:
            self._yamls, inner = yaml_layout.choose_yamls(yamls, self.problems)
        self._leave_out(runs, "training runs")
        if not any(map(Path.is_file, self._places())):  # A list may lead into any folder.
            self._leave_out(inner, "other data sets")
        self._name_lists = list(filter(yolo.is_name_list, self.files))
        # A folder of labels alone has the names of its classes just above it.
        for parent in self.root.parents[:2]:
            if not (self._yamls or self._name_lists):
                above = sorted(parent.iterdir())
                usual = (f for f in above if _is_yaml(f) and f.stem in yaml_layout.USUAL_NAMES)
                self._yamls, _ = yaml_layout.choose_yamls(usual, self.problems)
                self._name_lists = list(filter(yolo.is_name_list, above))

    def _places(self) -> set[Path]:
        return {place for y in self._yamls for own in y.places.values() for place in own}

    def _leave_out(self, folders: Iterable[Path], what: str) -> None:
        """Forget the files in `folders`, unless a YAML leads there or no image would be left."""
        used = self._places()
        unused = {f for f in folders if not any(place.is_relative_to(f) for place in used)}
        is_kept = functools.cache(lambda folder: not _is_within(folder, unused))
        kept = [file for file in self.files if is_kept(file.parent)] if unused else []
        if any(is_image(file) or file.suffix == ".txt" for file in kept):
            self.files = kept
            self.problems.append(f"Left out, as {what}: {listing(sorted(unused))}.")

    def _find_images(self, images: Path | None) -> None:
        self.image_root = Path(os.path.abspath(images)) if images else self.root  # noqa: PTH100
        self._images_given = images is not None
        files = list(walk(self.image_root)) if images else list(self.files)
        for settings in () if images else self._yamls:
            if settings.file.is_relative_to(self.root) and not self._holds(settings.base):
                files += walk(settings.base)
        # A folder of annotations alone has its images beside it, or beside its parent.
        leads_away = self._is_yaml and self._yamls[0].places
        for parent in self.root.parents[: 1 + (self.root.name in SPELLINGS)]:
            if not (images or leads_away or parent == parent.parent or any(map(is_image, files))):
                self.image_root, files = parent, list(walk(parent))
        if drawn := [file.name for file in files if is_own_picture(file)]:
            self.problems.append(f"Left out, as pictures that this package drew: {listing(drawn)}.")
        self._image_files = files
        self._index(files)

    def _index(self, files: list[Path]) -> None:
        first, last = [self.image_root] if self._images_given else [], [self.root, self.image_root]
        self.index = ImageIndex(files, first, last, lambda f: splits_named_in(self._parts(f)))

    def _holds(self, path: Path) -> bool:
        return path.is_relative_to(self.root)

    def _follow(self, settings: data_yaml.DataYaml, is_own: bool) -> None:
        problems = self.problems if is_own else []
        problems += settings.problems
        splits = yaml_layout.yaml_splits(settings, self.index, problems)
        if self._images_given:
            splits = {i: s for i, s in splits.items() if i.is_relative_to(self.image_root)}
        for image, own in splits.items():
            self.stated.setdefault(image, set()).update(own)
        if is_own and self.is_whole_folder and any("train" in own for own in splits.values()):
            self._ruled.add(self.root if self._is_yaml else settings.file.parent)
            self.named |= splits

    def places(self) -> set[Path]:
        """Return the folders and files on which the data set depends."""
        roots = {self.root, self.image_root}
        named = {image.parent for image in (*self.index.paths, *self.named)}
        outside = {folder for folder in named if not _is_within(folder, roots)}
        labels = set(map(yaml_layout.labels_of, outside))
        return {
            *roots,
            *outside,
            *labels,
            *self._places(),
            *self._name_lists,
            *(y.file for y in self._yamls),
        }

    def is_ruled(self, file: Path) -> bool:
        return bool(self._ruled) and _is_within(file.parent, self._ruled)

    def annotations(self, mask_values: str | None = None) -> list[Annotations]:
        """Read the annotation file that was named, or every one in the folder, or else its masks."""
        found = self._label_files()
        if any(annotations.records for annotations in found) or not self.is_whole_folder:
            return found
        pairs = id_images.find(self.files, self.index.paths, self.root)
        masks = {pair.mask for pair in pairs}
        self._index([file for file in self._image_files if file not in masks])
        return [*found, id_images.read(pairs, mask_values)]

    def _label_files(self) -> list[Annotations]:
        by_suffix = collections.defaultdict(list)
        for file in self.files if self.is_whole_folder else [self.path]:
            by_suffix[file.suffix.lower()].append(file)
        labelled = self._yolo_labels(by_suffix[".txt"])
        if self._is_yaml:
            return [labelled]
        # Beside the labels that a YAML leads to, a faulty file is no reason to stop.
        is_spare = bool(self._ruled and labelled.records)
        found = self._read(voc.read, by_suffix[".xml"], is_spare)
        found += [*self._read(coco.read, by_suffix[".json"], is_spare), labelled]
        alone = not any(annotations.records for annotations in found)
        tables = by_suffix[".csv"] + by_suffix[".tsv"]
        return found + self._read(lambda files: box_list.read(files, alone), tables, is_spare)

    def _read(
        self, reader: Callable[[Sequence[Path]], Annotations], files: list[Path], is_spare: bool
    ) -> list[Annotations]:
        try:
            found = reader(files)
        except InputError as error:
            if not is_spare:
                raise
            self.problems.append(f"{error} Files of its kind are left out.")
            return []
        if self._ruled:
            kept = self._named(found.records, lambda image: image in self.stated)
            if len(kept) < len(found.records):
                used = {box.name for record in kept for box in record.boxes}
                found.classes = {name: key for name, key in found.classes.items() if name in used}
            found.records = kept
        return [found]

    def _yolo_labels(self, files: list[Path]) -> Annotations:
        texts = [f for f in files if not yolo.is_name_list(f) and not self._is_list(f)]
        texts = [f for f in texts if not (f.parent.name == "Annotation" and _is_pascal_text(f))]
        lists = self._places()
        folders = {f.parent for f in texts if self.index.has_stem(f.stem)} - {self.root}
        records = [
            yolo.unread(f)
            for f in texts
            if f not in lists
            and (
                self.index.has_stem(f.stem)
                or (
                    (f.parent in folders or "labels" in f.parts[-3:-1])
                    and "readme" not in f.name.lower()
                )
            )
        ]
        if self._ruled:
            paired = yaml_layout.paired_labels(self.named)
            sources = {record.source for record in paired}
            served = {split for r in paired for split in self.stated[r.image or r.source]}
            # Only a split with no labels where Ultralytics looks takes them from other folders.
            records = paired + self._named(
                [record for record in records if record.source not in sources],
                lambda image: bool(self.stated.get(image, served) - served),
            )
            homes = {
                p for folder in {r.source.parent for r in records} for p in (folder / "_").parents
            }
            self._name_lists = [
                f for f in self._name_lists if f.parent in homes
            ] or self._name_lists
        return yolo.read(records, self._yamls, self._name_lists)

    def _named(self, records: list[Record], is_wanted: Callable[[Path], bool]) -> list[Record]:
        """Return the records that no YAML rules out, and report the others."""
        kept, left_out = [], collections.defaultdict(list)
        among: dict[int, list[Path]] = {}  # Labels with the same namesakes share one list of them.
        for match in self.match(records, []):
            record, image = match.record, match.image
            if len(match.images) > 1 and self.is_ruled(record.source):
                if (key := id(match.images)) not in among:
                    among[key] = list(filter(is_wanted, match.images))
                image = record.image = among[key][0] if len(among[key]) == 1 else None
            if not self.is_ruled(record.source) or (image and is_wanted(image)):
                kept.append(record)
                continue
            self.outside.update([image] if image else [])
            reason = (
                "data.yaml does not lead to them" if match.images else "their images are missing"
            )
            if record.has_own_file:
                left_out[record.source.parent, reason].append(record.source.name)
            else:
                left_out[record.source, reason].append(record.references[0])
        self.problems += [
            f"{place}: these labels are left out, as {reason}: {listing(names, 5)}."
            for (place, reason), names in left_out.items()
        ]
        return kept

    def match(self, records: Sequence[Record], problems: list[str]) -> list[Match]:
        """Return the image of each record, or why it has none."""
        index = self.index
        return match_labels(
            records, index, lambda f: index.splits_of(self._named_place(f)), problems
        )

    def listed_splits(self, wanted: str | None, problems: list[str]) -> dict[Path, set[str]]:
        """Return the splits of the images that lists such as `train.txt` name."""
        lists = [
            (canonical(f.stem), f)
            for f in self.files
            if self._is_list(f, wanted) and not (f.stem.lower() in SPELLINGS and self.is_ruled(f))
        ]
        notes: list[str] = []
        listed = match_lists(lists, self.index, notes)
        asked = tuple(f"{file}:" for split, file in lists if wanted in (None, split))
        problems += [note for note in notes if note.startswith(asked)]
        return listed

    def folder_splits(self, source: Path, image: Path | None, wanted: str | None) -> set[str]:
        """Return the splits that the names of an annotation's and an image's folders state."""
        places = [self._parts(self._named_place(source))]
        places += [self._parts(image.parent)] if image else []
        named = next(filter(None, map(splits_named_in, places)), set())
        if wanted and any(
            wanted in (part, part.removeprefix("instances_")) for p in places for part in p
        ):
            named.add(wanted)
        return named

    def _parts_inside(self, path: Path) -> tuple[str, ...]:
        """Return the parts of `path` inside the data set, whose own name counts if it is a split's."""
        base = self.root if self._holds(path) else self.image_root
        if not path.is_relative_to(base):
            return ()
        own = (base.name,) if base.name.lower() in SPELLINGS else ()
        return (*own, *path.relative_to(base).parts)

    def _named_place(self, source: Path) -> Path:
        """Return the path that may name an annotation's split: its own, if it labels many images."""
        may_hold_many = source.suffix.lower() in (".json", ".csv", ".tsv")
        holds_many = may_hold_many and not self.index.has_stem(source.stem)
        return source.with_suffix("") if holds_many else source.parent

    def _is_list(self, file: Path, wanted: str | None = None) -> bool:
        if file.suffix.lower() != ".txt" or self.index.has_stem(file.stem):
            return False
        other_task = file.parent.parent.name == "ImageSets" and file.parent.name != "Main"
        return not other_task and (file.stem.lower() in SPELLINGS or file.stem == wanted)


def _is_yaml(file: Path) -> bool:
    return file.suffix.lower() in data_yaml.SUFFIXES


def _is_within(folder: Path, folders: set[Path]) -> bool:
    return folder in folders or not folders.isdisjoint(folder.parents)


def _is_pascal_text(file: Path) -> bool:
    """Penn-Fudan has PASCAL's first format beside its masks, and it says nothing more than they do."""
    with file.open("rb") as stream:
        return stream.read(40).startswith(b"# Compatible with PASCAL Annotation")
