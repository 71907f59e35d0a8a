"""Masks and keypoints, from label files to batches and back."""

import base64
import io
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from faster_coco_eval import mask as coco_mask
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps

import keras_rcnn_tx as krt
from keras_rcnn_tx.data import Augmentation, Cutout, Detections, Skeleton, load_detection
from keras_rcnn_tx.data.detection.details import Details
from keras_rcnn_tx.runtime.masks import as_column
from tests.label_files import cvat, photo, write

SIZE = (50, 80)
CORNERS = [[10, 5], [30, 5], [30, 25], [10, 25]]
FLAT = np.ravel(CORNERS).tolist()
SQUARE = np.zeros(SIZE, bool)
SQUARE[5:25, 10:30] = True
#: It has a hole, and a second piece.
RING = SQUARE.copy()
RING[10:15, 15:22], RING[40:44, 60:70] = False, True


def coco(skeleton=None, **fields):
    entry = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 5, 20, 20], **fields}
    category = {"id": 1, "name": "dog", **(skeleton or {})}
    images = [{"id": 1, "file_name": "a.jpg"}]
    return json.dumps({"images": images, "annotations": [entry], "categories": [category]})


def labelme(*shapes):
    shapes = [{"label": "dog", "group_id": None, **shape} for shape in shapes]
    return json.dumps({"shapes": shapes, "imagePath": "a.jpg", "imageHeight": 50, "imageWidth": 80})


def via(shape, version=2, **attributes):
    region = {"shape_attributes": shape, "region_attributes": attributes}
    regions = [region] if version == 2 else {"0": region}
    return json.dumps({"a.jpg123": {"filename": "a.jpg", "size": 123, "regions": regions}})


def run_lengths(mask):
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    return np.diff([0, *changes, mask.size]).tolist()


def packed(mask):
    code = coco_mask.encode(np.asfortranarray(mask, "uint8"))
    return {"size": list(mask.shape), "counts": code["counts"].decode()}


def png(mask):
    Image.fromarray(mask.astype("uint8")).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def ids(*masks, values=None):
    numbered = zip(values or range(1, 99), masks, strict=False)
    return Image.fromarray(sum(value * mask for value, mask in numbered).astype("uint16"))


def label_studio(value):
    result = {
        "original_width": 80,
        "original_height": 50,
        "value": {**value, "polygonlabels": ["dog"]},
    }
    return json.dumps([{"data": {"image": "a.jpg"}, "annotations": [{"result": [result]}]}])


VIA_POLYGON = {"name": "polygon", "all_points_x": FLAT[::2], "all_points_y": FLAT[1::2]}
VIA_ROW = 'a.jpg,1,"{}",1,0,"{""name"":""rect"",""x"":10,""y"":5,""width"":20,""height"":20}","{}"'
VIA_HEADER = "#filename,file_size,file_attributes,region_count,region_id,region_shape_attributes"
CVAT_MASK = '<mask label="dog" left="0" top="0" width="80" height="50" rle="{}"/>'


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("c.json", coco(segmentation=[FLAT]), SQUARE),
        ("c.json", coco(segmentation=[FLAT], bbox=[]), SQUARE),
        ("c.json", coco(segmentation=packed(RING)), RING),
        (
            "c.json",
            coco(segmentation={"size": SIZE, "counts": run_lengths(RING.T)}, iscrowd=1),
            RING,
        ),
        ("a.txt", "0 " + " ".join(map(str, np.divide(CORNERS, (80, 50)).ravel())), SQUARE),
        ("a.json", labelme({"points": CORNERS, "shape_type": "polygon"}), SQUARE),
        ("a.json", labelme({"points": [[30, 25], [10, 5]], "shape_type": "rectangle"}), SQUARE),
        (
            "a.json",
            labelme(
                {
                    "points": [[10, 5], [69, 43]],
                    "shape_type": "mask",
                    "mask": png(RING[5:44, 10:70]),
                }
            ),
            RING,
        ),
        ("via.json", via(VIA_POLYGON, version=1), SQUARE),
        ("via.json", via({"name": "rect", "x": 10, "y": 5, "width": 20, "height": 20}), SQUARE),
        ("via.csv", f"{VIA_HEADER},region_attributes\n{VIA_ROW}\n", SQUARE),
        ("c.xml", cvat('<polygon label="dog" points="10,5;30,5;30,25;10,25"/>'), SQUARE),
        ("c.xml", cvat(CVAT_MASK.format(str(run_lengths(RING))[1:-1])), RING),
        ("l.json", label_studio({"points": (np.divide(CORNERS, (0.8, 0.5))).tolist()}), SQUARE),
        ("a_mask.png", ids(SQUARE), SQUARE),
        ("masks/a.png", ids(SQUARE, values=[700]), SQUARE),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_each_format_gives_its_mask(tmp_path, name, content, expected):
    [sample] = load_detection(write(tmp_path, {"a.jpg": None, name: content}))
    np.testing.assert_array_equal(sample.masks, [expected])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(sample)).masks, [expected])


