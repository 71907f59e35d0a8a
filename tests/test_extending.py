"""The examples of docs/extending.md, and the other ways in that it lists."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.models.parts import seeded
from tests.frameworks import BACKEND, array, close, reloaded
from tests.small_models import small_detector

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text("utf-8")
GIOU, BRANCH, ROTARY = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def example(tmp_path, monkeypatch):
    def example(code, loss):
        assert len(code.splitlines()) < 40
        monkeypatch.chdir(tmp_path)
        names = {"__name__": "example"}
        with seeded(0):
            exec(code, names)
        assert names["history"].history[loss][-1] < names["history"].history[loss][0]
        return names, keras.saving.load_model(*tmp_path.glob("*.keras"))

    return example


@pytest.mark.long
def test_a_giou_loss(example):
    names, loaded = example(GIOU, "loss")
    assert loaded.loss_functions["box_loss"] is names["giou_loss"]


@pytest.mark.long
def test_an_attribute_branch(example):
    names, loaded = example(BRANCH, "size_loss")
    [found] = loaded.detect([names["data"][0].image], min_score=0)
    assert found.extras["size"].shape == (len(found), 2)
    close(found.extras["size"], names["found"].extras["size"], 1e-4)


@pytest.mark.long
def test_rotary_positions_tell_order_and_search_agrees_with_the_graph(example):
    _, model = example(ROTARY, "loss")
    source = np.array([[20, 30, 40, 2]])
    ids, scores = model.generate(source, 3, True, max_length=6, length_penalty=0.0)
    target = np.array([[1, *ids[0, :-1]]])
    logits, swapped = (
        model({"source": s, "target": target}) for s in (source, source[:, [1, 0, 2, 3]])
    )
    assert abs(array(logits) - array(swapped)).max() > 1e-4
    chosen = np.take_along_axis(array(keras.ops.log_softmax(logits))[0], ids.T, axis=1)
    close(scores[0], chosen[ids[0] != 0].sum(), 1e-3)


@keras.saving.register_keras_serializable()
class NoPyramid(keras.layers.Layer):
    def call(self, features, inside):
        return [level[..., :16] for level in features]


@keras.saving.register_keras_serializable()
class OwnMatcher(keras.layers.Layer):
    def call(self, candidates, boxes, labels, ignore):
        return krt.ops.match_boxes(candidates, boxes, labels, ignore, 0.4, 0.4)


@keras.saving.register_keras_serializable()
class OwnRoILayer(keras.layers.Layer):
    def call(self, features, boxes):
        return krt.ops.roi_align(features[:1], boxes, (2, 2), (1 / 8,))


@keras.saving.register_keras_serializable()
class OwnHead(keras.layers.Layer):
    def build(self, shape):
        self.linear = krt.layers.Linear(4 + 4)
        self.linear.build(shape)

    def call(self, regions):
        outputs = self.linear(keras.ops.mean(regions, axis=(2, 3)))
        return outputs[..., :4], outputs[..., None, 4:]


@pytest.mark.costly
def test_parts_written_in_plain_keras_train_and_are_saved(scenes, tmp_path):
    assigner = krt.models.TargetAssigner(OwnMatcher(), krt.layers.BalancedSampler(8))
    parts = {"pyramid": NoPyramid(), "roi_layer": OwnRoILayer(), "box_head": OwnHead()}
    model = small_detector(region_assigner=assigner, **parts)
    model.compile("adamw")
    losses = model.fit(*model.batches(scenes)[0], epochs=20, verbose=0).history["loss"]
    assert losses[-1] < 0.9 * losses[0]
    loaded = reloaded(model, tmp_path)
    assert type(loaded.region_assigner.matcher) is OwnMatcher
    close(*(m.detect([scenes[0].image], 0)[0].boxes for m in (loaded, model)), 1e-3)


@pytest.mark.costly
def test_proposals_and_features_come_in_the_images_own_pixels(detector, scenes):
    image, boxes = scenes[0].image, scenes[0].boxes
    large = np.asarray(krt.data.read_image(image).resize((288, 192)))
    [proposals] = detector.propose([large])
    assert krt.runtime.boxes.overlaps(3 * boxes, proposals).max(axis=1).min() > 0.5
    small, enlarged = detector.roi_features([image, large], [boxes, 3 * boxes])
    assert small.shape == (len(boxes), 7, 7, 16)
    assert np.corrcoef(small.ravel(), enlarged.ravel())[0, 1] > 0.95


@pytest.mark.costly
def test_parts_freeze_by_name():
    model = small_detector()
    model.freeze("rpn", "layer1_*")
    frozen = {
        weight.path.split("/")[0]
        for weight in model.weights
        if weight.name == "kernel" and not weight.trainable
    }
    assert {"layer1_0_conv1", "layer1_0_conv2"} <= frozen
    assert not model.rpn.trainable_weights
    assert model.backbone.get_layer("layer2_0_conv1").trainable_weights
    with pytest.raises(krt.InputError, match="no part 'neck'"):
        model.freeze("neck")


def tensorflow_step(model):
    import tensorflow as tf

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = model.compute_loss(x, y)
        return loss, tape.gradient(loss, model.trainable_variables)

    return step


def torch_step(model):
    def step(x, y):
        model.zero_grad()
        loss = model.compute_loss(x, y)
        loss.backward()
        return loss, [variable.value.grad for variable in model.trainable_variables]

    return step


def jax_step(model):
    import jax

    gradient = jax.jit(jax.value_and_grad(model.stateless_compute_loss, has_aux=True))

    def step(x, y):
        state = (model.trainable_variables, model.non_trainable_variables, model.metrics_variables)
        (loss, (_, others, _)), gradients = gradient(*([v.value for v in s] for s in state), x, y)
        for variable, value in zip(model.non_trainable_variables, others, strict=True):
            variable.assign(value)
        return loss, gradients

    return step


@pytest.mark.long
def test_a_loop_of_ones_own_lowers_the_loss(scenes):
    model, losses = small_detector(), []
    step, batch = globals()[f"{BACKEND}_step"](model), model.batches(scenes)[0]
    for _ in range(6):
        loss, gradients = step(*batch)
        losses.append(float(array(loss)))
        for variable, gradient in zip(model.trainable_variables, gradients, strict=True):
            variable.assign(array(variable) - 0.03 * array(keras.ops.convert_to_tensor(gradient)))
    assert losses[-1] < 0.95 * losses[0]
