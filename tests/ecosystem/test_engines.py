"""CTranslate2, LiteRT, and ONNX in int8."""

import pickle

import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx import layers
from keras_rcnn_tx.cli import main
from tests.frameworks import close, randomize
from tests.label_files import write_scenes
from tests.small_models import small_transformer

pytestmark = pytest.mark.ecosystem


@pytest.mark.parametrize("int8", [False, True])
def test_ctranslate2_translates_as_its_model_does(
    int8, translator, translator_file, sentences, tmp_path
):
    for _ in range(2):  # The second replaces the first.
        assert (
            main(
                [
                    "export",
                    str(translator_file),
                    str(tmp_path / "m"),
                    "--format",
                    "ctranslate2",
                    *["--int8"] * int8,
                ]
            )
            == 0
        )
    exported, lines = (
        krt.runtime.load(tmp_path / "m"),
        [*sentences.sources[:40], "", "We have {n} red stars."],
    )
    for beams in (1, 4):
        pairs = zip(
            exported.translate(lines, beams), translator.translate(lines, beams), strict=True
        )
        assert sum(theirs != ours for theirs, ours in pairs) <= 2 * int8
    assert pickle.loads(pickle.dumps(exported)).translate(lines[0], 2) == translator.translate(
        lines[0], 2
    )


KINDS = {
    "marian": lambda: {
        "pre_norm": False,
        "positions": layers.PositionalEncoding(interleaved=False),
        "feed_forward": layers.FeedForward(64, "silu"),
        "embedding": layers.TokenEmbedding(1, 32, use_bias=True),
    },
    "t5": lambda: {
        "attention": layers.MultiHeadAttention(2, 24, use_bias=False, scale=1.0),
        "feed_forward": layers.FeedForward(64, "gelu_tanh", use_bias=False, gated=True),
        "add_norm": layers.AddNorm(0, True, rms=True, epsilon=1e-6),
        "positions": layers.RelativePositionBias(2),
        "embedding": layers.TokenEmbedding(1, 32, scale=1.0, logit_scale=0.2),
        "tie_output": False,
        "special_ids": (0, 0, 1),
    },
}


@pytest.mark.parametrize("kind", KINDS)
def test_ctranslate2_has_each_kind_of_block(kind, tmp_path):
    model = small_transformer(30, **KINDS[kind]())
    randomize(model, scale=0.1)
    model.export(tmp_path / "m", "ctranslate2")
    source = [5, 9, 7, 20, model.end_id]
    [[(theirs, _)]] = krt.runtime.engines.CTranslate2(tmp_path / "m").search([source], 1, None)
    assert theirs == [token for token in model.generate([source])[0] if token != model.end_id]


@pytest.mark.parametrize("kind", KINDS)
def test_one_large_column_in_the_output_layer_does_not_spoil_int8(kind, tmp_path):
    model = small_transformer(30, **KINDS[kind]() | {"tie_output": False})
    randomize(model, scale=0.1)
    decoder, table = model.decoder, model.embedding.table.kernel
    norm = decoder.norm if decoder.final_norm else decoder.blocks[-1].feed_forward_norm.norm
    factors = np.array([300] + [1] * 31, "float32")
    table.assign(table.numpy() * factors)
    for weight in norm.weights:
        weight.assign(weight.numpy() / factors)

    def log_probabilities(int8):
        model.export(tmp_path / "m", "ctranslate2", int8=int8)
        tokens = [list(map(str, range(3, 30)))]
        engine = krt.runtime.engines.CTranslate2(tmp_path / "m").translator()
        return np.array(engine.score_batch(tokens, tokens)[0].log_probs)

    assert abs(log_probabilities(True) - log_probabilities(False)).mean() < 0.03


def test_what_ctranslate2_cannot_express_is_refused_by_name(tmp_path):
    @keras.saving.register_keras_serializable()
    class Rotary(layers.MultiHeadAttention):
        pass

    models = {
        "your own Rotary": small_transformer(attention=Rotary(2, 16)),
        "activation elu": small_transformer(feed_forward=layers.FeedForward(8, "elu")),
        "LSTMTranslator": krt.models.LSTMTranslator(12, width=8),
    }
    for words, model in models.items():
        with pytest.raises(krt.InputError, match=words):
            model.export(tmp_path / "m", "ctranslate2")
    assert not list(tmp_path.iterdir())


def test_int8_onnx_is_smaller_and_says_what_it_loses(
    detector, detector_file, scenes, tmp_path, capsys
):
    arguments = ["export", str(detector_file), str(tmp_path / "m.onnx"), "--int8"]
    assert main(arguments) == 2
    assert main([*arguments, "--calibrate", str(write_scenes(tmp_path / "data", scenes))]) == 0
    assert "before and" in capsys.readouterr().err
    assert b"QuantizeLinear" in (tmp_path / "m.onnx").read_bytes()
    exported = pickle.loads(pickle.dumps(krt.runtime.load(tmp_path / "m.onnx")))
    before, after = (
        krt.evaluation.evaluate_detector(m, scenes)["ap"] for m in (detector, exported)
    )
    assert after > before - 0.01 > 0.3


@pytest.mark.parametrize("int8", [False, pytest.param(True, marks=pytest.mark.costly)])
def test_litert_detects_as_its_model_does(int8, detector, scenes, tmp_path):
    detector.export(tmp_path / "m.tflite", int8=int8)
    assert b"Flex" not in (tmp_path / "m.tflite").read_bytes()
    images = [scenes[0].image, scenes[1].image.swapaxes(0, 1)]
    pairs = zip(
        krt.runtime.load(tmp_path / "m.tflite").detect(images, 0.3),
        detector.detect(images, 0.5),
        strict=True,
    )
    for theirs, ours in pairs:
        close(
            np.sort(theirs.boxes[: len(ours)], axis=0),
            np.sort(ours.boxes, axis=0),
            1 if int8 else 1e-2,
        )
        assert len(ours)
