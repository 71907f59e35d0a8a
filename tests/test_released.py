"""Files that releases saved, with the answers that they gave. `tools.save_released` adds more."""

import json

import keras
import numpy as np
import pytest

from tools.save_released import FOLDER, graph_answers, whole_answers


def released(*marks):
    paths = sorted(FOLDER.glob("*.keras"))
    quick = ("0.2.0-faster-rcnn", "0.2.0-transformer")
    return [
        pytest.param(p, id=p.stem, marks=marks if p.stem in quick else (*marks, pytest.mark.long))
        for p in paths
    ]


def opened(path):
    return keras.saving.load_model(path), json.loads(path.with_suffix(".json").read_bytes())


def assert_same(answers, expected):
    assert answers.keys() == expected.keys()
    for name, value in expected.items():
        if name == "lines":
            assert answers[name] == value
        else:
            tolerance = 1e-3 if name.endswith("boxes") else 1e-4  # Boxes are in pixels.
            np.testing.assert_allclose(answers[name], value, 0, tolerance, err_msg=name)


@pytest.mark.parametrize("path", released())
def test_a_released_file_opens_and_answers_as_it_did(path):
    model, then = opened(path)
    assert_same(graph_answers(model, then["inputs"]), then["graph"])


@pytest.mark.parametrize("path", [p for p in released(pytest.mark.costly) if "0.1.0" not in p.id])
def test_a_released_file_detects_or_translates_as_it_did(path):
    model, then = opened(path)
    assert_same(whole_answers(model, then["inputs"]), then["whole"])
