"""The examples of docs/layers.md: each core layer in a model of the reader's own."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_rcnn_tx import layers
from keras_rcnn_tx.runtime.boxes import overlaps
from tests.frameworks import array, close

PAGE = (Path(__file__).parents[2] / "docs/layers.md").read_text("utf-8")
EXAMPLES = dict(re.findall(r"## (\w+)\n.*?```python\n(.*?)```", PAGE, re.DOTALL))


def trained(name, tmp_path):
    """Run an example, see that it learns and that its model reloads, and return its names."""
    names = {"__name__": "example"}
    keras.utils.set_random_seed(0)
    exec(EXAMPLES[name], names)
    losses = names["history"].history["loss"]
    assert losses[-1] < 0.9 * losses[0]
    names["model"].save(tmp_path / "m.keras")
    assert (
        keras.saving.load_model(tmp_path / "m.keras").count_params()
        == names["model"].count_params()
    )
    return names


def test_linear_finds_the_rule(tmp_path):
    kernel, bias = trained("Linear", tmp_path)["model"].get_weights()
    close([*kernel[0], *bias], [2, -3, 1], 1e-2)


@pytest.mark.long
def test_roi_pooling_feeds_a_classifier(tmp_path):
    assert trained("RoIPooling", tmp_path)["pooled"].shape == (None, 1, 5, 5, 16)


@pytest.mark.long
def test_an_rpn_learns_to_propose_the_objects(tmp_path):
    names = trained("RPN", tmp_path)
    proposals = names["proposer"].predict(names["pixels"], verbose=0)
    best = [overlaps(s.boxes, p).max(1) for s, p in zip(names["scenes"], proposals, strict=True)]
    assert np.mean(np.concatenate(best) > 0.5) > 0.7


@pytest.mark.long
def test_attention_never_looks_at_an_embeddings_padding(tmp_path):
    model = trained("MultiHeadAttention", tmp_path)["model"]
    close(model(np.array([[3, 7, 0, 0]])), array(model(np.array([[3, 7]]))), 1e-4)


@pytest.mark.long
def test_positions_let_attention_reverse_a_sequence(tmp_path):
    model = trained("PositionalEncoding", tmp_path)["model"]
    assert array(model(np.array([[1, 2, 3, 4, 5]]))).argmax(-1).tolist() == [[5, 4, 3, 2, 1]]


@pytest.mark.parametrize("side", [32, None])
def test_an_rpn_takes_its_stride_from_the_graph(side):
    images = keras.Input((side, side, 3))
    features = keras.layers.Conv2D(4, 3, 4, "same")(images)
    model = keras.Model(images, layers.RPN(channels=4, proposals=20)(features)["proposals"])
    assert array(model(np.ones((1, 32, 32, 3), "float32"))).max() == 32
    with pytest.raises(ValueError, match="has the stride 4"):
        layers.RPN(layers.Anchors(strides=[16]))(features)
