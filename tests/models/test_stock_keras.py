"""What comes with Keras works on these models."""

import csv
import io
import sys

import keras
import numpy as np
import pytest
from PIL import Image

import keras_rcnn_tx as krt
from tests.frameworks import BACKEND, array, close, reloaded
from tests.small_models import small_detector, small_transformer


@pytest.mark.costly
@pytest.mark.parametrize(
    ("name", "module"),
    [("ResNet50", "resnet"), ("MobileNetV2", "mobilenet_v2"), ("MobileNetV3Small", "mobilenet_v3")],
)
def test_an_application_gives_a_pyramid_with_its_own_scaling(name, module, scenes, tmp_path):
    trunk = getattr(keras.applications, name)(include_top=False, weights=None, name="trunk")
    for layer in trunk.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    image = scenes[0].image[None].astype("float32")
    scaled = getattr(keras.applications, module).preprocess_input(image.copy())
    trunk(scaled, training=True)  # With usable statistics, the last map depends on the pixels.
    model = krt.models.FasterRCNN(["a"], trunk, image_size=64, min_score=0)
    assert model.backbone.strides == (8, 16, 32)
    assert not any(w.name == "gamma" for w in model.backbone.trainable_weights)
    close(model.backbone(image)[-1], array(trunk(scaled)), 1e-2)
    close(reloaded(model, tmp_path).backbone(image)[0], array(model.backbone(image)[0]))


@pytest.mark.costly
def test_an_application_without_its_preprocessing_asks_for_the_scaling():
    trunk = keras.applications.MobileNetV3Small(
        include_top=False, weights=None, include_preprocessing=False
    )
    with pytest.raises(krt.InputError, match="adopt_backbone"):
        krt.models.FasterRCNN(["a"], trunk)
    backbone = krt.models.adopt_backbone(trunk, mean=(127.5,) * 3, std=(127.5,) * 3)
    assert (backbone.strides, tuple(backbone.std)) == ((4, 8, 16, 32), (127.5,) * 3)


@pytest.mark.costly
def test_stock_callbacks_log_stop_and_resume(sentences, tmp_path):
    tokenizer = krt.data.Tokenizer.train(sentences[:60])

    def fit(*callbacks):
        model = small_transformer(tokenizer)
        model.compile(keras.optimizers.SGD(0.0))
        backup = keras.callbacks.BackupAndRestore(tmp_path / "backup")
        log = keras.callbacks.CSVLogger(tmp_path / "log.csv", append=True)
        batches, held_out = model.batches(sentences[:60], True), model.batches(sentences[60:70])
        model.fit(batches, None, None, 9, 0, [backup, log, *callbacks], validation_data=held_out)

    def fail(epoch, logs):
        if epoch == 2:
            raise OSError("power cut")

    with pytest.raises(OSError, match="power cut"):
        fit(keras.callbacks.LambdaCallback(on_epoch_begin=fail))
    best = keras.callbacks.ModelCheckpoint(tmp_path / "m.keras", save_best_only=True)
    fit(keras.callbacks.EarlyStopping(patience=1, min_delta=1e-3), best)
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [row["epoch"] for row in rows] == ["0", "1", "2", "3"]
    assert float(rows[0]["val_accuracy"]) >= 0
    assert keras.saving.load_model(tmp_path / "m.keras").tokenizer.model == tokenizer.model


def test_summary_names_the_parts(detector, translator):
    for model, part in ((detector, "RPN"), (translator, "Encoder")):
        lines = []
        model.summary(print_fn=lines.append, line_length=150)
        assert part in "".join(lines)


def test_a_result_shows_itself_in_a_notebook_and_holds_no_pixels_elsewhere(
    detector, scenes, monkeypatch
):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    assert detector.detect(scenes[0].image)[0].picture is None
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    drawn, plain = (detector.detect(scenes[0].image, floor)[0]._repr_png_() for floor in (0.3, 1))
    assert Image.open(io.BytesIO(drawn)).size == (640, 427)
    assert np.any(np.asarray(Image.open(io.BytesIO(drawn))) != Image.open(io.BytesIO(plain)))


@pytest.mark.long
@pytest.mark.skipif(BACKEND != "tensorflow", reason="Only its steps have XLA islands.")
@pytest.mark.parametrize(("jit_compile", "uses_xla"), [("auto", True), (False, False)])
def test_jit_compile_false_keeps_xla_out_of_the_whole_step(jit_compile, uses_xla, scenes):
    import tensorflow as tf

    model = small_detector(
        roi_layer=krt.layers.RoIPooling(2, 1 / 16),
        backbone=krt.models.ResNet(10, (16,), width=8),
        rpn=None,
    )
    model.compile(jit_compile=jit_compile)
    batch = model.batches(scenes)[0]
    assert np.isfinite(model.train_on_batch(*batch, return_dict=True)["loss"])
    graph = tf.function(model.train_step, autograph=False).get_concrete_function(batch).graph
    assert (b"Xla" in graph.as_graph_def().SerializeToString()) == uses_xla
