import keras
import keras_hub
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.synthetic import draw_scenes
from tests.frameworks import array, close, reloaded
from tests.small_models import small_detector

pytestmark = pytest.mark.ecosystem


def test_a_keras_hub_classifier_is_a_backbone_with_its_own_scaling(tmp_path):
    trunk = keras_hub.models.ResNetBackbone(
        [8], [7], [8, 8, 16], [1, 1, 1], [1, 2, 2], "basic_block"
    )
    converter = keras_hub.layers.ResNetImageConverter(scale=[0.01, 0.02, 0.03], offset=[-1, -2, 0])
    preprocessor = keras_hub.models.ResNetImageClassifierPreprocessor(converter)
    classifier = keras_hub.models.ResNetImageClassifier(trunk, 2, preprocessor)
    model = krt.models.FasterRCNN(["a"], classifier, image_size=64, min_score=0)
    image = draw_scenes(1, (64, 96))[0].image[None].astype("float32")
    assert model.backbone.strides == (8, 16)
    close(model.backbone(image)[-1], array(trunk(converter(image))), 1e-4)
    close(reloaded(model, tmp_path)(image)["boxes"], array(model(image)["boxes"]), 1e-3)


def test_results_convert_to_supervision(detector, scenes):
    [found], [nothing] = detector.detect(scenes[0].image, 0.3), detector.detect(scenes[0].image, 1)
    converted = found.to_supervision()
    assert len(converted) > len(nothing.to_supervision()) == 0
    np.testing.assert_array_equal(converted.xyxy, found.boxes)
    assert converted["class_name"].tolist() == found.names


def test_tensorboard_and_plot_model(scenes, tmp_path):
    import pydot
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    model = small_detector()
    model.compile("adamw")
    model.fit(
        model.batches(scenes, True), callbacks=[keras.callbacks.TensorBoard(tmp_path)], verbose=0
    )
    assert (
        "epoch_rpn_box_loss" in EventAccumulator(str(tmp_path / "train")).Reload().Tags()["tensors"]
    )
    try:
        pydot.Dot().create()
    except OSError:
        pytest.skip("plot_model needs Graphviz")
    keras.utils.plot_model(model, tmp_path / "model.png", show_shapes=True, dpi=40)
    assert krt.data.read_image(tmp_path / "model.png").height > 100
