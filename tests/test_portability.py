"""Files saved on each backend, opened offline in a fresh process on the other two.

Run as a module, this file is that process.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.data.synthetic import draw_scenes, write_sentences
from tests.small_models import SCENE, small_detector, small_mask_rcnn, small_transformer

BACKENDS = ("jax", "tensorflow", "torch")
pytestmark = pytest.mark.portability


def train(model, steps, epochs=1):
    if isinstance(model, krt.models.Detector):
        batches = model.batches(
            draw_scenes(4 * steps, SCENE, details=True), training=True, batch_size=4
        )
        return model.fit(batches, epochs=epochs, verbose=0).history["loss"]
    arrays = model.batches(write_sentences(32 * steps), batch_tokens=10**7)[0]
    return model.fit(*arrays, epochs=epochs, verbose=0).history["loss"]


def answers(model):
    if isinstance(model, krt.models.Detector):
        odd = model.predict_on_batch(
            draw_scenes(1, (61, 75), seed=2)[0].image[None].astype("float32")
        )
        scores = krt.evaluation.evaluate_detector(model, draw_scenes(20, SCENE, 1, details=True))
        values = np.concatenate(
            [odd[name].ravel() for name in ("boxes", "masks", "keypoints") if name in odd]
        )
        return {
            "score": scores["mask_ap" if "masks" in odd else "ap"],
            "exact": odd["labels"].tolist(),
            "close": values.tolist(),
        }
    pairs = write_sentences(16, seed=1)
    found = [best for [best] in model.translate(pairs.sources, n_best=1)]
    score = (
        krt.evaluation.score_translations([best.text for best in found], pairs.targets)["chrf"]
        / 100
    )
    return {
        "score": score,
        "exact": [best.text for best in found],
        "close": [best.score for best in found],
    }


def save(folder):
    tokenizer = krt.data.Tokenizer.train(write_sentences(500), 400)
    # Both heads take long to compile, so only one backend's file has them.
    detector = small_mask_rcnn() if krt.backend.NAME == "torch" else small_detector()
    for model in (detector, small_transformer(tokenizer)):
        model.compile(keras.optimizers.AdamW(3e-3))
        train(model, 150)
        report = answers(model)
        path = folder / f"{model.name}-{krt.backend.NAME}.keras"
        model.save(path)
        path.with_suffix(".json").write_text(json.dumps(report))


def check(folder):
    paths = [path for path in folder.glob("*.keras") if krt.backend.NAME not in path.name]
    assert len(paths) == 4
    for path in paths:
        model = keras.saving.load_model(path, safe_mode=True)
        expected, found = json.loads(path.with_suffix(".json").read_text()), answers(model)
        assert found["exact"] == expected["exact"]
        assert abs(found["score"] - expected["score"]) < 0.003 < expected["score"]
        np.testing.assert_allclose(found["close"], expected["close"], atol=0.01)
        # Augmentation and sampling move one epoch's loss by more than a few epochs lower it.
        losses = train(model, 5, epochs=40)
        assert np.mean(losses[-10:]) < np.mean(losses[:10])
        assert int(keras.ops.convert_to_numpy(model.optimizer.iterations)) == 150 + 5 * 40


def test_files_move_between_backends_and_go_on_training(tmp_path):
    for action in ("save", "check"):
        processes = [
            subprocess.Popen(
                [sys.executable, "-m", "tests.test_portability", action, tmp_path],
                env={**os.environ, "KERAS_BACKEND": backend, "HF_HUB_OFFLINE": "1"},
                cwd=Path(__file__).parents[1],
            )
            for backend in BACKENDS
        ]
        assert [process.wait() for process in processes] == [0, 0, 0]


if __name__ == "__main__":
    {"save": save, "check": check}[sys.argv[1]](Path(sys.argv[2]))
