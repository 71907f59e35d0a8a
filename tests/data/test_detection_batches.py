import dataclasses

import numpy as np
import pytest

from keras_rcnn_tx import InputError
from keras_rcnn_tx.data import Augmentation, DetectionBatches, DetectionData, Resize, Sample
from keras_rcnn_tx.data.batches import Steps
from keras_rcnn_tx.data.detection.sizing import choose_strides
from keras_rcnn_tx.data.synthetic import draw_scenes


def painted(count):
    """Black images of several shapes, each with a box whose left half is red and right half white."""
    rng, samples = np.random.default_rng(0), []
    for _ in range(count):
        height, width = rng.integers(80, 400, 2).tolist()
        box = (
            np.array([width, height] * 2) * rng.uniform([0, 0, 0.6, 0.6], [0.4, 0.4, 1, 1])
        ).astype(int)
        image = np.zeros((height, width, 3), "uint8")
        image[box[1] : box[3], box[0] : box[2]] = 255
        image[:, : (box[0] + box[2]) // 2, 1:] = 0
        samples.append(
            Sample(
                image,
                (height, width),
                box[None].astype("float32"),
                np.array([0]),
                np.array([False]),
            )
        )
    return DetectionData(samples, ["a"])


@pytest.mark.parametrize(
    "augmentation", [None, Augmentation(), Augmentation(2, 1.5, 0.3, 1, True, True)]
)
def test_boxes_follow_painted_pixels(augmentation):
    checked = 0
    for images, targets in DetectionBatches(painted(60), Resize(96, 200), 2, augmentation, seed=0):
        for image, [box], [label] in zip(images, targets["boxes"], targets["labels"], strict=True):
            rows, columns = np.nonzero(image[..., 0] > 128)
            if label == 0 and len(rows):
                np.testing.assert_allclose(
                    [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], box, atol=1.01
                )
                checked += 1
    assert checked > 50


def test_the_default_never_mirrors():
    for [image], _ in DetectionBatches(painted(40), Resize(96, 200), 1, Augmentation(), seed=0):
        red, white = (np.nonzero(image[..., channel] > 128)[1] for channel in (0, 1))
        assert not len(white) or red.mean() <= white.mean()


def test_training_covers_every_image_in_one_shape_and_a_new_order_each_epoch():
    batches = DetectionBatches(painted(21), Resize(96, 200), 4, Augmentation(), seed=0)
    first = [group.indices.tolist() for group in batches.plan]
    assert set(np.ravel(first)) == set(range(21))
    assert len({images.shape for images, _ in batches}) == 1
    steps = Steps(batches)
    batches.on_epoch_end()
    assert [group.indices.tolist() for group in batches.plan] != first
    assert (steps[len(batches) + 1][0] == batches[1][0]).all()


def test_a_few_upright_images_share_the_wide_ones_canvas_unless_crops_are_ruled_out():
    wide, upright = draw_scenes(9, (96, 160)), draw_scenes(1, (160, 96))
    data, resize = wide.subset([*wide, *upright]), Resize(96, 160)
    for shift, shapes in ((0.1, {(96, 160)}), (0, {(96, 160), (160, 96)})):
        batches = DetectionBatches(data, resize, 2, Augmentation(shift=shift))
        assert {bucket.shape for bucket in batches.buckets} == shapes


def test_long_images_of_both_orientations_have_a_canvas_each():
    wide, upright = draw_scenes(5, (96, 160)), draw_scenes(5, (160, 96))
    batches = DetectionBatches(wide.subset([*wide, *upright]), Resize(96, 160), 2, Augmentation())
    assert {images.shape[1:3] for images, _ in batches} == {(96, 160), (160, 96)}


def test_photos_of_any_size_fall_on_few_canvases():
    resize, sizes = (
        Resize(800, 1333),
        np.random.default_rng(0).integers(20, 4000, (500, 2)).tolist(),
    )
    assert len({resize.canvas(resize.size(size)) for size in sizes}) == 7


@pytest.mark.parametrize(("scale", "strides"), [(1, (8, 16)), (6, (8, 16, 32))])
def test_the_last_stage_is_only_for_large_objects(scale, strides, scenes):
    assert choose_strides(scenes, Resize(96 * scale, 160 * scale), fine=False) == strides


def test_classes_match_by_name():
    data = painted(1)
    assert data.with_classes(["b", "a"])[0].labels.tolist() == [1]
    with pytest.raises(InputError, match="lacks: a"):
        data.with_classes(["b"])


def test_holding_out_leaves_a_rare_class_in_training(scenes):
    rare = Sample(
        scenes[0].image, scenes[0].size, np.ones((1, 4)), np.array([3]), np.array([False])
    )
    data = DetectionData([*scenes, rare], [*scenes.class_names, "rare"])
    for seed in range(20):
        rest, held = data.hold_out(0.2, seed)
        assert rare in rest.samples
        assert len(rest) + len(held) == 21 > len(rest)


def test_an_unreadable_image_is_named_once_and_teaches_no_boxes(tmp_path, capsys):
    broken = dataclasses.replace(painted(1)[0], image=tmp_path / "gone.jpg")
    batches = DetectionBatches(DetectionData([broken], ["a"]), Resize(64, 96), 1, Augmentation())
    assert [batches[0][1]["labels"].tolist() for _ in range(2)] == [[[-1]]] * 2
    assert capsys.readouterr().err.count("gone.jpg") == 1
