import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.synthetic import draw_scenes
from keras_rcnn_tx.models.parts import named_layers
from keras_rcnn_tx.runtime.arrays import pad_images
from tests.frameworks import BACKEND, array, close, reloaded
from tests.small_models import small_detector

LOSSES = ["rpn_class_loss", "rpn_box_loss", "class_loss", "box_loss"]


@pytest.fixture
def batch(detector, scenes):
    return detector.batches(scenes, batch_size=4)[0]


def test_it_learns_the_drawn_shapes(detector, scenes):
    assert krt.evaluation.evaluate_detector(detector, scenes)["ap50"] > 0.7


@pytest.mark.long
def test_calling_and_predicting_agree_whatever_training_is(detector, batch):
    called, predicted = detector(batch[0]), detector.predict(batch[0], verbose=0)
    assert predicted["num_detections"].min() > 0
    for key, value in called.items():
        close(value, predicted[key], 1e-3)
    assert set(small_detector()(batch[0], training=True)) == set(predicted)


@pytest.mark.long
def test_an_odd_image_gives_the_same_detections_alone_and_in_a_padded_batch(detector):
    odd, large = draw_scenes(1, (61, 75))[0].image, draw_scenes(1, (99, 130))[0].image
    alone = detector.predict_on_batch(odd[None].astype("float32"))
    padded = detector.predict_on_batch(pad_images([large, odd], (113, 150)))
    assert alone["num_detections"][0] > 0
    for key, value in alone.items():
        close(padded[key][1], value[0], 1e-3)


@pytest.mark.long
@pytest.mark.parametrize("pool", [krt.layers.RoIPooling, krt.layers.RoIAlign])
def test_a_box_at_the_edge_reads_no_padding(pool):
    model = small_detector()
    image, box = draw_scenes(1, (64, 96))[0].image, np.array([[[80.0, 50, 96, 64]]], "float32")
    alone, padded = (
        pool(7, [1 / 8])(model.feature_maps(pad_images([image], canvas))[:1], box)
        for canvas in ((64, 96), (99, 130))
    )
    close(padded, array(alone), 1e-4)


def test_detect_answers_in_the_original_pixels_of_paths_and_arrays(detector, scenes, tmp_path):
    image = scenes[0].image
    krt.data.read_image(image).resize((288, 192)).save(tmp_path / "large.png")
    small, large = detector.detect([image, tmp_path / "large.png"], min_score=0.3)
    assert large.image_size == (192, 288)
    assert array(krt.ops.pairwise_iou(small.boxes[:1] * 3, large.boxes)).max() > 0.85
    assert len(detector.detect(image, min_score=0)[0]) > len(detector.detect(image)[0])


@pytest.mark.parametrize(
    ("change", "hint"),
    [(lambda x: x / 255, "times 255"), (lambda x: x.transpose(2, 0, 1), "channels last")],
)
def test_pixels_in_another_convention_are_refused(detector, scenes, change, hint):
    with pytest.raises(krt.InputError, match=hint):
        detector.detect([change(scenes[0].image)])
    with pytest.raises(krt.InputError, match=hint):
        detector.predict(change(scenes[0].image)[None])


@pytest.mark.long
def test_fit_logs_the_four_losses_and_validates_the_same_each_time(detector_file, batch):
    model = keras.saving.load_model(detector_file)
    logs = model.fit(*batch, validation_data=batch, verbose=0).history
    assert set(logs) == {prefix + name for prefix in ("", "val_") for name in ["loss", *LOSSES]}
    assert logs["loss"][0] == pytest.approx(sum(logs[name][0] for name in LOSSES), rel=1e-5)
    assert model.evaluate(*batch, verbose=0, return_dict=True)["loss"] == pytest.approx(
        logs["val_loss"][0]
    )
    doubled = model.evaluate(*batch, sample_weight=np.full(4, 2.0), verbose=0, return_dict=True)
    assert doubled["loss"] == pytest.approx(2 * logs["val_loss"][0], rel=1e-5)
    assert float(array(model.compute_loss(*batch, training=False))) == pytest.approx(
        logs["val_loss"][0], rel=1e-4
    )


@pytest.mark.long
@pytest.mark.parametrize("boxes", [0, 2])
def test_a_batch_with_no_objects_trains_to_finite_weights(batch, boxes):
    model = small_detector()
    model.compile(keras.optimizers.SGD(0.1))
    targets = {
        "boxes": np.full((4, boxes, 4), np.nan, "float32"),
        "labels": np.full((4, boxes), -1),
    }
    logs = model.train_on_batch(batch[0], targets, return_dict=True)
    assert logs["box_loss"] == logs["rpn_box_loss"] == 0 < logs["class_loss"]
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.long
def test_training_and_inference_compile_whole_under_xla(detector, detector_file, batch):
    model = keras.saving.load_model(detector_file)
    model.compile("adamw", jit_compile=True)
    close(model.predict(batch[0], verbose=0)["boxes"], array(detector(batch[0])["boxes"]), 1e-2)
    assert np.isfinite(model.fit(*batch, verbose=0).history["loss"][0])
    assert model.jit_compile == (BACKEND != "torch")