def test_a_turned_ellipse_lies_along_its_angle(tmp_path):
    shape = {"name": "ellipse", "cx": 40, "cy": 25, "rx": 20, "ry": 5, "theta": np.pi / 4}
    data = load_detection(
        write(tmp_path, {"a.jpg": None, "v.json": via(shape, kind={"dog": True})})
    )
    [mask] = data[0].masks
    assert (data.class_names, mask[35, 50], mask[15, 50]) == (["dog"], True, False)
    assert mask.sum() == pytest.approx(np.pi * 20 * 5, rel=0.03)


def test_via_asks_which_attribute_is_the_class(tmp_path):
    write(tmp_path, {"a.jpg": None, "v.json": via(VIA_POLYGON, breed="pug", mood="sad")})
    with pytest.raises(krt.InputError, match="breed, mood"):
        load_detection(tmp_path)


def test_the_pieces_of_a_group_are_one_object_and_a_files_name_is_no_split(tmp_path):
    far = {"points": [[60, 40], [70, 44]], "shape_type": "rectangle", "group_id": 3}
    shapes = labelme(
        {"points": CORNERS, "group_id": 3}, far, {"points": [[1, 1]], "shape_type": "point"}
    )
    data = load_detection(write(tmp_path, {"test_tube.jpg": None, "test_tube.json": shapes}))
    np.testing.assert_array_equal(data[0].masks, [SQUARE | RING])
    assert data[0].boxes.tolist() == [[10, 5, 70, 44]]
    assert not data.splits
    assert "each point is left out" in data.problems[0]


def test_masks_that_may_be_classes_are_asked_about(tmp_path):
    write(tmp_path, {"images/a.jpg": None, "masks/a.png": ids(RING, values=[255])})
    with pytest.raises(krt.InputError, match="--mask-values"):
        load_detection(tmp_path)
    np.testing.assert_array_equal(
        load_detection(tmp_path, mask_values="instances")[0].masks, [RING]
    )
    regions = load_detection(tmp_path, mask_values="classes")
    assert regions.class_counts() == {"255": 2}
    np.testing.assert_array_equal(regions[0].masks.any(axis=0), RING)


def test_one_object_of_each_class_is_asked_about_too(tmp_path):
    other = np.roll(SQUARE, 30, axis=1)
    files = {f"{n}_mask.png": ids(SQUARE, other, values=[3, 7]) for n in "ab"}
    with pytest.raises(krt.InputError, match="3, 7 recur"):
        load_detection(write(tmp_path, files | {"a.jpg": None, "b.jpg": None}))


def test_keypoints_come_with_their_names_and_twins(tmp_path):
    names = {"keypoints": ["nose", "left_ear", "right_ear"], "skeleton": [[1, 2]]}
    points = [20, 10, 2, 0, 0, 0, 28, 20, 1]
    settings = "names: [dog]\nkpt_shape: [3, 3]\nflip_idx: [0, 2, 1]\n"
    row = "0 .25 .3 .25 .4 .25 .2 2 0 0 0 .35 .4 1"
    folders = {
        "coco": {"c.json": coco(names, keypoints=points)},
        "yolo": {"a.txt": row, "data.yaml": settings},
    }
    for name, files in folders.items():
        data = load_detection(write(tmp_path / name, {"a.jpg": None} | files))
        np.testing.assert_allclose(data[0].keypoints.ravel(), points, atol=1e-4)
        assert data.skeleton.twins == (0, 2, 1)
    assert load_detection(tmp_path / "coco").skeleton.links == ((0, 1),)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_masks_and_keypoints_turn_with_their_photo(tmp_path, orientation):
    pixels, exif = np.where(RING, 100, 0).astype("uint8"), Image.Exif()
    pixels[6, 12], exif[274] = 255, orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    labels = coco({"keypoints": ["eye"]}, segmentation=packed(RING), keypoints=[12.5, 6.5, 2])
    [sample] = load_detection(write(tmp_path, {"c.json": labels}), exif="stored")
    shown = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.png")))
    np.testing.assert_array_equal(sample.masks, [shown > 0])
    assert shown[int(sample.keypoints[0, 0, 1]), int(sample.keypoints[0, 0, 0])] == 255


@given(arrays(bool, st.tuples(st.integers(1, 9), st.integers(1, 9))), st.sampled_from([1, 40]))
@settings(deadline=None)
def test_run_lengths_are_those_of_the_coco_library(mask, zoom):
    mask = np.kron(mask, np.ones((zoom, zoom), bool))
    assert Cutout.of(mask).as_rle(mask.shape) == packed(mask)


