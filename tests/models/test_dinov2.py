"""The detector that `train_detector` chooses for large objects, and the features that it keeps."""

import dataclasses

import keras
import numpy as np
import pytest
from PIL import Image

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.detection.overviews import OverviewBatches
from keras_rcnn_tx.data.synthetic import draw_scenes
from keras_rcnn_tx.layers.box_coder import BoxCoder
from keras_rcnn_tx.models.detection.losses import giou_loss, overlap_class_loss
from keras_rcnn_tx.ops.resampling import resample
from keras_rcnn_tx.runtime.arrays import pad_images
from keras_rcnn_tx.training import Budget
from keras_rcnn_tx.training.recipes import FasterRCNNRecipe, dinov2
from tests.frameworks import array, close, normal, reloaded
from tests.small_models import SCENE, small_dinov2


@pytest.mark.parametrize("size", [(5, 4), (20, 31)])
def test_resampling_is_pillows(size):
    plane, extent = normal(13, 9), np.array([[13, 9]], "float32")
    expected = Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR)
    padded = np.pad(plane, [(0, 3), (0, 2)], constant_values=99)[None, :, :, None]
    steps = map(keras.ops.convert_to_tensor, (0 * extent, extent / np.float32(size), extent))
    close(resample(keras.ops.convert_to_tensor(padded), size, *steps)[0, :, :, 0], expected)


@pytest.mark.costly
def test_neither_padding_nor_saving_changes_the_detections(scenes, tmp_path):
    model, image = small_dinov2(min_score=0.0), scenes[0].image[:50, :70].astype("float32")
    alone = model.predict_on_batch(image[None])
    loaded = reloaded(model, tmp_path)
    among = loaded.predict_on_batch(pad_images([image], (96, 112)))
    assert not any(weight.trainable for weight in loaded.backbone.transformer.weights)
    assert alone["num_detections"][0] > 5
    close(among["boxes"][0, :5], alone["boxes"][0, :5], 0.01)


def test_a_kept_view_lies_on_the_pixels_of_every_crop_and_mirror():
    """With the squares' own pixels as features, a stretched overview is the image again."""
    rows, columns = np.mgrid[:120, :200]
    ramps = np.stack([2 * rows, columns, 0 * rows], axis=-1).astype("uint8")
    scene = draw_scenes(1, (120, 200))
    data = scene.subset(dataclasses.replace(scene[0], image=ramps) for _ in range(6))
    augmentation = krt.data.Augmentation(2, 1.5, 0.3, 1, True, True)
    batches = OverviewBatches(data, krt.data.Resize(64, 128), 6, augmentation, seed=0)
    with batches.describing(lambda squares: squares, side=80, count=2):
        for _ in range(3):
            inputs = batches[0][0]
            start, step = map(keras.ops.convert_to_tensor, 80 * inputs["placement"].swapaxes(0, 1))
            overview = keras.ops.convert_to_tensor(inputs["overview"])
            found = resample(overview, inputs["images"].shape[1:3], start, step, 0 * start + 80)
            for image, stretched in zip(inputs["images"], array(found), strict=True):
                assert np.median(abs(stretched - image)[image[..., 0] >= 0], axis=0).max() < 1
            batches.on_epoch_end()


@pytest.mark.long
def test_it_learns_from_kept_views_past_a_file_that_is_cut_off(scenes, tmp_path, capsys):
    Image.fromarray(scenes[0].image).save(cut := tmp_path / "cut.png")
    cut.write_bytes(cut.read_bytes()[:300])
    data = draw_scenes(60, SCENE)
    data = data.subset([*data, dataclasses.replace(scenes[0], image=cut)])
    model = small_dinov2()
    assert dinov2.views_an_image(model, model.batches(data, True), Budget(steps=700)) == 2
    options = {"model": model, "learning_rate": 5e-3, "batch_size": 4, "image_size": SCENE}
    krt.training.train_detector(data, scenes[:4], budget=Budget(steps=150), **options)
    assert "cut.png" in capsys.readouterr().err
    found = model.detect(scenes)
    # It is given too few steps to tell the shapes apart.
    best = [
        krt.runtime.boxes.overlaps(s.boxes, f.boxes[:8]) for s, f in zip(scenes, found, strict=True)
    ]
    assert np.concatenate([pairs.max(axis=1) for pairs in best]).mean() > 0.7


@pytest.mark.costly
def test_new_classes_keep_the_edge_heads_rows():
    model = small_dinov2()
    other = krt.pretrained.with_classes(model, ["star", "square"])
    close(other.box_head.classifier.kernel[2], array(model.box_head.classifier.kernel[2]))
    assert other.refinements == 1


def test_a_score_should_be_the_overlap_and_the_box_loss_is_what_that_lacks():
    references = np.array([[[0, 0, 10, 5], [50, 50, 60, 60]]], "float32")
    logits = np.log([[[0.2, 0.8], [0.9, 0.1]]]).astype("float32")
    truth = {"boxes": np.array([[[0, 0, 10, 10]] * 2], "float32")}
    values = (references, logits, 0 * references, np.array([[1, 0]], "int32"), truth)
    tensors = keras.tree.map_structure(keras.ops.convert_to_tensor, values)
    samples = krt.models.Samples(*tensors, BoxCoder(), {})
    close(overlap_class_loss(samples), [-(np.log(0.2 * 0.8) / 2 + np.log(0.9)) / 2])
    close(giou_loss(samples), [2 * (1 - 0.5)])


@pytest.mark.parametrize(
    ("shrunk", "choices", "expected"),
    [
        (1, {}, "dinov2"),
        (0.3, {}, "mobilenetv3"),
        (1, {"preset": "small"}, "mobilenetv3"),
        (1, {"preset": "paper"}, "resnet18"),
        (1, {"weights": "my-resnet18.safetensors"}, "resnet18"),
        (1, {"alternating": True}, "resnet18"),
    ],
)
def test_the_backbone_follows_the_objects_size_unless_a_choice_rules_it_out(
    shrunk, choices, expected, scenes
):
    data = scenes.subset(dataclasses.replace(s, boxes=s.boxes * shrunk) for s in scenes)
    assert FasterRCNNRecipe(Budget(), **choices).backbone_for(data, False, None) == expected


def test_some_near_misses_are_halves_of_their_object():
    sampler = krt.layers.BalancedSampler(8, seed=0)
    assigner = krt.models.TargetAssigner(krt.layers.Matcher(), sampler, near_misses=400)
    box = keras.ops.array([[[0.0, 0.0, 100.0, 100.0]]])
    boxes, _ = assigner.examples({"boxes": box, "labels": keras.ops.array([[0]])}, training=True)
    moves = np.sort(abs(array(boxes - box))[0], axis=1)
    assert 0.1 < np.mean((moves[:, 3] > 50) & (moves[:, 2] < 5)) < 0.25
