"""Turned boxes, ellipses and masks from CVAT and Label Studio, on a photo 80 wide and 50 high."""

import json

import numpy as np
import pytest

from keras_rcnn_tx import InputError
from keras_rcnn_tx.data import load_detection
from tests.label_files import coco, cvat, voc, write

LYING, STANDING = [20, 20, 60, 30], [35, 5, 45, 45]  # one box, before and after a quarter turn
RECTANGLE = {"x": 25, "y": 40, "width": 50, "height": 20}  # LYING, in per cent
DOG = {**RECTANGLE, "rectanglelabels": ["dog"]}


def boxes(tmp_path, files, photos="a"):
    data = load_detection(write(tmp_path, {f"{name}.jpg": None for name in photos} | files))
    return {s.image.stem: np.round(s.boxes, 3).tolist() for s in data}, "\n".join(data.problems)


def coco_with(**fields):
    document = json.loads(coco("a.jpg", LYING))
    document["annotations"][0] |= fields
    return json.dumps(document)


def result(value, **fields):
    return {"original_width": 80, "original_height": 50, "value": value, **fields}


def tasks(*pairs):
    listed = [{"data": data, "annotations": [{"result": results}]} for data, results in pairs]
    return {"p.json": json.dumps(listed)}


def one_task(*results):
    return tasks(({"image": "a.jpg"}, list(results)))


def brush(left, top, right, bottom):
    """Label Studio's code for a filled box, with each run of equal RGBA values in one block."""
    runs = [top * 80 + left, *[right - left, 80 - right + left] * (bottom - top)]
    runs[-1] += 80 * 50 - sum(runs)
    bits = f"{80 * 50 * 4:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    bits += "".join(f"111{4 * run - 1:016b}{255 * (n % 2):08b}" for n, run in enumerate(runs))
    return [int(bits[at : at + 8].ljust(8, "0"), 2) for at in range(0, len(bits), 8)]


TURN = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
ELLIPSE = {"x": 50, "y": 50, "radiusX": 25, "radiusY": 10, "rotation": 90}
SHAPES = {
    "COCO": {"c.json": coco_with(segmentation=[], attributes={"rotation": 90.0})},
    "COCO outline": {
        "c.json": coco_with(
            bbox=[35, 5, 10, 40], segmentation=[[35, 5, 45, 5, 45, 45]], attributes={"rotation": 90}
        )
    },
    "VOC": {"a.xml": voc([("dog", LYING)]).replace("</object>", f"{TURN}</object>")},
    "roLabelImg": {
        "a.xml": "<annotation><object><name>dog</name><robndbox><cx>40</cx><cy>25</cy><w>40</w>"
        "<h>10</h><angle>1.5707963</angle></robndbox></object></annotation>"
    },
    "CVAT ellipse": {
        "t.xml": cvat('<ellipse label="dog" cx="40" cy="25" rx="20" ry="5" rotation="90"/>')
    },
    "CVAT mask": {
        "t.xml": cvat('<mask label="dog" rle="10, 400" left="35" top="4" width="10" height="41"/>')
    },
    "ellipse": one_task(result({**ELLIPSE, "ellipselabels": ["dog"]})),
    "brush": one_task(result({"rle": brush(*STANDING), "brushlabels": ["dog"]})),
    "shape and label apart": one_task(
        result(ELLIPSE, id="r"),
        result({**ELLIPSE, "labels": ["dog"]}, id="r"),
        result({**ELLIPSE, "choices": ["blurred"]}, id="r"),
        {"id": "s", "value": {"choices": ["night"]}},
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_box_around_it(shape, tmp_path):
    assert boxes(tmp_path, SHAPES[shape]) == ({"a": [STANDING]}, "")


def test_a_turned_circle_keeps_its_box(tmp_path):
    circle = '<ellipse label="dog" cx="40" cy="25" rx="10" ry="10" rotation="45"/>'
    assert boxes(tmp_path, {"t.xml": cvat(circle)})[0] == {"a": [[30, 15, 50, 35]]}


def test_an_angle_of_unknown_meaning_is_named(tmp_path):
    assert "have an angle" in boxes(tmp_path, {"c.json": coco_with(angle=0.5)})[1]


@pytest.mark.parametrize(
    "value",
    [
        {"rle": brush(*LYING)[:-9], "brushlabels": ["dog"]},
        {"imageDataURL": "data:", "bitmasklabels": ["dog"]},
        {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["dog"]},
    ],
)
def test_a_shape_that_gives_no_box_never_makes_a_negative(value, tmp_path):
    files = tasks(({"image": "a.jpg"}, [result(DOG)]), ({"image": "b.jpg"}, [result(value)]))
    found, said = boxes(tmp_path, files, "ab")
    assert found == {"a": [LYING]}
    assert "task 2, b.jpg" in said


@pytest.mark.parametrize(
    ("data", "fields"),
    [
        ({"pages": ["a.jpg", "b.jpg"]}, {"item_index": 1}),
        ({"before": "a.jpg", "after": "b.jpg"}, {"to_name": "after"}),
        ({"image1": "a.jpg", "image2": "b.jpg"}, {"to_name": "img-2"}),
    ],
)
def test_a_tasks_second_image_gets_its_own_boxes(data, fields, tmp_path):
    first = {"item_index": 0, "to_name": next(iter(data))}
    ellipse = result({**ELLIPSE, "ellipselabels": ["dog"]}, **fields)
    found = boxes(tmp_path, tasks((data, [ellipse, result(DOG, **first)])), "ab")
    assert found == ({"a": [LYING], "b": [STANDING]}, "")


def test_an_image_that_is_only_shown_is_left_out_and_an_unclear_one_refused(tmp_path):
    data = {"sample": "b.jpg", "image": "a.jpg"}
    found, said = boxes(tmp_path, tasks((data, [result(DOG, to_name="img")])), "ab")
    assert (found, "on its sample" in said) == ({"a": [LYING]}, True)
    with pytest.raises(InputError, match="which of them 'view'"):
        boxes(tmp_path, tasks((data, [result(DOG, to_name="view")])))


def test_json_min_gives_each_task_its_latest_annotation(tmp_path):
    shape = {**DOG, "original_width": 80, "original_height": 50}
    rows = [
        {"image": "c.jpg", "id": 3, "annotation_id": None},
        {"image": "a.jpg", "id": 1, "annotation_id": 9, "label": [shape]},
        {"image": "a.jpg", "id": 1, "annotation_id": 4, "label": [shape | {"x": 0}]},
        {"image": "b.jpg", "id": 2, "annotation_id": 5},
    ]
    assert boxes(tmp_path, {"p.json": json.dumps(rows)}, "abc")[0] == {"a": [LYING], "b": []}
    rows[1]["image"] = ["a.jpg", "b.jpg"]
    with pytest.raises(InputError, match="Export as JSON"):
        boxes(tmp_path, {"p.json": json.dumps(rows)})
