"""CSV box lists: one row for each box."""

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_rcnn_tx.data.formats.record import (
    Annotations,
    Box,
    Record,
    check_size,
    flag,
    number,
    recorded_size,
)
from keras_rcnn_tx.data.images import SUFFIXES
from keras_rcnn_tx.data.splits import canonical
from keras_rcnn_tx.data.tables import csv_rows, from_text_cell
from keras_rcnn_tx.errors import InputError, listing

#: Each field's headers, the likeliest first, in small letters without spaces or punctuation.
SPELLINGS = {
    "image": "imagepath filepath path filename imagename imagefile image file imgpath imgname img "
    "imageid name",
    "class": "classname labelname categoryname class label category object name type classid "
    "labelid categoryid",
    "left": "xmin minx x1 left xtl bboxx x x0",
    "top": "ymin miny y1 top ytl bboxy y y0",
    "right": "xmax maxx x2 right xbr",
    "bottom": "ymax maxy y2 bottom ybr",
    "across": "xcenter xcentre centerx centrex cx xc",
    "down": "ycenter ycentre centery centrey cy yc",
    "width": "bboxwidth boxwidth bboxw width w",
    "height": "bboxheight boxheight bboxh height h",
    "image width": "imagewidth imgwidth",
    "image height": "imageheight imgheight",
    "ignore": "difficult ignore",
    "crowd": "iscrowd crowd isgroupof",
    "split": "split subset set",
}
FORMS = (
    ("left", "top", "right", "bottom"),
    ("across", "down", "width", "height"),
    ("left", "top", "width", "height"),
)
#: keras-retinanet's list, which Roboflow also writes, has no header.
RETINANET = ["image", "xmin", "ymin", "xmax", "ymax", "class"]


def read(paths: Iterable[Path], are_labels: bool) -> Annotations:
    """Read those of the tables that have columns for an image, a class and a box.

    Beside labels of another format, a table that cannot be read is taken to hold something else.
    """
    found = Annotations()
    for path in paths:
        rows = csv_rows(check_size(path), _form)
        try:
            first = next(rows, (0, []))
        except InputError as error:
            if are_labels:
                raise
            found.problems.append(f"{error} It is left out.")
            continue
        header = first[1]
        if len(header) == len(RETINANET) and Path(header[0].strip()).suffix.lower() in SUFFIXES:
            header, rows = RETINANET, itertools.chain([first], rows)
        if _form(header):
            found.records += _records(path, header, rows)
        else:
            found.problems.append(
                f"{path}: left out, as its columns ({listing(header)}) do not name an image, a "
                "class and a box, as filename, class, xmin, ymin, xmax, ymax would."
            )
    return found


def _columns(header: Sequence[str]) -> dict[str, int]:
    names = [re.sub(r"\(.*\)|[^a-z0-9]", "", name.lower()) for name in header]
    if "x0" in names:  # Then x1 is the far corner.
        names = [{"x1": "x2", "y1": "y2"}.get(name, name) for name in names]
    firsts = {f: [n for n in known.split() if n in names] for f, known in SPELLINGS.items()}
    return {field: names.index(found[0]) for field, found in firsts.items() if found}


def _form(header: Sequence[str]) -> tuple[str, ...] | None:
    columns = _columns(header)
    forms = (form for form in FORMS if {"image", "class", *form} <= columns.keys())
    return next(forms, None) if columns.get("image") != columns.get("class") else None


def _records(
    path: Path, header: Sequence[str], rows: Iterable[tuple[int, list[str]]]
) -> list[Record]:
    columns, form, records = _columns(header), _form(header) or (), {}
    # Beside corners, a width and a height are the image's.
    sides = ("height", "width") if form == FORMS[0] else ()
    sides = ("image height", "image width") if "image width" in columns or not sides else sides
    for line, cells in rows:
        if cells == header:  # Lists that were joined keep their headers.
            continue
        where = f"{path}, line {line}"
        row = {field: cells[at].strip() for field, at in columns.items() if at < len(cells)}
        image, name = (from_text_cell(row.get(field, "")) for field in ("image", "class"))
        if not image:
            raise InputError(f"{where} names no image. Give its file name, or remove the row.")
        if image not in records:
            size = recorded_size(*(row.get(side) for side in sides))
            split = canonical(row["split"]) if row.get("split") else None
            records[image] = Record(
                path, [image], size=size, split=split, by_sides=form == FORMS[2]
            )
        if not any(row.get(field) for field in form[:2]):  # an image without objects
            continue
        if not name:
            raise InputError(f"{where} has a box but no class. Give it one, or remove the row.")
        x, y, a, b = (_coordinate(row.get(field, ""), where) for field in form)
        corners = ((x, y, a, b), (x - a / 2, y - b / 2, x + a / 2, y + b / 2), (x, y, x + a, y + b))
        crowd = flag(row.get("crowd"))
        box = Box(name, corners[FORMS.index(form)], crowd or flag(row.get("ignore")), crowd)
        records[image].boxes.append(box)
    edges = (edge for record in records.values() for box in record.boxes for edge in box.corners)
    relative = max(edges, default=2) < 1.5
    for record in records.values():
        record.relative = relative
    return list(records.values())


def _coordinate(cell: str, where: str) -> float:
    if re.fullmatch(r"[1-9]\d?,\d{3}", cell):
        raise InputError(
            f"{where}: the comma in {cell} may part thousands or decimals. Write it without "
            "thousands, and with a decimal point."
        )
    return number(cell.replace(",", "."), where)
