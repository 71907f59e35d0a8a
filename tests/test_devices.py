"""Two devices give what one does. They are virtual CPU devices, or processes under torchrun.

Run as a module, this file is the process that has them.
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
from keras_rcnn_tx.cli import main
from keras_rcnn_tx.data.feed import ArrayBatches, Feed
from keras_rcnn_tx.data.synthetic import draw_scenes, write_sentences
from keras_rcnn_tx.models.parts import named_layers
from tests.frameworks import BACKEND, close
from tests.label_files import write
from tests.small_models import SCENE, small_detector, small_detr, small_transformer


class InOrder(krt.layers.BalancedSampler):
    def call(self, matched, training=None):
        return super().call(matched, training=False)


def assigner(count):
    return krt.models.TargetAssigner(krt.layers.Matcher(keep_best=True), InOrder(count))


def outcome(family):
    """Train and score on batches of 3 and a last one of 1, which two devices cannot halve."""
    if family == "translator":
        pairs = write_sentences(7)
        model = small_transformer(krt.data.Tokenizer.train(pairs), dropout=0)
        x, y = model.batches(pairs)[0]
        data = {"x": x, "y": y, "sample_weight": np.linspace(0.5, 2, 7), "batch_size": 3}
        score = krt.evaluation.TranslationScore(pairs)
    else:
        scenes, fixed = (
            draw_scenes(7, SCENE),
            {"anchor_assigner": assigner(64), "region_assigner": assigner(24)},
        )
        model = small_detr() if family == "detr" else small_detector(**fixed)
        for _, layer in named_layers(model):  # as in a pretrained backbone
            layer.trainable &= not isinstance(layer, keras.layers.BatchNormalization)
        data, score = (
            {"x": model.batches(scenes, batch_size=3)},
            krt.evaluation.DetectionScore(scenes),
        )
    before = model.get_weights()
    model.compile(keras.optimizers.SGD(0.05, global_clipnorm=1.0))
    logs = model.fit(**data, shuffle=False, callbacks=[score], verbose=0).history
    logs |= {f"then_{k}": v for k, v in model.evaluate(**data, return_dict=True, verbose=0).items()}
    if BACKEND == "jax" and krt.backend.process()[1] == 1:
        inputs = {"source": x, "target": y} if family == "translator" else data["x"][0][0]
        three = keras.tree.map_structure(lambda rows: rows[:3], inputs)
        answers = keras.tree.flatten(model.predict(three, verbose=0))
        assert {len(answer) for answer in answers} == {3}
        logs["predicted"] = max(abs(answer).max() for answer in answers)
    moves = [after - start for after, start in zip(model.get_weights(), before, strict=True)]
    return {k: float(np.ravel(v)[0]) for k, v in logs.items()}, np.concatenate(moves, axis=None)


def on_two_devices(folder, *arguments):
    launcher = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    program = [sys.executable, *launcher * (BACKEND == "torch"), "-m", "tests.test_devices", folder]
    environment = {
        **os.environ,
        "JAX_NUM_CPU_DEVICES": "2",
        "CUDA_VISIBLE_DEVICES": "",
        "JAX_PLATFORMS": "cpu",
    }
    done = subprocess.run(
        [*program, *map(str, arguments)],
        env=environment,
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stderr


@pytest.mark.long
@pytest.mark.parametrize(
    "family", ["detector", "translator", pytest.param("detr", marks=pytest.mark.costly)]
)
def test_two_devices_learn_and_score_as_one_does(family, tmp_path):
    on_two_devices(tmp_path, family)
    logs, moves = outcome(family)
    assert abs(moves).max() > 1e-3
    close(np.load(tmp_path / "moves.npy"), moves, 2e-5)
    assert json.loads((tmp_path / "logs.json").read_text()) == pytest.approx(
        logs, rel=1e-3, abs=1e-4
    )


@pytest.mark.costly
def test_a_command_uses_both_devices_and_writes_one_model(tmp_path):
    write(tmp_path, {"pairs.tsv": "".join(f"{a}\t{b}\n" for a, b in write_sentences(90))})
    arguments = ["train-translator", tmp_path / "pairs.tsv", "--out", tmp_path / "m.keras"]
    printed = on_two_devices(tmp_path, *arguments, "--minutes", 0.4)
    assert printed.count("2 devices on") == printed.count("Saved") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.keras", "m.run", "pairs.tsv"]
    assert len(keras.saving.load_model(tmp_path / "m.keras").translate(["We see a star."])) == 1


@pytest.mark.costly
def test_a_command_that_accumulates_trains_on_as_many_devices_as_it_can(tmp_path):
    write(tmp_path, {"pairs.tsv": "".join(f"{a}\t{b}\n" for a, b in write_sentences(15))})
    arguments = ["train-translator", tmp_path / "pairs.tsv", "--out", tmp_path / "m.keras"]
    printed = on_two_devices(tmp_path, *arguments, "--steps", 2, "--accumulate", 2)
    assert ("2 devices on" in printed) == (BACKEND != "tensorflow")
    assert (tmp_path / "m.keras").exists()


def test_processes_get_each_row_once_and_blank_rows_for_the_rest(monkeypatch):
    monkeypatch.setattr(krt.backend, "replicas", lambda: 3)
    seen = []
    for rank in range(3):
        monkeypatch.setattr(krt.backend, "process", lambda rank=rank: (rank, 3))
        feed = Feed(ArrayBatches((np.arange(9), np.arange(9)), 4, False), lambda y: y * 0 - 1)
        seen.append([targets.tolist() for _, targets in feed])
    assert seen == [[[0, 1], [4, 5], [8]], [[2, 3], [6, 7], [-1]], [[-1, -1], [-1, -1], [-1]]]


if __name__ == "__main__":
    if BACKEND == "tensorflow":
        import tensorflow as tf

        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], halves
        )
    if len(sys.argv) > 3:
        raise SystemExit(main(sys.argv[2:]))
    with krt.devices.all_devices():
        assert krt.backend.replicas() == 2
        logs, moves = outcome(sys.argv[2])
        if krt.devices.is_first_process():
            np.save(Path(sys.argv[1], "moves.npy"), moves)
            Path(sys.argv[1], "logs.json").write_text(json.dumps(logs))
