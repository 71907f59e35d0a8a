"""Labelling tools' exports and people's own folders, as they come."""

import json

import numpy as np
import pytest

from keras_rcnn_tx import InputError
from keras_rcnn_tx.data import load_detection
from tests.label_files import BOX, ROW, coco, cvat, voc, write


def label_studio(address, **value):
    value = {"x": 12.5, "y": 10, "width": 25, "height": 40, "rectanglelabels": ["dog"], **value}
    result = {"original_width": 80, "original_height": 50, "value": value}
    tasks = [
        {"id": 1, "data": {"image": address}, "annotations": [{"result": [result]}]},
        {"id": 2, "data": {"image": "skipped.jpg"}, "annotations": [{"was_cancelled": True}]},
    ]
    return json.dumps(tasks)


def table(text):
    return {"photos/a.jpg": None, "boxes.csv": text}


EXPORTS = {
    "Roboflow VOC": {"valid/a_jpg.rf.1f.jpg": None, "valid/a_jpg.rf.1f.xml": voc([("dog", BOX)])},
    "Roboflow COCO": {"valid/a.jpg": None, "valid/_annotations.coco.json": coco("a.jpg", BOX)},
    "Roboflow CSV": {
        "valid/a.jpg": None,
        "valid/_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n\n"
        "a.jpg,80,50,dog,10,5,30,25",
    },
    "Label Studio YOLO": {
        "images/0a1b2c3d-a.jpg": None,
        "labels/0a1b2c3d-a.txt": ROW,
        "classes.txt": "dog\n",
        "notes.json": '{"categories": [{"id": 0, "name": "dog"}], "info": {}}',
    },
    "Label Studio COCO": {"images/a.jpg": None, "result.json": coco("images\\1/a.jpg", BOX)},
    "Label Studio upload": {
        "my a.jpg": None,
        "p.json": label_studio("/data/upload/1/0a1b2c3d-my%20a.jpg"),
    },
    "Label Studio local": {"x/a.jpg": None, "p.json": label_studio("/data/local-files/?d=x/a.jpg")},
    "Label Studio, turned": {"a.jpg": None, "p.json": label_studio("a.jpg", x=37.5, rotation=90)},
    "CVAT": {
        "images/a.jpg": None,
        "annotations.xml": cvat('<box label="dog" xtl="10.0" ytl="5" xbr="30" ybr="25"/>'),
    },
    "CVAT polygon": {
        "a.jpg": None,
        "annotations.xml": cvat('<polygon label="dog" points="10,5;30,9;12,25"/>'),
    },
    "CVAT VOC": {
        "JPEGImages/a.jpg": None,
        "Annotations/a.xml": voc([("dog", BOX)]),
        "ImageSets/Main/default.txt": "a\n",
        "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndog:1,2,3::\n",
    },
    "CVAT YOLO": {
        "obj_train_data/a.jpg": None,
        "obj_train_data/a.txt": ROW,
        "obj.names": "dog",
        "obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names",
        "train.txt": "data/obj_train_data/a.jpg\n",
    },
    "labelImg": {"pics/a.jpg": None, "my marks/a.txt": ROW, "my marks/classes.txt": "dog\n"},
    "Ultralytics": {
        "images/val/a.jpg": None,
        "labels/val/a.txt": ROW,
        "labels/val.cache": "x",
        "set.yaml": "path: C:\\sets\\x\nval: images/val\ntest:\nnames:\n  0: dog\n"
        "download: !!python/name:os.system",
    },
    "CSV from Excel": table(
        "\ufeffMy boxes\r\nImage Name;Label;X Min;Y Min;X Max;Y Max\r\n"
        "A.JPG;dog;10,0;5;30;25\r\n;;;;;\r\n"
    ),
    "CSV by sides": table("image\tx\ty\tw\th\tcategory\nC:\\old\\a.jpg\t10\t5\t20\t20\tdog"),
    "CSV by centres": table("file|class|x_center|y_center|width|height\na|dog|0.25|0.3|0.25|0.4"),
    "CSV from x0": table("path,x0,y0,x1,y1,label\nphotos/a.jpg,10,5,30,25,dog"),
    "CSV with both sizes": table("image,width,height,class,x,y,w,h\na,80,50,dog,10,5,20,20"),
    "CSV, w of the image": table("image,w,h,class,x,y,width,height\na,80,50,dog,10,5,20,20"),
    "CSV, bbox cell": table('image_id,bbox,label\na,"[10.0, 5.0, 20.0, 20.0]",dog'),
    "CSV, corners cell": table("image;bbox_xyxy;label\na;(10 5 30 25);dog"),
    "CSV, named cell": table(
        "id,boxes,label\na,\"[{'x': 10, 'y': 5, 'width': 20, 'height': 20}]\",dog"
    ),
    "CSV beside crops": {**table("a.jpg,10,5,30,25,dog"), "crops.csv": "image,x,y,w,h\na,1,1,9,9"},
    "CSV without a header": table("photos/a.jpg,10,5,30,25,dog"),
    "CSV beside another": {**table("a.jpg,10,5,30,25,dog"), "weather.csv": "day,rain\n1,2"},
}


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_gives_the_same_box(export, tmp_path):
    data = load_detection(write(tmp_path, EXPORTS[export]))
    [sample] = data
    assert [data.class_names[label] for label in sample.labels] == ["dog"]
    np.testing.assert_allclose(sample.boxes, [BOX], atol=1e-4)


