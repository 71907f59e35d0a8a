import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.resizing import pad_images
from keras_rcnn_tx.models.detection import set_loss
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


def test_padding_leaves_the_detections_unchanged_and_they_survive_saving(scenes, tmp_path):
    model, odd = small_detr(), scenes[0].image[:51, :75].astype("float32")
    padded = reloaded(model, tmp_path)(pad_images([odd], (70, 100)))
    for key, value in model(odd[None]).items():
        close(padded[key], array(value), 1e-3)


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