@pytest.mark.long
def test_fit_takes_the_frameworks_own_loader_with_changing_shapes(batch):
    images, targets = batch
    batches = [(images[:, :, :width], targets) for width in (80, 80, 96)]
    if BACKEND == "torch":
        import torch

        loader = torch.utils.data.DataLoader(batches, batch_size=None)
    elif BACKEND == "tensorflow":
        import tensorflow as tf

        specs = (
            tf.TensorSpec((4, 64, None, 3)),
            tf.nest.map_structure(tf.type_spec_from_value, targets),
        )
        loader = tf.data.Dataset.from_generator(lambda: batches, output_signature=specs)
    else:
        loader = (batch for batch in batches)
    model = small_detector()
    model.compile("adamw")
    model.fit(loader, verbose=0)
    assert int(array(model.optimizer.iterations)) == 3


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("labels", lambda labels: labels + 3, "Labels run from 0 to 2"),
        ("boxes", lambda boxes: boxes / 100, "in pixels"),
        ("boxes", lambda boxes: boxes[..., ::-1], "no area"),
    ],
)
def test_wrong_targets_are_refused_before_training(detector, batch, key, change, message):
    with pytest.raises(krt.InputError, match=message):
        detector.fit(batch[0], {**batch[1], key: change(batch[1][key])})


@pytest.mark.parametrize("argument", [{"loss": "mse"}, {"metrics": ["accuracy"]}])
def test_what_compile_would_ignore_is_refused(detector, argument):
    with pytest.raises(ValueError, match="built in"):
        detector.compile("adamw", **argument)


@pytest.mark.long
def test_the_filter_can_change_after_training_and_is_saved(detector_file, batch, tmp_path):
    model = keras.saving.load_model(detector_file)
    before = model.predict(batch[0], verbose=0)["num_detections"]
    model.min_score, model.nms_threshold, model.class_agnostic_nms, model.max_detections = (
        0.0,
        0.9,
        True,
        15,
    )
    assert before.min() < 15
    assert model.predict(batch[0], verbose=0)["num_detections"].tolist() == [15] * 4
    loaded = reloaded(model, tmp_path)
    assert (
        loaded.min_score,
        loaded.nms_threshold,
        loaded.class_agnostic_nms,
        loaded.max_detections,
    ) == (0, 0.9, True, 15)


@keras.saving.register_keras_serializable("tests")
def giou_loss(samples):
    return samples.average(1 - krt.ops.generalized_iou(samples.boxes, samples.true_boxes), True)


def test_every_argument_survives_saving(tmp_path):
    assigner = krt.models.TargetAssigner(
        krt.layers.Matcher(0.6, 0.2), krt.layers.BalancedSampler(9, seed=3)
    )
    settings = {"category_ids": [7, 0], "antialias": False, "seed": 11, "name": "mine"}
    model = small_detector(
        ["a b", "ü"],
        anchor_assigner=assigner,
        roi_layer=krt.layers.RoIAlign((3, 2), 1 / 8, aligned=False),
        losses={"box_loss": giou_loss},
        dtype="mixed_bfloat16",
        **settings,
    )
    model.rpn.hidden[0].trainable = False
    loaded = reloaded(model, tmp_path)
    assert {name: getattr(loaded, name) for name in settings} == settings
    assert (loaded.class_names, loaded.image_size) == (["a b", "ü"], (64, 96))
    assert (loaded.anchor_assigner.matcher.background_iou, loaded.anchor_assigner.sampler.seed) == (
        0.2,
        3,
    )
    assert (loaded.roi_layer.output_size, loaded.roi_layer.aligned) == ((3, 2), False)
    assert loaded.rpn.anchors.sizes == ((16,), (26,))
    assert loaded.loss_functions["box_loss"] is giou_loss
    assert {layer.compute_dtype for _, layer in named_layers(loaded) if layer.weights} == {
        "bfloat16"
    }
    assert [w.trainable for w in loaded.weights] == [w.trainable for w in model.weights]


def test_a_seed_fixes_the_first_weights():
    def last(seed):
        return krt.models.FasterRCNN(
            ["a"], krt.models.ResNet(10, width=4), seed=seed
        ).get_weights()[-2]

    assert (last(1) == last(1)).all()
    assert (last(1) != last(2)).any()


@pytest.mark.long
def test_the_papers_form_trains_on_any_keras_model_and_saves(batch, tmp_path):
    convolutions = [keras.layers.Conv2D(4, 4, 4, activation="relu") for _ in range(2)]
    own = keras.Sequential(
        [keras.Input((None, None, 3)), keras.layers.Rescaling(1 / 255), *convolutions]
    )
    model = krt.models.FasterRCNN(["a", "b", "c"], own, form="paper", image_size=64, seed=0)
    assert (model.pyramid, model.rpn.anchors.per_cell, model.rpn.channels) == (None, 9, 512)
    assert isinstance(model.roi_layer, krt.layers.RoIPooling)
    model.compile(keras.optimizers.AdamW(1e-3))
    losses = model.fit(*batch, epochs=8, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    close(reloaded(model, tmp_path)(batch[0])["confidence"], array(model(batch[0])["confidence"]))


@pytest.mark.costly
def test_the_score_callback_feeds_early_stopping_in_any_order(detector_file, scenes):
    model = keras.saving.load_model(detector_file)
    stop = keras.callbacks.EarlyStopping("val_ap", mode="max", min_delta=1, patience=1)
    callbacks = [stop, krt.evaluation.DetectionScore(scenes)]
    history = model.fit(
        model.batches(scenes, training=True), epochs=5, callbacks=callbacks, verbose=0
    )
    assert len(history.history["val_ap50"]) == 2