def test_a_list_may_state_splits_and_images_without_objects(tmp_path):
    text = "image,class,x1,y1,x2,y2,split\na.jpg,dog,1,1,9,9,Valid\nb.jpg,,,,,,train"
    data = load_detection(write(tmp_path, {"a.jpg": None, "b.jpg": None, "boxes.csv": text}))
    assert [(len(s.labels), *s.splits) for s in data] == [(1, "val"), (0, "train")]


@pytest.mark.parametrize(
    "text",
    [
        'image_id,width,height,bbox,source\na,80,50,"[40, 20, 30, 25]",x\na,80,50,"[1, 1, 8, 8]",x\n'
        "b,80,50,,x",
        'image,bboxes\na,"[[40, 20, 70, 45], [1, 1, 9, 9]]"\nb,[]',
        "image_name,BoxesString,domain\na,40 20 70 45;1 1 9 9,0\nb,no_box,0",
        "image,xmin,ymin,xmax,ymax\na.jpg,40,20,70,45\na.jpg,1,1,9,9\nb.jpg,NaN,NaN,NaN,NaN",
    ],
)
def test_a_list_without_classes_has_one(text, tmp_path):
    data = load_detection(write(tmp_path, {"a.jpg": None, "b.jpg": None, "train.csv": text}))
    assert [sample.boxes.tolist() for sample in data] == [[[40, 20, 70, 45], [1, 1, 9, 9]], []]
    assert data.class_names == ["object"]
    assert "no class column" in data.problems[0]


def test_names_that_look_the_same_are_one_class_and_near_ones_are_reported(tmp_path):
    rows = [
        f"a.jpg,1,1,9,{9 + n},{name}"
        for n, name in enumerate(["b\u00e4r", "ba\u0308r", "B\u00e4r"])
    ]
    data = load_detection(write(tmp_path, {"a.jpg": None, "boxes.csv": "\n".join(rows)}))
    assert data.class_counts() == {"Bär": 1, "bär": 2}
    assert "separate classes" in data.problems[0]


def test_the_yaml_wins_over_classes_txt_and_the_difference_is_reported(tmp_path):
    files = {"a.jpg": None, "a.txt": ROW, "classes.txt": "cat", "data.yaml": "names: [dog]"}
    data = load_detection(write(tmp_path, files))
    assert data.class_names == ["dog"]
    assert "classes.txt lists cat" in data.problems[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"c.json": coco("a.jpg", [40, 20, 110, 65])}, "c.json: 1 of 1 .* width, height"),
        ({"b.csv": "image,class,x,y,w,h\na.jpg,dog,40,20,70,45"}, "b.csv: 1 of 1"),
        ({"b.csv": "image,class,x1,y1,x2,y2\na.jpg,dog,40,20,9,9"}, "b.csv, image a.jpg, box 1"),
        ({"b.csv": "image;class;x1;y1;x2;y2\na.jpg;dog;1;1;1,234;9"}, "line 2.*thousands"),
        ({"b.csv": "image,class,x1,y1,x2,y2\na.jpg,,1,1,9,9"}, "line 2 has a box but no class"),
        ({"b.csv": "image,class,where\na.jpg,dog,here"}, "columns .image, class, where"),
        ({"b.csv": "image,bbox\na.jpg,0.5 0.5 0.2 0.2"}, "bbox_cxcywh"),
        ({"b.csv": "image,bbox\na.jpg,1 2 3 4 5"}, "line 2: expected four"),
        ({"t.xml": "<annotations><track/></annotations>"}, "CVAT for images"),
    ],
)
def test_an_unclear_export_is_refused_with_the_remedy(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_detection(write(tmp_path, {"a.jpg": None, **files}))
