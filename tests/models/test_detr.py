import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.models.detection import set_loss
from keras_rcnn_tx.runtime.arrays import pad_images
from tests.frameworks import array, close, reloaded
from tests.small_models import small_detr


def test_the_set_loss_on_paper():
    boxes = keras.ops.array([[[0.5, 0.5, 0.9, 0.9], [0, 0, 0.2, 0.4], [0.3, 0.6, 0.4, 0.7]]])
    truth = {
        "boxes": [[[0, 0, 0.4, 0.4], [0.5, 0.5, 1, 1]]],
        "labels": [[0, 0]],
        "ignore": [[False, True]],
    }
    logits = keras.ops.log(keras.ops.array([[[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]]]))
    matches = set_loss.match_queries(
        logits, boxes, {k: keras.ops.array(v) for k, v in truth.items()}
    )
    assert array(matches.true_labels).tolist() == [[-1, 0, 1]]
    close(set_loss.set_class_loss(matches), [-(np.log(0.5) + 0.1 * np.log(0.8)) / 1.1])
    close(set_loss.set_box_loss(matches), [5 * (0.1 + 0.2)])
    close(set_loss.set_giou_loss(matches), [2 * 0.5])


@pytest.mark.long
def test_padding_leaves_the_detections_unchanged_and_they_survive_saving(scenes, tmp_path):
    model, odd = small_detr(), scenes[0].image[:51, :75].astype("float32")
    padded = reloaded(model, tmp_path)(pad_images([odd], (70, 100)))
    for key, value in model(odd[None]).items():
        close(padded[key], array(value), 1e-3)


@pytest.mark.long
def test_it_learns_its_training_images_through_fit(scenes):
    model, few = small_detr(), scenes.subset(scenes.samples[:4])
    model.compile(
        keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(3e-3, 200), global_clipnorm=1)
    )
    images, targets = keras.tree.map_structure(
        lambda x: np.concatenate([x] * 200), model.batches(few, batch_size=4)[0]
    )
    logs = model.fit(images, targets, batch_size=4, shuffle=False, verbose=0).history
    assert set(logs) == {"loss", "class_loss", "box_loss", "giou_loss"}
    assert krt.evaluation.evaluate_detector(model, few)["ap50"] > 0.5


def test_the_recipe_refuses_more_objects_than_queries(scenes):
    with pytest.raises(krt.InputError, match="up to 1 objects"):
        krt.training.train_detector(scenes, model=small_detr(queries=1))


@pytest.mark.long
def test_fixed_padding_is_the_same_as_an_image_with_a_border_of_the_mean(scenes, tmp_path):
    plain, image = small_detr(), scenes[0].image[:50, :85].astype("float32")
    model = small_detr(padded_size=(64, 96), boxes_on_padding=True)
    model.set_weights(plain.get_weights())
    bordered = np.full((1, 64, 96, 3), plain.backbone.mean, "float32")
    bordered[0, :50, :85] = image
    expected, model = plain(bordered), reloaded(model, tmp_path)
    for canvas in ((50, 85), (96, 128)):
        found = model(pad_images([image], canvas))
        close(found["confidence"], array(expected["confidence"]), 1e-4)
        close(found["boxes"], array(expected["boxes"]).clip(0, (85, 50, 85, 50)), 1e-2)


def test_a_new_image_size_ends_stretching_and_scales_the_padding():
    model = small_detr(image_size=(64, 64), resizing={"rule": "stretch"}, padded_size=(64, 96))
    assert model.resize.size((100, 200)) == (64, 64)
    model.image_size = (96, 128)
    assert (model.resize.size((100, 200)), model.padded_size) == ((64, 128), (128, 192))