def painted_scene(rng):
    """Red marks a lopsided object, and green and blue its left and right points."""
    size = rng.integers(150, 260, 2)
    pixels, (top, left) = np.zeros((*size, 3), "uint8"), rng.integers(0, size - 90)
    pixels[top : top + 90, left : left + 30, 0] = pixels[top : top + 30, left : left + 90, 0] = 255
    points = np.array([[left + 15, top + 70, 2], [left + 70, top + 15, 2]])
    for channel, (x, y, _) in enumerate(points, 1):
        pixels[y - 8 : y + 8, x - 8 : x + 8, channel] = 255
    box = np.array([[left, top, left + 90, top + 90]], "float32")
    sample = krt.data.Sample(pixels, tuple(size), box, np.zeros(1, "int32"), np.zeros(1, bool))
    data = krt.data.DetectionData([sample], ["corner"]).with_masks([[pixels[..., 0] > 0]])
    return data.with_keypoints(["left", "right"], [points[None]])


@given(
    st.integers(0, 2**31),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["whole", "tiles", "views"]),
)
@settings(max_examples=60, deadline=None)
def test_masks_and_keypoints_stay_on_their_pixels(seed, across, down, kind):
    from keras_rcnn_tx.data.detection.overviews import OverviewBatches

    data = painted_scene(np.random.default_rng(seed))
    changes = Augmentation(1.6, 1.3, 0.4, 1, across, down)
    shared = {"augmentation": changes, "seed": seed, "details": Details(64, data.skeleton)}
    if kind == "tiles":
        batches = krt.data.CropBatches(data, krt.data.Tiling(128, 32), 128, 1, **shared)
    else:
        batches = krt.data.DetectionBatches(data, krt.data.Resize(160, 300), 1, **shared)
    if kind == "views":
        with (batches := OverviewBatches.like(batches)).describing(lambda x: x[:, :1, :1], 32, 2):
            batches.start_epoch(seed % 2)
            inputs, targets = batches[0]
        [image] = inputs["images"]
    else:
        [image], targets = batches[0]
    if targets["labels"][0, 0] < 0:
        return
    mask = Cutout.predicted(targets["box_masks"][0, 0], targets["boxes"][0, 0], "exact").whole(
        image.shape[:2]
    )
    assert (~mask[image[..., 0] > 250]).sum() <= 0.02 * mask.sum()
    assert mask[image[..., 0] < 5].sum() <= 0.02 * mask.sum()

    points = targets["keypoints"][0, 0]
    for x, y, _ in points[points[:, 2] > 0]:
        assert image[int(y - 0.01), int(x - 0.01), 1:].max() > 200


def test_a_mirror_swaps_twins_and_is_off_where_they_are_unknown():
    data = painted_scene(np.random.default_rng(0))
    flips = Augmentation(1, 1, 0, 1, flip_horizontal=True)
    seen = {}
    for names in (["left", "right"], ["head", "tail"]):
        own = data.with_keypoints(names, [data[0].keypoints])
        batches = krt.data.DetectionBatches(
            own, krt.data.Resize(160, 300), 8, flips, 0, details=Details(None, own.skeleton)
        )
        images, targets = batches[0]
        x, y = targets["keypoints"][:, 0, 0, :2].astype(int).T
        seen[names[0]] = set(images[range(8), y, x, 1:].argmax(axis=1).tolist())
        assert (targets["keypoints"][:, 0, 0, 0] < targets["keypoints"][:, 0, 1, 0]).all()
    assert seen == {"left": {0, 1}, "head": {0}}


FOUND = Detections(np.array([[10.0, 5, 70, 44]]), np.array([0]), np.array([0.9]), ("dog",), SIZE)


@pytest.mark.parametrize(("out", "form"), [("all.json", "coco"), ("out", "yolo"), ("out", "ids")])
def test_written_masks_read_back(tmp_path, out, form):
    write(tmp_path, {"photos/a.jpg": photo()})
    found = replace(FOUND, cutouts=as_column([Cutout.of(RING)]))
    krt.data.write_detections(
        tmp_path / out, form, [tmp_path / "photos/a.jpg"], [found], as_data_set=form == "coco"
    )
    [sample] = load_detection(tmp_path / out, images=tmp_path / "photos")
    np.testing.assert_array_equal(sample.masks, [RING])


@pytest.mark.parametrize(("out", "form"), [("all.json", "coco"), ("out", "yolo")])
def test_written_keypoints_read_back(tmp_path, out, form):
    write(tmp_path, {"photos/a.jpg": photo()})
    skeleton = Skeleton(["left", "right"])
    found = replace(FOUND, keypoints=np.array([[[12, 8, 0.9], [40, 30, 0.1]]]), skeleton=skeleton)
    krt.data.write_detections(
        tmp_path / out, form, [tmp_path / "photos/a.jpg"], [found], as_data_set=form == "coco"
    )
    [sample] = load_detection(tmp_path / out, images=tmp_path / "photos")
    np.testing.assert_allclose(sample.keypoints, [[[12, 8, 2], [40, 30, 1]]], atol=1e-3)
    assert sample.skeleton == skeleton
