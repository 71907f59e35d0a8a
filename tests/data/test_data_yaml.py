"""Ultralytics' data.yaml: which images it means, in which splits, and what their rows hold."""

import numpy as np
import pytest

from keras_rcnn_tx import InputError
from keras_rcnn_tx.data import load_detection
from tests.label_files import BOX, ROW, coco, labelled, voc, write


def splits(data):
    return {sample.image.stem: "+".join(sorted(sample.splits)) for sample in data}


def settings(text):
    return f"{text}\nnames: [dog]\n"


SITES = labelled("farm/images/east/a", "farm/images/west/b")
FOLDERS = "train: images/east\nval: images/west"
ROBOFLOW = labelled("farm/train/images/a", "farm/valid/images/b")
#: The YAML's place, its text and the other files. Each trains on a and validates on b.
LAYOUTS = {
    "path": ("data.yaml", f"path: farm\n{FOLDERS}", SITES),
    "absolute path": ("cfg/farm.yaml", f"path: ROOT/farm\n{FOLDERS}", SITES),
    "path from above": ("cfg/farm.yaml", f"path: farm\n{FOLDERS}", SITES),
    "its own folder": ("farm/data.yaml", f"path: ../datasets/farm\n{FOLDERS}", SITES),
    "another computer": ("data.yaml", f"path: D:\\sets\\farm\n{FOLDERS}", SITES),
    "datasets folder": (
        "data.yaml",
        f"path: farm\n{FOLDERS}",
        labelled("datasets/farm/images/east/a", "datasets/farm/images/west/b"),
    ),
    "moved places": ("farm/data.yaml", "train: /old/images/east\nval: /old/images/west", SITES),
    "Roboflow": (
        "farm/data.yaml",
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images",
        ROBOFLOW,
    ),
    "a misspelt folder": ("farm/data.yaml", "train: train/images\nval: val/images", ROBOFLOW),
    "contrary names": (
        "farm/data.yaml",
        "train: [images/val]\nvalidation:\n  - images/test\ntest: null",
        labelled("farm/images/val/a", "farm/images/test/b"),
    ),
    "lists": (
        "data.yaml",
        "path: farm\ntrain: one.txt\nval: train.txt",
        SITES | {"farm/one.txt": "./images/east/a.jpg", "farm/train.txt": "/old/west/b.jpg\r\n"},
    ),
    "CVAT": (
        "farm/data.yaml",
        "path: .\nTrain: Train.txt\nValidation: Validation.txt",
        SITES
        | {"farm/Train.txt": "data/images/east/a.jpg", "farm/Validation.txt": "images/west/b.jpg"},
    ),
    "labels beside images": (
        "farm/data.yaml",
        "train: east\nval: west",
        labelled("farm/east/a", "farm/west/b"),
    ),
    "labels elsewhere": (
        "farm/data.yaml",
        "train: east\nval: west",
        {
            "farm/east/a.jpg": None,
            "farm/west/b.jpg": None,
            "farm/m/a.txt": ROW,
            "farm/m/b.txt": ROW,
        },
    ),
}
STRANGERS = {
    **labelled("other/images/train/a", "other/images/val/c", row="7 0.5 0.5 0.1 0.1"),
    **labelled("third/train/images/d"),
    "third/data.yaml": "train: train/images\nnames: [cat]",
    "other/classes.txt": "x\ny",
    "voc/train/e.jpg": None,
    "voc/train/e.xml": voc([("cat", BOX)]),
    "voc/c.json": coco("train/e.jpg", BOX).replace("dog", "eel"),
    "runs/detect/predict/b.jpg": None,
    "runs/detect/predict/labels/b.txt": "0 0.5 0.5 0.1 0.1 0.9",
    "runs/detect/train/args.yaml": "val: true",
}


