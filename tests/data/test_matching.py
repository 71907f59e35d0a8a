"""Images that share a name, and images that are labelled twice."""

from pathlib import Path

import pytest

from keras_rcnn_tx import InputError
from keras_rcnn_tx.data import load_detection
from keras_rcnn_tx.data.detection.image_index import ImageIndex
from tests.label_files import BOX, ROW, coco, labelled, voc, write

DOG = voc([("dog", BOX)])
TABLE = "image,class,x1,y1,x2,y2\na.jpg,dog,10,5,30,25\n"
#: In each, a label's own a.jpg is gone, and another is left.
ORPHANS = {
    "YOLO": labelled("images/train/a", "images/val/b") | {"labels/val/a.txt": ROW},
    "YOLO, onto background": {"train/images/a.jpg": None, "valid/labels/a.txt": ROW},
    "YOLO, by site": labelled("images/east/a", "images/west/b") | {"labels/west/a.txt": ROW},
    "VOC": {"train/a.jpg": None, "train/a.xml": DOG, "test/a.xml": DOG},
    "COCO": {
        "train2017/a.jpg": None,
        "val2017/b.jpg": None,
        "annotations/instances_val2017.json": coco("a.jpg", BOX),
    },
    "COCO, by path": {"east/a.jpg": None, "west/b.jpg": None, "c.json": coco("west/a.jpg", BOX)},
    "CSV": {"train/a.jpg": None, "train.csv": TABLE, "test.csv": TABLE},
}


@pytest.mark.parametrize("layout", ORPHANS)
def test_a_label_whose_image_is_gone_takes_no_namesake(layout, tmp_path):
    with pytest.raises(
        InputError, match=r"(?s)^1 labelled.*is missing; .*a.jpg belongs to another"
    ):
        load_detection(write(tmp_path, ORPHANS[layout]))


def test_an_orphan_in_another_split_does_not_stop_this_one(tmp_path):
    [sample] = load_detection(write(tmp_path, ORPHANS["YOLO"]), "train")
    assert sample.splits == {"train"}


@pytest.mark.parametrize(
    "files",
    [
        {"val.csv": TABLE, "test/b.jpg": None},
        {"train/a.xml": DOG, "val.txt": "a", "val/b.jpg": None},
    ],
)
def test_a_list_may_take_an_image_of_the_train_folder_for_validation(files, tmp_path):
    [sample] = load_detection(write(tmp_path, {"train/a.jpg": None, **files}))
    assert sample.splits == {"val"}


def test_namesakes_take_linear_work(monkeypatch):
    looked_at, traits = [], ImageIndex._traits
    monkeypatch.setattr(ImageIndex, "_traits", lambda *a: looked_at.append(1) or traits(*a))
    images = [Path(f"/set/images/{n % 2}/clip{n}/0001.jpg") for n in range(500)]
    index = ImageIndex(images, [], [], lambda folder: set())
    for image in images:
        label = Path(str(image).replace("images", "labels")).with_suffix(".txt")
        assert index.by_name("0001", label, set()) == [image]
    assert len(looked_at) <= 3 * len(images)


def test_two_formats_must_agree_on_the_boxes_but_for_rounding(tmp_path):
    files = {**labelled("a"), "classes.txt": "dog", "a.xml": voc([("dog", [11, 6, 30, 25])])}
    assert len(load_detection(write(tmp_path, files))[0].boxes) == 1
    write(tmp_path, {"a.xml": voc([("dog", [10, 5, 34, 25])])})
    with pytest.raises(InputError, match=r"a.xml and .*a.txt .* dog at \[10, 5, 34, 25\]"):
        load_detection(tmp_path)


def test_boxes_that_swapped_their_classes_disagree(tmp_path):
    other = [40, 5, 60, 25]
    files = {"a.jpg": None, "boxes.csv": TABLE + "a.jpg,cat,40,5,60,25"}
    with pytest.raises(InputError, match="differently"):
        load_detection(write(tmp_path, files | {"a.xml": voc([("cat", BOX), ("dog", other)])}))


def test_odd_spaces_make_no_new_class(tmp_path):
    names = ["stop sign", "stop\u00a0sign", "stop\u202fsign\u200b", "\ufeffstop\u3000sign"]
    objects = [(name, [1, 1, 9, 9 + n]) for n, name in enumerate(names)]
    data = load_detection(write(tmp_path, {"a.jpg": None, "a.xml": voc(objects)}))
    assert data.class_counts() == {"stop sign": 4}
