"""Files that earlier releases saved, with the answers that they gave then."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest

from tests.frameworks import close

FILES = sorted((Path(__file__).parent / "released").glob("*.keras"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_released_file_opens_and_answers_as_it_did(path):
    model, then = keras.saving.load_model(path), json.loads(path.with_suffix(".json").read_text())
    inputs = {name: np.array(value, "int32") for name, value in then["inputs"].items()}
    outputs = model.predict_on_batch(inputs["images"] if len(inputs) == 1 else inputs)
    close(outputs["confidence"] if "images" in inputs else outputs, then["outputs"], 1e-4)
