"""Label files that this package writes read back, or are refused before anything is written."""

import json
import os

import numpy as np
import pytest

import keras_rcnn_tx as krt
from tests.label_files import BOX, write

LATIN = os.fsdecode(b"caf\xe9.jpg")


def found(name="cat"):
    return krt.data.Detections(
        np.array([BOX], float), np.array([0]), np.array([0.9]), (name,), (50, 80)
    )


@pytest.mark.parametrize("format", ["voc", "yolo", "csv"])
@pytest.mark.parametrize("name", ["cat", "007", "no", 'a, "b" <&>', "=1+1", "猫"])
def test_any_names_read_back(format, name, tmp_path):
    files = ["classes.jpg", "a.jpg", "a.png", "a.jpg.png", "day 2/a.jpg", "#1 & 2.jpg"]
    files += [LATIN] * (format != "csv")
    folder = write(tmp_path / "in", dict.fromkeys(files))
    out = tmp_path / "out" / f"labels{'.csv' * (format == 'csv')}"
    krt.data.write_detections(out, format, [folder / f for f in files], [found(name)] * len(files))
    data = krt.data.load_detection(out, images=folder)
    assert data.class_names == [name]
    assert {sample.image for sample in data} == {folder / file for file in files}
    np.testing.assert_allclose([sample.boxes for sample in data], [[BOX]] * len(files), atol=0.01)


@pytest.mark.parametrize(
    ("format", "image", "name"),
    [("csv", LATIN, "cat"), ("voc", "a.jpg", "bell\x07"), ("yolo", "a.jpg", " ")],
)
def test_what_would_not_read_back_is_refused(format, image, name, tmp_path):
    with pytest.raises(krt.InputError, match=r"cannot hold|would not read back"):
        krt.data.write_detections(tmp_path / "out", format, [tmp_path / image], [found(name)])
    assert not list(tmp_path.iterdir())


def test_coco_results_never_give_two_images_one_id(tmp_path):
    images = [tmp_path / "1.jpg", tmp_path / "001.jpg"]
    krt.data.write_detections(tmp_path / "r.json", "coco", images, [found()] * 2)
    assert len({row["image_id"] for row in json.loads((tmp_path / "r.json").read_text())}) == 2


@pytest.mark.parametrize("format", ["voc", "yolo", "csv", "coco"])
def test_a_run_that_is_cut_off_leaves_nothing(format, tmp_path):
    def results():
        yield found()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        krt.data.write_detections(tmp_path / "out", format, ["1.jpg", "2.jpg"], results())
    assert not list(tmp_path.iterdir())
