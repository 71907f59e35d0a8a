"""Reading a large data set that has a label file for each image, one portion after another.

Each portion is read as a data set of its own. At any sign that they would not add up to what the whole
gives, and at any error, this gives up, and the whole is read at once.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

from keras_rcnn_tx.console import tracked
from keras_rcnn_tx.data.detection.dataset import DetectionData
from keras_rcnn_tx.data.detection.folders import folders_under
from keras_rcnn_tx.data.detection.formats import data_yaml
from keras_rcnn_tx.data.detection.kept_index import KeptIndex
from keras_rcnn_tx.data.detection.layout import Layout
from keras_rcnn_tx.data.detection.portions import PORTIONS, Portions
from keras_rcnn_tx.runtime.errors import InputError

FILES_A_PORTION = 20_000


def read_in_portions(
    path: Path,
    images: Path | None,
    split: str | None,
    index: KeptIndex,
    read: Callable[[Layout], DetectionData],
) -> DetectionData | None:
    """Return the data set as `index` keeps it, or None if it is small or cannot be read so."""
    if (count := _label_files(path) // FILES_A_PORTION) < 2:
        return None
    portions = Portions(count, split)

    def each() -> Iterator[DetectionData]:
        splits, used, unused = set(), set[Path](), set[Path]()
        for portions.current in tracked(range(count), count, "reading the labels"):
            data = read(layout := Layout(path, images))
            splits.add(frozenset(data.splits))
            used |= {image.parent for image in layout.labelled}
            unused |= {image.parent for image in layout.index.paths if image not in layout.labelled}
            if (
                len(splits) > 1
                or used & unused
                or sorted(map(str, layout.places())) != index.watched["places"]
                or any(portions.number_of(i.name) != portions.current for i in layout.labelled)
            ):
                raise InputError("The portions depend on one another.")
            yield data

    with PORTIONS.set(portions):
        index.watch(Layout(path, images).places())
        return index.kept(each)


def _label_files(path: Path) -> int:
    """Count those of a folder or a YAML, unless it has a large file that may label many images."""
    if path.is_file() and path.suffix.lower() in data_yaml.SUFFIXES:
        path = data_yaml.DataYaml(path.absolute()).base
    count = 0
    for folder, names in folders_under(path):
        count += sum(name.endswith((".txt", ".xml")) for name in names)
        tables = (folder / name for name in names if name.endswith((".json", ".csv", ".tsv")))
        if any(table.is_file() and table.stat().st_size > 1 << 20 for table in tables):
            return 0
    return count
