import itertools

import numpy as np
import pytest
from PIL import Image

import keras_rcnn_tx as krt
from keras_rcnn_tx.data import Augmentation, CropBatches, DetectionData, Resize, Sample, Tiling
from keras_rcnn_tx.data.detection.sizing import default_anchor_coverage
from keras_rcnn_tx.runtime.boxes import overlaps
from keras_rcnn_tx.runtime.detect import DetectionPipeline
from keras_rcnn_tx.runtime.tiling import Tile, distinct_boxes
from keras_rcnn_tx.training import Budget
from keras_rcnn_tx.training.recipes import FasterRCNNRecipe
from tests.frameworks import close, reloaded
from tests.small_models import small_detector


def painted(size, boxes, labels=None):
    image = Image.new("RGB", size[::-1])
    for box in boxes:
        image.paste("white", list(map(int, box)))
    labels = np.zeros(len(boxes), "int32") if labels is None else np.array(labels, "int32")
    return Sample(np.asarray(image), size, np.array(boxes, "float32"), labels, labels < 0)


def blobs(floor, inputs):
    """A perfect detector of white rectangles, which reports whatever part of one it sees."""
    import cv2

    stats = cv2.connectedComponentsWithStats((inputs[0, ..., 0] > 127).astype("uint8"))[2][1:]
    boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]).astype("float32")
    found = {"boxes": boxes, "labels": np.zeros(len(boxes), int), "confidence": np.ones(len(boxes))}
    return {key: value[None] for key, value in {**found, "num_detections": np.array(0)}.items()}


@pytest.mark.costly
@pytest.mark.parametrize("scale", [1, 0.6, 1.5])
def test_each_object_is_found_once_and_whole_wherever_the_seams_fall(scale, monkeypatch):
    model = small_detector(["blob"], tiling=Tiling(128, 48, scale))
    monkeypatch.setattr(type(model), "compiled_function", lambda *args, **kwargs: blobs)
    small = [[x, y, x + 20, y + 16] for x, y in itertools.product(range(0, 680, 37), (0, 71, 119))]
    truth = np.array([*small, [30, 200, 130, 270], [200, 170, 660, 480]])
    [found] = model.detect([painted((500, 700), truth).image])
    assert len(found) == len(truth)
    assert overlaps(truth, found.boxes).max(axis=1).min() > 0.75


@pytest.mark.parametrize(("threshold", "count"), [(0.0, 1), (0.5, 2), (None, 2)])
def test_tiles_obey_a_threshold_of_zero(threshold, count):
    boxes = iter([[[40, 10, 54, 20]], [[18, 10, 28, 20]], [[0, 0, 0, 0]]])  # They share 4 px.

    def run(floor, images):
        found = {"boxes": next(boxes), "labels": [0], "confidence": [1.0], "num_detections": 1}
        return {key: np.array([value]) for key, value in found.items()}

    pipeline = DetectionPipeline(
        run, ("a",), Resize(64, 64), Tiling(64, 32), None, threshold, False
    )
    [found] = pipeline.stream([np.zeros((64, 96, 3), "uint8")], 0.5)
    assert len(found) == count


def test_a_part_that_stops_short_of_the_seam_yields_to_its_whole():
    tiles = [Tile(np.array(window, float), 1, 0) for window in ([0, 0, 100, 50], [60, 0, 160, 50])]
    boxes = np.array([[88, 10, 97, 30], [88, 10, 120, 30], [10, 10, 30, 30]], float)
    kept = distinct_boxes(
        tiles, np.array([0, 1, 0]), boxes, np.zeros(3), np.array([0.9, 0.6, 0.7]), 0.5
    )
    assert kept.tolist() == [2, 1]


@pytest.mark.parametrize("scale", [1, 0.5, 1.6])
def test_crops_keep_their_boxes_on_the_objects_and_some_are_empty(scale):
    data = DetectionData(
        [painted((900, 1400), [[300, 700, 330, 720], [900, 100, 925, 130]])] * 4, ["a"]
    )
    batches = CropBatches(data, Tiling(256, 64, scale), 128, 1, Augmentation(light=1), seed=0)
    filled = 0
    for images, targets in batches:
        for box in targets["boxes"][(targets["labels"] >= 0) & ~targets["ignore"]]:
            left, top, right, bottom = np.rint(box).astype(int)
            assert images[0, top + 1 : bottom - 1, left + 1 : right - 1].min() > 127
        filled += (targets["labels"] >= 0).any()
    assert 0.5 < filled / len(batches) < 0.9


def test_an_object_larger_than_a_tile_is_shown_whole():
    data = DetectionData([painted((900, 1400), [[100, 100, 700, 500]])], ["a"])
    batches = CropBatches(data, Tiling(256, 64), 128, 1, Augmentation(zoom=1, shift=0), seed=0)
    whole = [((t["labels"] >= 0) & ~t["ignore"]).any() for _, t in batches]
    assert np.mean(whole) > 0.5


def labelled(size, side, count):
    corners = np.random.default_rng(0).uniform(0, min(size) - side, (count, 2))
    boxes = np.hstack([corners, corners + side]).astype("float32")
    return DetectionData(
        [Sample(None, size, boxes, np.zeros(count, int), np.zeros(count, bool))], ["a"]
    )


@pytest.mark.parametrize(
    ("size", "side", "tiled"),
    [((3000, 4000), 20, True), ((3000, 4000), 300, False), ((480, 640), 30, False)],
)
def test_tiles_are_chosen_where_shrinking_would_lose_the_objects(size, side, tiled):
    data = labelled(size, side, 12)
    tiling = FasterRCNNRecipe(Budget()).tiles_for(data)
    assert (tiling and tiling.scale) == (1 if tiled else None)
    assert default_anchor_coverage(data) == 1


@pytest.mark.costly
def test_caps_and_scoring_leave_room_for_500_objects():
    data = labelled((480, 640), 16, 500)
    choices = {"preset": "small", "backbone": small_detector().backbone, "image_size": (480, 640)}
    model = FasterRCNNRecipe(Budget(), **choices).new_model(data)
    assert min(model.max_detections, model.rpn.proposals) > 500
    perfect = krt.data.Detections(data[0].boxes, data[0].labels, np.ones(500), ("a",), (480, 640))
    assert krt.evaluation.score_detections([perfect], data)["ar"] == 1


def test_images_of_a_rare_class_come_more_often():
    samples = [painted((40, 40), [[5, 5, 20, 20]], [k]) for k in [0] * 32 + [1]]
    batches = krt.data.DetectionBatches(
        DetectionData(samples, ["a", "b"]), krt.data.Resize(40, 40), 1, Augmentation()
    )
    assert np.bincount([targets["labels"].item() for _, targets in batches]).tolist() == [32, 4]


@pytest.mark.costly
def test_a_tiled_model_trains_and_keeps_its_tiles_in_its_file(detector_file, scenes, tmp_path):
    model, tiling = krt.pretrained.load(detector_file), Tiling(96, 32)
    model.tiling = tiling
    model.compile()
    model.fit(model.batches(scenes.subset(scenes.samples[:1]), True, 16), verbose=0)
    loaded = reloaded(model, tmp_path)
    assert loaded.tiling == tiling
    mosaic = np.vstack(
        [np.hstack([s.image for s in scenes.samples[row : row + 3]]) for row in (0, 3)]
    )
    [found] = loaded.detect([mosaic], 0.3)
    assert overlaps(scenes[4].boxes + np.array([96, 64] * 2), found.boxes).max(axis=1).min() > 0.5
    close(found.image_size, (128, 288))
