"""A data set's folder: where its annotations, images and split lists are."""

import collections
import os
from pathlib import Path

from keras_rcnn_tx.data.folders import is_image, walk
from keras_rcnn_tx.data.formats import box_list, coco, voc, yolo
from keras_rcnn_tx.data.formats.record import Annotations
from keras_rcnn_tx.data.image_index import ImageIndex
from keras_rcnn_tx.data.splits import SPELLINGS, canonical, splits_named_in
from keras_rcnn_tx.data.text import read_lines
from keras_rcnn_tx.errors import InputError

YAML = (".yaml", ".yml")


class Layout:
    """The files of the data set at `path`, a folder or an annotation file."""

    def __init__(self, path: Path, images: Path | None) -> None:
        for given in filter(None, (path, images)):
            if not given.exists():
                raise InputError(f"{given} does not exist.")
        self.path = Path(os.path.abspath(path))  # noqa: PTH100 (resolve() would follow links)
        self.root = self.path if path.is_dir() else self.path.parent
        self.is_whole_folder = path.is_dir() or path.suffix.lower() in (*YAML, ".data", ".names")
        self.files = list(walk(self.root))
        # A folder of annotations alone has its images beside it, or beside its parent.
        self.image_root = Path(os.path.abspath(images)) if images else self.root  # noqa: PTH100
        self.index = ImageIndex(walk(self.image_root) if images else self.files)
        for parent in () if images else self.root.parents[: 1 + (self.root.name in SPELLINGS)]:
            if not self.index.paths and parent != parent.parent:
                self.image_root, self.index = parent, ImageIndex(walk(parent))
        self._images_given = images is not None

    def find(self, reference: str, source: Path) -> list[Path]:
        """Return the images that `reference`, as written in `source`, may mean."""
        near = [source.parent, self.root]
        folders = [self.image_root, *near] if self._images_given else [*near, self.image_root]
        return self.index.find(reference, source, folders)

    def annotations(self) -> list[Annotations]:
        """Read the annotation file that was named, or every one in the folder."""
        by_suffix = collections.defaultdict(list)
        for file in self.files if self.is_whole_folder else [self.path]:
            by_suffix[file.suffix.lower()].append(file)
        # COCO keeps captions and keypoints for the same images beside its boxes.
        instances = [f for f in by_suffix[".json"] if f.name.startswith("instances")]
        texts = [f for f in by_suffix[".txt"] if not yolo.is_name_list(f) and not self._is_list(f)]
        folders = {f.parent for f in texts if self.index.has_stem(f.stem)} - {self.root}
        labels = [
            f
            for f in texts
            if self.index.has_stem(f.stem)
            or (
                (f.parent in folders or "labels" in f.parts[-3:-1])
                and "readme" not in f.name.lower()
            )
        ]
        labelled = yolo.read(labels, self._name_files() if labels else [])
        if self.path.suffix.lower() in YAML:
            return [labelled]
        found = [voc.read(by_suffix[".xml"]), coco.read(instances or by_suffix[".json"]), labelled]
        alone = not any(annotations.records for annotations in found)
        return [*found, box_list.read(by_suffix[".csv"] + by_suffix[".tsv"], alone)]

    def listed_splits(self, wanted: str | None) -> dict[str, list[tuple[str, Path]]]:
        """Return for each split that a list or a `data.yaml` defines its names, with their source."""
        lists = [(canonical(f.stem), f) for f in self.files if self._is_list(f, wanted)]
        entries: dict[str, list[tuple[str, Path]]] = collections.defaultdict(list)
        for file in self._name_files():
            settings = yolo.read_settings(file) if file.suffix.lower() in YAML else {}
            for key in set(settings) & set(SPELLINGS):
                for place in settings[key] if isinstance(settings[key], list) else [settings[key]]:
                    if not isinstance(place, str):
                        raise InputError(f"{file}: '{key}' must be a path, or a list of paths.")
                    target = Path(os.path.normpath(file.parent / place))
                    if target.suffix == ".txt" and target.is_file():
                        lists.append((canonical(key), target))
                    elif place and target.is_dir() and not splits_named_in(self._parts(target)):
                        entries[canonical(key)] += [
                            (str(f), file) for f in walk(target) if is_image(f)
                        ]
        for split, file in dict.fromkeys(lists):
            entries[split] += [(line.strip(), file) for line in read_lines(file) if line.strip()]
        return entries

    def folder_splits(self, source: Path, image: Path | None, wanted: str | None) -> set[str]:
        """Return the splits that the names of an annotation's and an image's folders state."""
        holds_many = source.suffix.lower() in (".json", ".csv", ".tsv")
        places = [self._parts(source.with_suffix("") if holds_many else source.parent)]
        places += [self._parts(image.parent)] if image else []
        named = next(filter(None, map(splits_named_in, places)), set())
        if wanted and any(
            wanted in (part, part.removeprefix("instances_")) for p in places for part in p
        ):
            named.add(wanted)
        return named

    def _parts(self, path: Path) -> tuple[str, ...]:
        """Return the parts of `path` inside the data set, whose own name counts if it is a split's."""
        base = self.root if path.is_relative_to(self.root) else self.image_root
        if not path.is_relative_to(base):
            return ()
        own = (base.name,) if base.name.lower() in SPELLINGS else ()
        return (*own, *path.relative_to(base).parts)

    def _is_list(self, file: Path, wanted: str | None = None) -> bool:
        if file.suffix.lower() != ".txt" or self.index.has_stem(file.stem):
            return False
        other_task = file.parent.parent.name == "ImageSets" and file.parent.name != "Main"
        return not other_task and (file.stem.lower() in SPELLINGS or file.stem == wanted)

    def _name_files(self) -> list[Path]:
        """Return the files that name YOLO's classes, in the folder or else just above it."""
        if self.path.suffix.lower() in YAML:
            return [self.path, *filter(yolo.is_name_list, self.files)]
        for files in (self.files, *(sorted(p.iterdir()) for p in self.root.parents[:2])):
            own = files is self.files
            found = [
                f
                for f in files
                if yolo.is_name_list(f)
                or (f.suffix.lower() in YAML and (own or f.stem in ("data", "dataset")))
            ]
            if found:
                return found
        return []
