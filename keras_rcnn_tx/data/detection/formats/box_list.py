"""CSV box lists: one row for each box, or one cell for an image's boxes."""

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_rcnn_tx.data.detection.folders import is_image
from keras_rcnn_tx.data.detection.formats import via
from keras_rcnn_tx.data.detection.formats.box_columns import (
    CENTRE,
    CORNERS,
    SIDES,
    Form,
    boxes_in_cell,
    find_columns,
    find_form,
    is_blank,
)
from keras_rcnn_tx.data.detection.formats.record import (
    ONLY_CLASS,
    Annotations,
    Box,
    Record,
    check_size,
    flag,
    is_turned,
    number,
    recorded_size,
    unused_angle,
)
from keras_rcnn_tx.data.detection.formats.shapes import from_centre
from keras_rcnn_tx.data.detection.splits import canonical
from keras_rcnn_tx.data.tables import csv_rows, from_text_cell
from keras_rcnn_tx.runtime.errors import InputError, listing

#: keras-retinanet's list, which Roboflow also writes, has no header.
RETINANET = ["image", "xmin", "ymin", "xmax", "ymax", "class"]
type _Rows = Iterable[tuple[int, list[str]]]


def read(paths: Iterable[Path], are_labels: bool) -> Annotations:
    """Read those of the tables that have columns for an image and a box.

    Beside other labels, a table that cannot be read or has no classes is taken to hold something
    else.
    """
    found, classless = Annotations(), []
    for path in paths:
        try:
            header, _ = _table(path)
        except InputError as error:
            if are_labels:
                raise
            found.problems.append(f"{error} It is left out.")
            continue
        if via.is_table(header):
            via.add_table(path, found)
        elif not _is_header(header):
            found.problems.append(
                f"{path}: left out, as its columns ({listing(header)}) do not name an image and a "
                "box, as filename, class, xmin, ymin, xmax, ymax would."
            )
        elif "class" in find_columns(header):
            found.records += _records(path, found.problems)
        else:
            classless.append(path)
    if are_labels and not found.records:
        found.records += [r for path in classless for r in _records(path, found.problems)]
    elif classless:
        found.problems.append(
            f"Left out beside labels with classes, for lack of a class column: {listing(classless)}."
        )
    return found


def _table(path: Path) -> tuple[list[str], _Rows]:
    rows = csv_rows(check_size(path), lambda cells: _is_header(cells) or via.is_table(cells))
    first = next(rows, (0, []))
    header = first[1]
    if len(header) in (5, 6) and is_image(Path(header[0].strip())):
        return RETINANET[: len(header)], itertools.chain([first], rows)
    return header, rows


def _is_header(cells: Sequence[str]) -> bool:
    columns = find_columns(cells)
    return "image" in columns and find_form(columns) is not None


def _box_columns(path: Path) -> dict[str, int]:
    """Return a table's columns, with the box's sides told from the image's."""
    header, rows = _table(path)
    columns = find_columns(header)
    pairs = [("width", "image width"), ("height", "image height")]
    if find_form(columns) not in (CENTRE, SIDES):
        return columns
    if any(columns.get(image) in (None, columns[box]) for box, image in pairs):
        return {field: at for field, at in columns.items() if not field.startswith("image ")}
    names = {header[columns[field]].strip().lower() for pair in pairs for field in pair}
    if names != {"w", "h", "width", "height"}:
        return columns
    # Either pair may be the image's, and no box is larger than its image.
    for _, cells in rows:
        row = _row(cells, columns)
        box, image = (recorded_size(*map(row.get, sides)) for sides in zip(*pairs, strict=True))
        if box and image and (box[0] < image[0] or box[1] < image[1]):
            return columns
    return columns | {one: columns[other] for pair in pairs for one, other in (pair, pair[::-1])}


def _row(cells: Sequence[str], columns: dict[str, int]) -> dict[str, str]:
    return {field: cells[at].strip() for field, at in columns.items() if at < len(cells)}


