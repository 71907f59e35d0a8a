import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from tests.small_models import small_detector

pytestmark = pytest.mark.ecosystem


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
