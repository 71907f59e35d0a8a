"""Classes, warnings, stored scores, the record of a run, and callbacks."""

import argparse
import csv
import json
import shutil
import signal

import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import main
from keras_rcnn_tx.cli.arguments import parser
from keras_rcnn_tx.data import Detections
from keras_rcnn_tx.data.synthetic import draw_scenes
from keras_rcnn_tx.runtime.boxes import overlaps
from tests.label_files import BOX, voc, write, write_scenes
from tests.small_models import small_transformer


def printed(capsys, *arguments, status=0):
    assert main(list(map(str, arguments))) == status
    return capsys.readouterr()


def test_every_option_has_help():
    [commands] = [a for a in parser()._actions if isinstance(a, argparse._SubParsersAction)]
    assert [
        (name, a.dest) for name, own in commands.choices.items() for a in own._actions if not a.help
    ] == []


def test_classes_are_dropped_merged_and_renamed(scenes, tmp_path, capsys):
    counts = scenes.class_counts()
    changed = scenes.without_classes("circle").renamed({"square": "angular", "triangle": "angular"})
    assert changed.class_counts() == {"angular": counts["square"] + counts["triangle"]}
    options = [
        "--drop-class",
        "circle",
        "--rename-class",
        "square=angular",
        "--rename-class",
        "triangle=angular",
    ]
    report = printed(capsys, "inspect", write_scenes(tmp_path, scenes), "--json", *options)
    assert json.loads(report.out)["classes"] == changed.class_counts()
    assert (
        "no class oval"
        in printed(capsys, "inspect", tmp_path, "--drop-class", "oval", status=2).err
    )


def test_inspect_warns_of_rare_and_missing_classes_and_of_an_image_in_two_splits(tmp_path, capsys):
    files = {"train/a.xml": voc([("dog", BOX)]), "val/b.xml": voc([("cat", BOX)])}
    write(tmp_path, files | {"train/a.jpg": None, "val/b.jpg": None})
    only, rare, leak = json.loads(printed(capsys, "inspect", tmp_path, "--json").out)["warnings"]
    assert "'cat' is only in val" in only
    assert "'dog' is too rare" in rare
    assert "train and val" in leak
    assert "a.jpg = b.jpg" in leak


@pytest.mark.long
def test_stored_scores_are_those_that_detect_uses(detector_file, scenes, tmp_path, capsys):
    path, data = (
        shutil.copy(detector_file, tmp_path / "m.keras"),
        write_scenes(tmp_path / "data", scenes),
    )
    scores = json.loads(printed(capsys, "evaluate", path, data, "--json", "--store-min-scores").out)
    model = keras.saving.load_model(path)
    assert model.class_min_scores == {
        name: row["best_min_score"] for name, row in scores["classes"].items()
    }
    assert model.optimizer.built
    floors = model.class_min_scores | {"circle": 0.01}
    records = json.loads(
        printed(capsys, "detect", path, data, "--json", "--min-score", "circle=0.01").out
    )
    lowest = {
        n: min(r["score"] for x in records for r in x["detections"] if r["label"] == n)
        for n in floors
    }
    assert all(floor - 1e-5 <= lowest[name] < floor + 0.2 for name, floor in floors.items())


@pytest.mark.long
def test_detect_takes_another_image_size(detector_file, scenes, tmp_path, capsys):
    write(
        tmp_path,
        {"a.png": krt.data.read_image(np.pad(scenes[0].image, [(0, 128), (0, 192), (0, 0)]))},
    )
    arguments = ["detect", detector_file, tmp_path / "a.png", "--json", "--image-size", 192, 288]
    [record] = json.loads(printed(capsys, *arguments).out)
    boxes = np.array([row["box"] for row in record["detections"]])
    assert overlaps(scenes[0].boxes, boxes).max(axis=1).max() > 0.7


def test_predict_on_a_file_says_to_call_detect(detector):
    for given in ("a.jpg", ["a.jpg"]):
        with pytest.raises(krt.InputError, match=r"call model\.detect"):
            detector.predict(given)


def test_captions_never_hide_a_crowd_and_a_picture_never_replaces_its_photo(tmp_path):
    corners = np.mgrid[30:200:20, 30:200:20].reshape(2, -1).T
    boxes = np.hstack([corners, corners + 18]).astype(float)
    write(tmp_path, {"a.png": krt.data.read_image(np.zeros((240, 240, 3), "uint8"))})
    found = Detections(
        boxes, np.zeros(81, int), np.ones(81), ("cell",), (240, 240), picture=tmp_path / "a.png"
    )
    pixels = np.asarray(found.draw())
    assert not any(pixels[top + 4 : top + 15, left + 4 : left + 15].any() for left, top in corners)
    with pytest.raises(krt.InputError, match="the photo itself"):
        found.save(tmp_path / "a.png")


def test_each_mistake_says_why_it_is_one():
    data = draw_scenes(1)
    [scene] = data = data.subset([data[0].keeping([0])])
    names = tuple(data.class_names)
    right, wrong = scene.labels[0], (scene.labels[0] + 1) % 3

    def reasons(label, score):
        found = Detections(scene.boxes, np.array([label]), np.array([score]), names, scene.size)
        mistakes = krt.evaluation.find_mistakes([found], data)
        return [mistake.why for mistake in (*mistakes.misses, *mistakes.false_alarms)]

    assert reasons(wrong, 0.9) == [f"taken for {names[wrong]}", f"the truth is {names[right]}"]
    assert reasons(right, 0.3) == ["scored 0.30, under 0.5"]


@pytest.mark.costly
def test_a_run_leaves_its_record_whole_across_a_resume_and_tells_callbacks(sentences, tmp_path):
    tokenizer, out, epochs = (
        krt.data.Tokenizer.train(sentences[:300], 400),
        tmp_path / "m.keras",
        [],
    )

    def train(*callbacks):
        budget, model = krt.training.Budget(steps=60), small_transformer(tokenizer)
        return krt.training.train_translator(
            sentences[:300],
            sentences[300:310],
            out,
            budget,
            model=model,
            batch_tokens=1000,
            callbacks=callbacks,
        )

    def interrupt(epoch, logs):
        if epoch == 1:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(keras.callbacks.LambdaCallback(on_epoch_end=interrupt))
    train(
        keras.callbacks.LambdaCallback(
            on_epoch_end=lambda epoch, logs: epochs.append((epoch, logs))
        )
    )
    rows = list(csv.DictReader((tmp_path / "m.run/log.csv").read_text().splitlines()))
    steps = [int(row["step"]) for row in rows]
    assert steps == sorted({*steps, 1, 10, 20, 30, 40, 50, 60})  # A validation has a row too.
    assert float(rows[-1]["val_chrf"]) == pytest.approx(epochs[-1][1]["val_chrf"])
    assert epochs[0][0] == 2
    assert json.loads((tmp_path / "m.run/settings.json").read_text())["budget"] == "60 steps"
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "curves.png",
        "log.csv",
        "m.keras",
        "m.run",
        "settings.json",
    ]
