"""What the columns of a CSV box list mean."""

import ast
import re
from collections.abc import Sequence

from keras_rcnn_tx.data.detection.formats.record import ANGLES
from keras_rcnn_tx.runtime.errors import InputError, listing

#: Each field's headers, the likeliest first, in small letters without spaces or punctuation.
SPELLINGS = {
    "image": "imagepath filepath path filename imagename imagefile image file imgpath imgname img "
    "imageid imgid name patientid id",
    "class": "classname labelname categoryname class label category object name type classid "
    "labelid categoryid classes labels cls species",
    "left": "xmin minx x1 left xtl bboxx x x0",
    "top": "ymin miny y1 top ytl bboxy y y0",
    "right": "xmax maxx x2 right xbr",
    "bottom": "ymax maxy y2 bottom ybr",
    "across": "xcenter xcentre centerx centrex cx xc",
    "down": "ycenter ycentre centery centrey cy yc",
    "width": "bboxwidth boxwidth bboxw boxw w width",
    "height": "bboxheight boxheight bboxh boxh h height",
    "image width": "imagewidth imgwidth imagew imgw width w",
    "image height": "imageheight imgheight imageh imgh height h",
    "ignore": "difficult ignore",
    "crowd": "iscrowd crowd isgroupof",
    "split": "split subset set",
    "angle": " ".join(ANGLES),
    "score": "score confidence",
    # Whole boxes in one cell, by what the header says of their four numbers.
    "corners cell": "bboxxyxy xyxy boxesstring",
    "centre cell": "bboxcxcywh cxcywh",
    "sides cell": "bboxxywh xywh",
    "cell": "bbox bboxes box boxes boundingbox boundingboxes annotations",
}
type Form = tuple[str, ...]
CORNERS: Form = ("left", "top", "right", "bottom")
CENTRE: Form = ("across", "down", "width", "height")
SIDES: Form = ("left", "top", "width", "height")
CELLS = {"corners cell": CORNERS, "centre cell": CENTRE, "sides cell": SIDES, "cell": SIDES}
_NOTHING = ("", "nan", "na", "n/a", "none", "null", "no_box")


def find_columns(header: Sequence[str]) -> dict[str, int]:
    """Return the place of each field that `header` has."""
    names = [re.sub(r"\(.*\)|[^a-z0-9]", "", name.lower()) for name in header]
    if "x0" in names:  # Then x1 is the far corner.
        names = [{"x1": "x2", "y1": "y2"}.get(name, name) for name in names]
    firsts = {f: [n for n in known.split() if n in names] for f, known in SPELLINGS.items()}
    columns = {field: names.index(found[0]) for field, found in firsts.items() if found}
    if "class" in columns and columns["class"] == columns.get("image"):
        del columns["class"]
    return columns


def find_form(columns: dict[str, int]) -> Form | None:
    """Return the four fields that hold a box, or else the one."""
    forms = (CORNERS, CENTRE, SIDES, *((cell,) for cell in CELLS))
    return next((form for form in forms if set(form) <= columns.keys()), None)


def is_blank(cell: str) -> bool:
    return cell.lower() in _NOTHING


def boxes_in_cell(cell: str, field: str, where: str) -> list[tuple[Form | None, dict[str, str]]]:
    """Return each box of a cell as a row, with its form where the file states that.

    >>> boxes_in_cell("[[1, 2, 3, 4]]", "corners cell", "")[0][1]
    {'left': '1', 'top': '2', 'right': '3', 'bottom': '4'}
    """
    if "{" in cell:
        return _named_boxes(cell, where)
    groups = [re.findall(r"[^\s,;|]+", part) for part in re.split(r"[][()]", cell)]
    if len(groups) == 1 and len(groups[0]) > 4:
        groups = [re.findall(r"[^\s,]+", part) for part in re.split("[;|]", cell)]
    groups = [group for group in groups if not all(map(is_blank, group))]
    if any(len(group) != 4 for group in groups):
        raise InputError(f"{where}: expected four numbers for each box, but found {cell!r:.60}.")
    form = None if field == "cell" else CELLS[field]
    return [(form, dict(zip(CELLS[field], group, strict=True))) for group in groups]


def _named_boxes(cell: str, where: str) -> list[tuple[Form | None, dict[str, str]]]:
    """Read boxes such as [{'x': 1, 'y': 2, 'width': 3, 'height': 4}]."""
    try:
        value = ast.literal_eval(cell)
        entries = [dict(entry) for entry in ([value] if isinstance(value, dict) else value)]
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError) as error:
        raise InputError(f"{where}: expected a list of boxes, but found {cell!r:.60}.") from error
    boxes: list[tuple[Form | None, dict[str, str]]] = []
    for entry in filter(None, entries):
        keys, values = list(map(str, entry)), list(map(str, entry.values()))
        columns = find_columns(keys)
        form = find_form(columns)
        if form not in (CORNERS, CENTRE, SIDES) or len(set(columns.values())) < len(keys):
            raise InputError(
                f"{where}: a box has the keys {listing(keys)}, and not all of them are known. "
                "Give it x, y, width, height and perhaps a class."
            )
        if "name" in entry:
            columns.setdefault("class", keys.index("name"))
        boxes.append((form, {field: values[at] for field, at in columns.items()}))
    return boxes
