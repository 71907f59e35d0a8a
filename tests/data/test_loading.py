import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from keras_rcnn_tx import InputError
from keras_rcnn_tx.data import load_detection, read_image
from keras_rcnn_tx.training import load_training_splits
from tests.label_files import BOX, coco, photo, voc, write

YOLO_ROW = "1 0.25 0.3 0.25 0.4\n"
LAYOUTS = {
    "VOC": {"JPEGImages/a.jpg": None, "Annotations/a.xml": voc([("dog", BOX)])},
    "VOC, renamed": {"a.JPG": None, "other.jpg": None, "a.xml": voc([("dog", BOX)], "other.jpg")},
    "VOC, by <filename>": {
        "x/b.jpg": None,
        "y/1.xml": voc([(" dog ", BOX)], "C:\\old\\B.JPG", (0, 0)),
    },
    "COCO": {"val2017/a.jpg": None, "annotations/instances_val2017.json": coco("a.jpg", BOX)},
    "COCO, moved": {"img/a.jpg": None, "c.json": "\ufeff" + coco("/home/x/A.jpg", BOX)},
    "YOLO": {
        "images/a.jpg": None,
        "labels/a.txt": YOLO_ROW,
        "data.yaml": "names: [no, dog]\ntrain: ../x",
    },
    "Darknet": {
        "a.jpg": None,
        "a.txt": "\ufeff" + YOLO_ROW + "\r\n",
        "classes.txt": "cat\r\ndog\r\n",
    },
    "YOLO polygon": {
        "a.jpg": None,
        "a.txt": "1 0.125 0.1 0.375 0.1 0.2 0.5",
        "obj.names": "cat\ndog",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_box(layout, tmp_path):
    data = load_detection(write(tmp_path, LAYOUTS[layout]))
    [sample] = data
    assert sample.size == (50, 80)
    assert [data.class_names[label] for label in sample.labels] == ["dog"]
    np.testing.assert_allclose(sample.boxes, [BOX], atol=1e-4)


def test_a_path_that_exists_is_used_as_written(tmp_path):
    files = {"one/a.jpg": None, "two/a.jpg": None, "c.json": coco("two/a.jpg", BOX)}
    assert load_detection(write(tmp_path, files))[0].image == tmp_path / "two/a.jpg"
    with pytest.raises(InputError, match=r"could be .*one.*two"):
        load_detection(write(tmp_path, {"c.json": coco("a.jpg", BOX)}))


def test_category_ids_are_kept_and_an_unused_parent_takes_no_class(tmp_path):
    document = json.loads(coco("a.jpg", BOX))
    document["categories"] = [
        {"id": 7, "name": "dog", "supercategory": "pets"},
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 3, "name": "cat", "supercategory": "pets"},
    ]
    data = load_detection(write(tmp_path, {"a.jpg": None, "c.json": json.dumps(document)}))
    assert (data.class_names, data.category_ids) == (["cat", "dog"], [3, 7])


def test_boxes_without_area_and_repeats_are_reported_and_left_out(tmp_path):
    boxes = [("dog", BOX), ("dog", [5, 5, 5, 9]), ("dog", BOX), ("cat", [-1, 0, 81, 50], 1)]
    data = load_detection(write(tmp_path, {"a.jpg": None, "a.xml": voc(boxes)}))
    assert data[0].boxes.tolist() == [BOX, [0, 0, 80, 50]]
    assert data[0].ignore.tolist() == [False, True]
    assert ["a.xml: box 2" in data.problems[0], "repeats" in data.problems[1]] == [True, True]


@pytest.fixture
def split_folders(tmp_path):
    files = {"data.yaml": "names: {0: cat, 1: dog}\ntrain: ../train/images", "extra/z.jpg": None}
    for split in ("train", "valid", "test"):
        files |= {f"{split}/images/a.jpg": None, f"{split}/labels/a.txt": YOLO_ROW}
    return write(tmp_path, {**files, "train/images/empty.jpg": None})


def test_split_folders_background_and_unlabelled_folders(split_folders):
    data = load_detection(split_folders)
    assert data.splits == {"test": 1, "train": 2, "val": 1}
    assert any("extra: no labels" in problem for problem in data.problems)
    assert (
        load_detection(split_folders, "validation")[0].image == split_folders / "valid/images/a.jpg"
    )
    with pytest.raises(InputError, match="It has test, train, val"):
        load_detection(split_folders, "dev")


def test_training_never_touches_the_test_split(split_folders):
    for split in (None, "train"):
        parts = load_training_splits(split_folders, split)
        assert [part.splits for part in parts] == [{"train": 2}, {"val": 1}]
    assert load_training_splits(split_folders, "trainval")[1] is None


def test_split_lists_choose_the_images(tmp_path):
    files = {f"JPEGImages/{n}.jpg": None for n in "abc"} | {
        f"Annotations/{n}.xml": voc([]) for n in "abc"
    }
    write(
        tmp_path,
        {**files, "ImageSets/Main/train.txt": "a\r\nc\r\n\r\n", "ImageSets/Main/mine.txt": "b"},
    )
    assert [[s.image.stem for s in load_detection(tmp_path, x)] for x in ("train", "mine")] == [
        ["a", "c"],
        ["b"],
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "0 20 15 20 20", "classes.txt": "dog"}, "a.txt, line 1.*pixels"),
        ({"a.txt": YOLO_ROW, "classes.txt": "dog"}, "no class 1"),
        ({"a.xml": voc([("dog", [30, 20, 10, 10])])}, "a.xml, box 1.*width"),
        ({"a.xml": voc([("dog", ["nan", 1, 2, 3])])}, "object 1, <xmin>"),
        (
            {"a.xml": '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>'},
            "a.xml is not plain",
        ),
        ({"c.json": "[" * 100_000}, "c.json is nested"),
        ({"b.xml": voc([], "b.jpg"), "c.xml": voc([], "c.jpg")}, "(?s)b.jpg.*c.jpg"),
        ({"a.xml": voc([("cat", BOX)]), "c.json": coco("a.jpg", BOX)}, "differently"),
        ({}, "holds no"),
    ],
)
def test_a_faulty_file_is_named_with_its_record(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_detection(write(tmp_path, {"a.jpg": None, **files}))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_on_stored_pixels_turn_with_the_photo(orientation, tmp_path):
    image, exif = Image.new("RGB", (80, 50)), Image.Exif()
    image.paste("white", BOX)
    exif[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / "a.png", exif=exif)
    write(tmp_path, {"a.xml": voc([("dog", BOX)])})
    [sample] = load_detection(tmp_path, exif="stored" if orientation < 5 else "upright")
    upright = read_image(sample.image)
    assert (sample.size, sample.boxes.tolist()) == (upright.size[::-1], [list(upright.getbbox())])


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "LA", "CMYK", "I;16"])
def test_every_pixel_format_gives_the_plain_image(mode, tmp_path):
    grey = photo().convert("L")
    image = (
        Image.fromarray(np.asarray(grey).astype("uint16") * 257)
        if mode == "I;16"
        else grey.convert(mode)
    )
    image.save(tmp_path / "a.tif")
    assert (np.asarray(read_image(tmp_path / "a.tif")) == np.asarray(grey)[..., None]).all()


@pytest.mark.parametrize(
    ("name", "images", "boxes"),
    [("bccd", 364, 4886), ("road_signs", 500, 522), ("coco", 74, 629), ("voc100", 100, 273)],
)
def test_the_real_data_sets_open_as_they_are(real_data, name, images, boxes):
    data = load_detection(real_data / name)
    assert (len(data), sum(data.class_counts().values())) == (images, boxes)


@pytest.mark.parametrize(
    "form", ["coco_format_v1", "coco_format_v2", "imagenet_format", "yolo_format"]
)
def test_the_forms_of_voc100_give_the_same_boxes(real_data, form):
    def boxes(name):
        data = load_detection(real_data / "voc100" / name)
        return [
            sorted(
                (data.class_names[k], *b.round()) for k, b in zip(s.labels, s.boxes, strict=True)
            )
            for s in data
        ]

    assert boxes(form) == boxes("pascalvoc_format")
