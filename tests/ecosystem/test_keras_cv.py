"""KerasCV 0.9 and KerasHub 0.32, neither of which imports under Keras 3.16."""

import keras_cv
import keras_hub
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.synthetic import draw_scenes
from keras_rcnn_tx.keras_cv import Augmented, from_keras_cv, to_keras_cv
from tests.frameworks import array, close, reloaded
from tests.small_models import small_detector

pytestmark = pytest.mark.keras_cv


@pytest.mark.parametrize("rescales", [True, False])
def test_a_backbone_gets_the_pixels_that_it_expects(rescales, scenes, tmp_path):
    trunk = keras_cv.models.ResNetBackbone(
        stackwise_filters=[64, 8, 16],
        stackwise_blocks=[1, 1, 1],
        stackwise_strides=[1, 2, 2],
        include_rescaling=rescales,
        block_type="basic_block",
    )
    model = krt.models.FasterRCNN(scenes.class_names, trunk, image_size=64, min_score=0)
    image = scenes[0].image[None].astype("float32")
    close(model.backbone(image)[-1], array(trunk(image if rescales else image / 255)), 1e-4)
    close(reloaded(model, tmp_path)(image)["boxes"], array(model(image)["boxes"]), 1e-3)


def test_a_flip_moves_boxes_with_pixels_and_keeps_ignored_boxes_ignored(scenes):
    scenes = scenes.subset(
        krt.data.Sample(s.image, s.size, s.boxes, s.labels, s.labels == 1) for s in scenes
    )
    batches = small_detector().batches(scenes, batch_size=8)
    flip = keras_cv.layers.RandomFlip("horizontal", rate=1.0, bounding_box_format="xyxy")
    (images, targets), (flipped, moved) = batches[0], Augmented(batches, [flip])[0]
    close(flipped, images[:, :, ::-1])
    real, kept = targets["labels"] >= 0, moved["labels"] >= 0
    close(
        moved["boxes"][kept],
        (targets["boxes"][real] * [-1, 1, -1, 1] + [96, 0, 96, 0])[:, [2, 1, 0, 3]],
        1e-3,
    )
    assert moved["labels"][kept].tolist() == targets["labels"][real].tolist()
    assert moved["ignore"][kept].tolist() == (targets["labels"][real] == 1).tolist()


def test_box_augmentation_feeds_fit(scenes):
    model = small_detector()
    layers = [
        keras_cv.layers.JitteredResize((64, 96), (0.8, 1.25), bounding_box_format="xyxy"),
        keras_cv.layers.Mosaic(bounding_box_format="xyxy"),
    ]
    model.compile("adamw")
    losses = model.fit(Augmented(model.batches(scenes, True, 4), layers), epochs=4, verbose=0)
    assert losses.history["loss"][-1] < losses.history["loss"][0]


def test_box_formats_and_drawing_take_our_output(scenes):
    found = krt.data.Detections(
        np.array([[8.0, 4, 40, 24]]), np.array([1]), np.array([0.9]), ("a", "b"), (64, 96)
    )
    images = np.zeros((2, 64, 96, 3), "float32")
    boxes = to_keras_cv([found, found.keeping([])], "rel_yxyx", images)
    close(boxes["boxes"], [[[4 / 64, 8 / 96, 24 / 64, 40 / 96]], [[-1] * 4]])
    _, targets = from_keras_cv({"images": images, "bounding_boxes": boxes}, "rel_yxyx")
    assert targets["labels"].tolist() == [[1], [-1]]
    close(targets["boxes"][0], found.boxes, 1e-4)
    drawn = keras_cv.visualization.draw_bounding_boxes(images, boxes, (255, 0, 0), "rel_yxyx")
    assert drawn[0, 14, 8, 0] == 255
    assert not drawn[1].any()
    predicted = to_keras_cv(small_detector(min_score=0).predict(images, verbose=0), "xywh")
    assert predicted["boxes"].shape == (2, 100, 4)


def test_a_keras_hub_classifier_is_a_backbone_with_its_own_scaling(tmp_path):
    trunk = keras_hub.models.ResNetBackbone(
        [64], [7], [64, 8, 16], [1, 1, 1], [1, 2, 2], "basic_block"
    )
    converter = keras_hub.layers.ResNetImageConverter(scale=[0.01, 0.02, 0.03], offset=[-1, -2, 0])
    preprocessor = keras_hub.models.ResNetImageClassifierPreprocessor(converter)
    classifier = keras_hub.models.ResNetImageClassifier(trunk, 2, preprocessor)
    model = krt.models.FasterRCNN(["a"], classifier, image_size=64, min_score=0)
    image = draw_scenes(1, (64, 96))[0].image[None].astype("float32")
    assert model.backbone.strides == (8, 16)
    close(model.backbone(image)[-1], array(trunk(converter(image))), 1e-4)
    close(reloaded(model, tmp_path)(image)["boxes"], array(model(image)["boxes"]), 1e-3)
    with pytest.raises(krt.InputError, match="does not record its input scaling"):
        krt.models.FasterRCNN(["a"], trunk)
    told = krt.models.adopt_backbone(trunk, mean=(100, 100, 0), std=(100, 50, 100 / 3))
    close(told(image)[-1], array(trunk(converter(image))), 1e-4)