def _records(path: Path, problems: list[str]) -> list[Record]:
    (header, rows), columns = _table(path), _box_columns(path)
    layout = find_form(columns) or ()
    records: dict[tuple[str, str | None], Record] = {}
    forms: set[Form | None] = set()
    turned = nameless = False
    for line, cells in rows:
        if cells == header:  # Lists that were joined keep their headers.
            continue
        where, row = f"{path}, line {line}", _row(cells, columns)
        if not (image := from_text_cell(row.get("image", ""))):
            raise InputError(f"{where} names no image. Give its file name, or remove the row.")
        split = canonical(row["split"]) if row.get("split") else None
        size = recorded_size(row.get("image height"), row.get("image width"))
        # Splits may each have an image of this name.
        record = records.setdefault((image, split), Record(path, [image], size=size, split=split))
        for form, own in _boxes_in(row, layout, where):
            fields = row | own
            if "class" not in columns and "class" not in own:
                fields["class"], nameless = ONLY_CLASS, True
            record.boxes.append(_box(fields, form or SIDES, where))
            record.by_sides = form in (SIDES, None)
            forms.add(form)
            turned |= is_turned(fields.get("angle"))
    if turned:
        problems.append(unused_angle(path))
    if nameless:
        others = [name for at, name in enumerate(header) if at not in columns.values() and name]
        advice = f" If one of {listing(others)} holds classes, name it 'class'." if others else ""
        problems.append(f"{path} has no class column, so each box is an '{ONLY_CLASS}'.{advice}")
    _settle_units(list(records.values()), form_is_stated=None not in forms)
    return list(records.values())


def _boxes_in(
    row: dict[str, str], layout: Form, where: str
) -> list[tuple[Form | None, dict[str, str]]]:
    if len(layout) == 1:
        return boxes_in_cell(row.get(layout[0], ""), layout[0], where)
    # An image without objects may still give its own width and height.
    placing = [field for field in layout if field not in ("width", "height")]
    return [] if all(is_blank(row.get(field, "")) for field in placing) else [(layout, {})]


def _box(row: dict[str, str], form: Form, where: str) -> Box:
    if not (name := from_text_cell(row.get("class", ""))):
        raise InputError(f"{where} has a box but no class. Give it one, or remove the row.")
    if re.fullmatch(r"\[(.*,.*|['\"].*['\"])\]", name):
        raise InputError(f"{where} has a list of classes, {name:.40}. Give each box its own row.")
    x, y, a, b = (_coordinate(row.get(field, ""), where) for field in form)
    corners = {CORNERS: (x, y, a, b), CENTRE: from_centre(x, y, a, b), SIDES: (x, y, x + a, y + b)}
    crowd = flag(row.get("crowd"))
    return Box(name, corners[form], crowd or flag(row.get("ignore")), crowd)


def _settle_units(records: list[Record], form_is_stated: bool) -> None:
    """Mark a table's records with what only all of its boxes together can tell."""
    boxes = [box.corners for record in records for box in record.boxes]
    relative = max(itertools.chain(*boxes), default=2) < (1.5 if form_is_stated else 2)
    if relative and not form_is_stated:
        raise InputError(
            f"{records[0].source}: its boxes lie in 0..1, and may begin with a corner or with the "
            "centre. Name their column bbox_xywh, bbox_xyxy or bbox_cxcywh."
        )
    could_be_corners = all(right >= 2 * x and bottom >= 2 * y for x, y, right, bottom in boxes)
    for record in records:
        record.relative = relative
        record.may_be_corners = could_be_corners and not form_is_stated
        # Beside corners, a width and a height may also be the box's own.
        for left, top, right, bottom in (box.corners for box in record.boxes[:1] if record.size):
            height, width = record.size or (0, 0)
            if max(abs(right - left - width), abs(bottom - top - height)) <= 1:
                record.size = None


def _coordinate(cell: str, where: str) -> float:
    if re.fullmatch(r"[1-9]\d?,\d{3}", cell):
        raise InputError(
            f"{where}: the comma in {cell} may part thousands or decimals. Write it without "
            "thousands, and with a decimal point."
        )
    return number(cell.replace(",", "."), where)
