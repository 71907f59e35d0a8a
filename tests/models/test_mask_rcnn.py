import json

import keras
import numpy as np
import pytest
from PIL import Image

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import main
from keras_rcnn_tx.data.synthetic import SHAPES, SKELETON, draw_scenes
from keras_rcnn_tx.ops.heatmaps import masks_on_regions
from tests.frameworks import close, reloaded
from tests.small_models import SCENE, small_detector, small_mask_rcnn


@pytest.fixture(scope="module")
def scenes():
    return draw_scenes(12, SCENE, seed=1, details=True)


@pytest.fixture(scope="module")
def model():
    model = small_mask_rcnn()
    model.compile(keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(5e-3, 300)))
    data = draw_scenes(400, SCENE, details=True)
    model.fit(model.batches(data, training=True, batch_size=4), epochs=3, verbose=0)
    return model


def test_a_region_sees_its_part_of_a_mask_and_nothing_beyond_its_box():
    masks = np.array([[[[1, 0], [0, 1]]]], "float32")
    seen = masks_on_regions(masks, [[[0.0, 0, 20, 20]]], [[[10.0, 0, 30, 20]]], 2)
    close(seen, [[[[0, 0], [1, 0]]]])


@pytest.mark.costly
def test_it_learns_masks_and_keypoints_and_is_chosen_by_them(model, scenes):
    scores = krt.evaluation.evaluate_detector(model, scenes)
    assert scores["mask_ap50"] > 0.9 * scores["ap50"] > 0.4
    assert scores["keypoint_ap50"] > 0.4
    callback = krt.evaluation.DetectionScore(scenes)
    callback.set_model(model)
    callback.on_train_begin()
    assert callback.scores()[callback.monitor] == pytest.approx(
        (scores["mask_ap"] + scores["keypoint_ap"]) / 2, abs=1e-3
    )


@pytest.mark.costly
def test_results_are_in_the_images_own_pixels_whatever_the_floor(model, scenes):
    [small] = model.detect([scenes[0].image], 0.3)
    [every] = model.detect([scenes[0].image], 0)
    np.testing.assert_array_equal(every[every.scores >= 0.3].masks, small.masks)
    [large] = model.detect([np.kron(scenes[0].image, np.ones((3, 3, 1), "uint8"))], 0.3)
    large = large[abs(large.boxes / 3 - small.boxes[0]).sum(axis=1).argmin()]
    assert large.masks.shape[1:] == (192, 288)
    assert large.areas[0] == large.masks[0].sum() == pytest.approx(9 * small.areas[0], rel=0.15)
    close(large.keypoints[0, :, :2] / 3, small.keypoints[0, :, :2], 2)


@pytest.mark.costly
def test_tiles_put_masks_where_their_objects_are(model, scenes, monkeypatch):
    monkeypatch.setattr(model, "tiling", krt.data.Tiling(96, 48))
    [found] = model.detect([np.pad(scenes[0].image, [(100, 0), (150, 0), (0, 0)], "edge")], 0.3)
    found = found[(found.boxes[:, :2] > (145, 95)).all(axis=1)]
    assert scenes[0].masks.any(axis=0)[found.masks[0, 100:, 150:]].mean() > 0.8
    assert (found.keypoints[..., :2] > (145, 95)).all()


@pytest.mark.costly
def test_a_saved_model_keeps_both_heads_and_the_command_prints_them(
    model, scenes, tmp_path, capsys
):
    Image.fromarray(scenes[0].image).save(tmp_path / "a.png")
    [expected] = model.detect([scenes[0].image], 0.3)
    again = reloaded(model, tmp_path)
    assert (again.masks, again.keypoints, again.skeleton) == (
        True,
        ["top", "left", "right"],
        SKELETON,
    )
    options = ["--json", "--min-score", "0.3", "--precision", "float32", "--draw", str(tmp_path)]
    assert main(["detect", str(tmp_path / "model.keras"), str(tmp_path / "a.png"), *options]) == 0
    [first, *_] = json.loads(capsys.readouterr().out)[0]["detections"]
    assert first["mask"] == expected.cutouts[0].as_rle(SCENE)
    assert first["area"] == expected.areas[0]
    close(first["keypoints"], expected.keypoints[0], 1e-2)


@pytest.mark.costly
def test_whole_masks_of_your_own_give_the_loss_that_batches_do(model, scenes):
    images, targets = model.batches(scenes[:2], batch_size=2)[0]
    own = {
        name: [getattr(s, name) for s in scenes[:2]]
        for name in ("boxes", "labels", "masks", "keypoints")
    }
    logs = [model.evaluate(images, y, verbose=0, return_dict=True) for y in (targets, own)]
    assert logs[0] == pytest.approx(logs[1], rel=1e-4)
    del own["masks"]
    with pytest.raises(krt.InputError, match='needs "masks"'):
        model.fit(images, own, verbose=0)


@pytest.mark.costly
def test_images_without_objects_train_with_finite_losses(scenes):
    model = small_mask_rcnn()
    model.compile("sgd")
    empty = scenes.subset(scene.keeping(slice(0)) for scene in scenes[:2])
    logs = model.fit(model.batches(empty, training=True), verbose=0).history
    assert logs["mask_loss"] == logs["keypoint_loss"] == [0]
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_data_without_what_the_model_learns_is_refused(scenes):
    with pytest.raises(krt.InputError, match="boxes alone"):
        small_detector(masks=True).batches(draw_scenes(1))
    with pytest.raises(krt.InputError, match="finds tail, but the data has the keypoints top"):
        small_detector(keypoints=["tail"]).batches(scenes)
    with pytest.raises(krt.InputError, match="no masks"):
        krt.training.train_detector(draw_scenes(1), masks=True)


@pytest.mark.costly
def test_training_adds_heads_to_a_model_and_names_those_that_it_could(scenes, tmp_path, capsys):
    start, budget = small_detector(), krt.training.Budget(steps=2)
    trained = krt.training.train_detector(
        scenes, scenes[:2], tmp_path / "m.keras", budget, model=start, masks=True
    )
    assert trained.backbone is start.backbone
    log = capsys.readouterr().err
    assert "add --keypoints" in log
    assert "val_mask_ap" in log
    assert krt.pretrained.load(tmp_path / "m.keras", class_names=[*SHAPES, "star"]).masks
