"""What a model brought from transformers' processor or tokenizer goes into its export."""

import json

import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.synthetic import draw_scenes
from keras_rcnn_tx.runtime.text.added_tokens import AddedTokensTokenizer
from tests.ecosystem.test_export import assert_same, run
from tests.small_models import small_detr, small_transformer

pytestmark = [pytest.mark.ecosystem, pytest.mark.costly]


def test_a_detrs_frame_and_padding(tmp_path):
    resizing = {"rule": "within", "upright": True, "resample": 3}
    model = small_detr(resizing=resizing, padded_size=(100, 70), boxes_on_padding=True)
    model.export(tmp_path / "m.onnx")
    images = [draw_scenes(1, size)[0].image for size in ((70, 99), (150, 61))]
    assert_same(model, tmp_path / "m_detect.py", images=images)


def test_added_tokens(sentences, tmp_path):
    flags = {"normalized": True, "single_word": False, "lstrip": False, "rstrip": False}
    added = json.dumps([{"id": 9, "content": "a star", **flags}])
    pieces = krt.data.Tokenizer.train(sentences[:99], 400).model
    model = small_transformer(AddedTokensTokenizer(pieces, (0, 1, 2), added, close_up=True))
    model.export(tmp_path / "m", beam_size=1)
    lines = ["We see a star."]
    assert run(tmp_path / "m/translate.py", lines=lines) == model.translate(lines, 1)
