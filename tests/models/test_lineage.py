"""R-CNN, SPPNet and Fast R-CNN."""

import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.synthetic import draw_scenes
from keras_rcnn_tx.layers import region_cnn
from keras_rcnn_tx.models import RCNN, FastRCNN, SPPNet
from tests.frameworks import array, close, reloaded
from tests.small_models import SCENE, near_boxes, small_forerunner


@pytest.fixture(
    scope="module",
    params=[RCNN, *(pytest.param(k, marks=pytest.mark.costly) for k in (SPPNet, FastRCNN))],
    ids=lambda kind: kind.__name__,
)
def trained(request):
    model, scenes = small_forerunner(request.param), near_boxes(draw_scenes(400, SCENE))
    model.compile(keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(4e-3, 300)))
    model.fit(model.batches(scenes, training=True, batch_size=4), epochs=3, verbose=0)
    if request.param is not FastRCNN:
        krt.training.fit_svms(model, scenes.subset(scenes.samples[:100]))
    return model


@pytest.mark.long
def test_a_model_learns_and_moves_its_boxes_towards_the_objects(trained, scenes):
    scenes = near_boxes(scenes)
    scores = krt.evaluation.evaluate_detector(trained, scenes)
    assert scores["ap50"] > 0.7
    # One proposal an object, all 3 px to the right of it.
    shifted = [scene.boxes + np.array([3, 0, 3, 0]) for scene in scenes]
    found = trained.detect([scene.image for scene in scenes], 0, proposals=shifted)
    errors = [
        abs(f.boxes[0] - s.boxes).sum(axis=1).min() for f, s in zip(found, scenes, strict=True)
    ]
    assert np.median(errors) < 0.8 * 6


@pytest.mark.costly
def test_scores_are_about_the_chance_of_a_hit(trained, scenes):
    hits, scores = [], []
    for scene in near_boxes(scenes):
        inputs = [scene.image[None].astype("float32"), scene.proposals[None].astype("float32")]
        stage = trained.get_layer("region_stage")
        maps = trained.feature_maps(keras.ops.convert_to_tensor(inputs[0]))
        scores.append(array(stage(maps, inputs[1], np.zeros((1, 48), "float32"))[1]).sum())
        hits.append((krt.runtime.boxes.overlaps(scene.proposals, scene.boxes).max(1) >= 0.5).sum())
    assert 0.75 < sum(scores) / sum(hits) < 1.25


def test_a_saved_model_searches_for_itself_and_finds_the_same(trained, scenes, tmp_path):
    loaded = reloaded(trained, tmp_path)
    assert loaded.proposer == trained.proposer
    [before], [after] = (model.detect(scenes[0].image) for model in (trained, loaded))
    assert before.names == after.names != []
    close(after.boxes, before.boxes, 1e-3)
    close(after.scores, before.scores, 1e-5)


@pytest.mark.long
def test_padding_images_and_proposals_changes_nothing(trained, scenes):
    scene = near_boxes(scenes)[0]
    image, boxes = scene.image[None, :61, :75].astype("float32"), scene.proposals[None]
    alone = trained.predict_on_batch({"images": image, "proposals": boxes})
    padded = {
        "images": np.pad(image, [(0, 0), (0, 9), (0, 21), (0, 0)], constant_values=-1),
        "proposals": np.pad(boxes, [(0, 0), (0, 5), (0, 0)], constant_values=-1),
    }
    close(trained.predict_on_batch(padded)["boxes"], alone["boxes"], 1e-2)


@pytest.mark.costly
def test_no_proposals_are_no_detections(trained, scenes):
    assert len(trained.detect([scenes[0].image], 0, proposals=[[]])[0]) == 0


@pytest.mark.costly
def test_new_classes_keep_the_rows_of_the_known_ones(trained, scenes):
    other = krt.pretrained.with_classes(trained, ["triangle", "star", "circle", "square"])
    for (old, old_rows), (new, new_rows) in zip(
        trained.class_rows(), other.class_rows(), strict=True
    ):
        close(array(new.kernel)[new_rows[[2, 3, 0]]], array(old.kernel)[old_rows])


@pytest.mark.costly
def test_fitting_again_sets_the_stale_svms_aside(scenes):
    model, scenes = small_forerunner(SPPNet), near_boxes(scenes)
    model.box_head.one_versus_rest = True
    model.compile()
    model.fit(model.batches(scenes.subset(scenes.samples[:2]), training=True), verbose=0)
    assert not model.box_head.one_versus_rest


def test_the_cnn_gives_the_same_features_a_few_warps_at_a_time(scenes, monkeypatch):
    model, scene = small_forerunner(RCNN), near_boxes(scenes)[0]
    [whole] = model.roi_features([scene.image], [scene.proposals])
    monkeypatch.setattr(region_cnn, "PIXELS_AT_A_TIME", 16 * 16 * 10)
    model.forget_compiled_functions()
    close(model.roi_features([scene.image], [scene.proposals])[0], whole, 1e-4)


def test_a_warp_shows_the_box_and_its_margin():
    ramp = np.broadcast_to(np.arange(100.0)[:, None] + 0.5, (1, 60, 100, 3))
    warped = krt.layers.RegionWarp(4, context=0.25)(ramp, np.array([[[40.0, 20, 60, 30]]]))
    close(array(warped)[0, 0, 0, :, 0], [35, 45, 55, 65], 1e-3)


@pytest.mark.parametrize(
    ("boxes", "message"),
    [([[5, 5, 3, 9]], "corner and size"), ([[0, 0, 0.5, 0.5]], "0..1"), ([1, 2, 3], r"\[R, 4\]")],
)
def test_proposals_in_another_convention_are_refused(scenes, boxes, message):
    with pytest.raises(krt.InputError, match=message):
        scenes.subset(scenes.samples[:1]).with_proposals([boxes])
