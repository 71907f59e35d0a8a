"""`backend.while_loop`, which on torch replays the calls of its first round."""

import keras
import pytest
from keras import ops

import keras_rcnn_tx as krt
from keras_rcnn_tx import backend
from tests.frameworks import BACKEND, array
from tests.small_models import small_transformer

on_torch = pytest.mark.skipif(BACKEND != "torch", reason="other backends compile the loop")


def after(rounds, step, *state):
    def body(count, *state):
        return count + 1, *step(count, *state)

    _, *state = backend.while_loop(
        lambda count, *_: count < rounds, body, (ops.array(0), *state), replay=True
    )
    return [array(part).tolist() for part in state]


def test_one_tensor_in_two_places_becomes_two():
    one = ops.array(1)
    assert after(6, lambda _, a, b: (b, a + b), one, one) == [13, 21]


def test_a_constant_that_is_written_to_starts_afresh_in_each_round():
    def step(count, _):
        return [ops.scatter(ops.reshape(count, (1, 1)), ops.ones(1), (4,))]

    assert after(3, step, ops.zeros(4)) == [[0, 0, 1, 0]]


def test_a_slice_moves_with_the_round():
    ramp = ops.arange(5, dtype="float32")
    assert after(4, lambda i, total: [total + ops.slice(ramp, [i], [1])], ops.zeros(1)) == [[6]]


@on_torch
def test_python_may_branch_on_a_value():
    assert after(5, lambda i, x: [x + 1 if i % 2 else x * 2], ops.array(1)) == [14]


@on_torch
def test_a_search_runs_its_layers_once_and_not_for_each_token(translator, sentences, monkeypatch):
    block, calls = translator.decoder.block, []
    plain = block.call
    monkeypatch.setattr(block, "call", lambda *a, **k: calls.append(1) or plain(*a, **k))
    for beams in (1, 4):
        assert len(translator.translate(sentences[0][0], beams).split()) > 2
    assert len(calls) == 2


@on_torch
def test_it_runs_in_torchs_inference_mode(translator, sentences):
    import torch

    with torch.inference_mode():
        found = translator.translate(sentences[0][0])
    assert found == translator.translate(sentences[0][0])


@on_torch
def test_a_layer_of_the_users_own_runs_for_every_token():
    calls = []

    @keras.saving.register_keras_serializable()
    class Counting(krt.layers.FeedForward):
        def call(self, inputs):
            calls.append(1)
            return super().call(inputs)

    model = small_transformer(feed_forward=Counting(8))
    calls.clear()
    tokens = model.generate([[5, 6, 2]], max_length=6).shape[1]
    assert tokens > 2
    assert len(calls) == 1 + tokens  # the encoder's, and one for each step