@pytest.mark.parametrize("by_folder", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_yaml_alone_says_what_the_data_set_is(layout, by_folder, tmp_path):
    name, text, files = LAYOUTS[layout]
    write(tmp_path, {**files, name: settings(text.replace("ROOT", str(tmp_path)))})
    home = write((tmp_path / name).parent, STRANGERS)
    data = load_detection(home if by_folder else tmp_path / name)
    assert (splits(data), data.class_counts()) == ({"a": "train", "b": "val"}, {"dog": 2})
    np.testing.assert_allclose([sample.boxes[0] for sample in data], [BOX, BOX], atol=1e-4)


def test_what_the_yaml_leaves_out_is_named(tmp_path):
    files = labelled("images/east/a", "images/west/b", "images/train/old") | STRANGERS
    files |= {"labels/west/a.txt": ROW, "images/west/bare.jpg": None, "images/new/c.jpg": None}
    text = settings(f"{FOLDERS}\ntest: images/new\nlabel_mapping: {{0: 1}}")
    data = load_detection(write(tmp_path, {**files, "data.yaml": text}))
    assert splits(data) == {"a": "train", "b": "val", "bare": "val"}
    said = "\n".join(data.problems)
    for name in ("runs", "third", "old.txt", "e.xml", "labels/west", "new: no", "label_mapping"):
        assert name in said


def test_where_paths_lead_nowhere_lists_stand_in_and_runs_stay_out(tmp_path):
    files = labelled("images/a", "images/b", "runs/detect/predict/c")
    files |= {"train.txt": "./images/a.jpg", "val.txt": "./images/b.jpg"}
    text = settings("train: ../train/images\nval: ../valid/images")
    data = load_detection(write(tmp_path, {**files, "data.yaml": text}))
    assert splits(data) == {"a": "train", "b": "val"}
    assert any("lead nowhere" in problem for problem in data.problems)


def test_a_listed_image_that_is_gone_takes_no_namesake(tmp_path):
    files = labelled("images/east/a", "images/west/b")
    files |= {"t.txt": "./images/east/a.jpg", "v.txt": "./images/west/a.jpg\n./images/west/b.jpg"}
    data = load_detection(
        write(tmp_path, {**files, "data.yaml": settings("train: t.txt\nval: v.txt")})
    )
    assert splits(data) == {"a": "train", "b": "val"}
    assert "lists ./images/west/a.jpg, which is missing" in data.problems[0]


def test_two_yamls_with_other_splits_are_not_merged(tmp_path):
    folds = {"1.yaml": FOLDERS, "2.yaml": "train: images/west\nval: images/east"}
    farm = write(write(tmp_path, SITES) / "farm", {k: settings(v) for k, v in folds.items()})
    assert splits(load_detection(farm / "2.yaml")) == {"a": "val", "b": "train"}
    with pytest.raises(InputError, match=r"1.yaml and .*2.yaml"):
        load_detection(farm)


def rows(tmp_path, text, keys=""):
    return load_detection(write(tmp_path, labelled("a", row=text) | {"data.yaml": settings(keys)}))


@pytest.mark.parametrize(
    ("keys", "points"),
    [
        ("kpt_shape: [2, 2]", "0.9 0.9 0 0"),
        ("kpt_shape: [1, 3]", "0.2 0.2 1"),
        ("kpt_shape: [2, 3]", "0.2 0.2 0.98 0.3 0.3 0.71 0.88"),
        ("", "0.2 0.2 2 0 0 0"),
    ],
)
def test_a_pose_row_gives_its_box(keys, points, tmp_path):
    data = rows(tmp_path, f"{ROW.strip()} {points}", keys)
    np.testing.assert_allclose(data[0].boxes, [BOX], atol=1e-4)
    np.testing.assert_allclose(data[0].keypoints[0, 0, 0], 80 * float(points.split()[0]), atol=1e-4)


def test_rows_that_may_be_poses_or_polygons_need_the_yaml(tmp_path):
    text = "".join(f"0 0.25 0.3 0.25 0.4 0.2{n} 0.2 0.3 0.4\n" for n in range(5))
    with pytest.raises(InputError, match=r"kpt_shape: \[2, 2\].*task: segment"):
        rows(tmp_path, text)
    np.testing.assert_allclose(rows(tmp_path, text, "task: segment")[0].boxes[0], [16, 10, 24, 20])
    with pytest.raises(InputError, match=r"line 1.* 9 values of its keypoints"):
        rows(tmp_path, text, "kpt_shape: [3, 3]")
