"""Scores leave out what trained the model, problems are said, and pictures are never inputs."""

import json

import keras
import pytest
from PIL import Image

import keras_rcnn_tx as krt
from tests.label_files import labelled, voc, write, write_scenes
from tests.small_models import small_transformer

pytestmark = pytest.mark.costly
ONE_STEP = krt.training.Budget(steps=1)


def test_evaluate_scores_only_the_images_that_did_not_train_the_model(command, scenes, tmp_path):
    data = krt.data.load_detection(write_scenes(tmp_path / "scenes", scenes))
    out = tmp_path / "m.keras"
    # A model to start from would be put back, with its memory, if this one step did it harm.
    options = {"backbone": krt.models.ResNet(10, (8, 16), width=8), "image_size": 64}
    krt.training.train_detector(data[:14], data[14:], out, ONE_STEP, **options)
    printed = command("evaluate", out, (tmp_path / "scenes").rename(tmp_path / "moved"), "--json")
    assert json.loads(printed.out)["images"] == 6
    assert "trained on 14 of these 20 images" in printed.err
    seen = write_scenes(tmp_path / "seen", scenes[:3])
    assert "will do less well on new ones" in command("evaluate", out, seen).err


def test_evaluate_scores_only_the_sentences_that_did_not_train_the_model(
    command, sentences, tmp_path
):
    pairs, out = list(dict(sentences[:60]).items())[:30], tmp_path / "m.keras"
    data = krt.data.ParallelText(*map(list, zip(*pairs, strict=True)))
    model = small_transformer(krt.data.Tokenizer.train(data))
    krt.training.train_translator(data[:22], data[22:], out, ONE_STEP, model=model)
    write(tmp_path, {"pairs.tsv": "".join(f"{a}\t{b}\n" for a, b in pairs)})
    printed = command("evaluate", out, tmp_path / "pairs.tsv", "--beam", 1, "--json")
    assert json.loads(printed.out)["sentences"] == 8


def test_the_problems_of_the_data_and_of_the_validation_are_printed(
    command, detector_file, scenes, tmp_path, capsys
):
    for name, part in (("first", scenes[:4]), ("second", scenes[4:6])):
        outside = voc([("circle", [500, 500, 600, 600])], f"{name}.jpg")
        write(write_scenes(tmp_path / name, part), {f"{name}.jpg": None, f"{name}.xml": outside})
    krt.data.load_detection(tmp_path / "first")
    assert "first.xml" in capsys.readouterr().err
    files = ("--val", tmp_path / "second", "--from", detector_file, "--out", tmp_path / "m.keras")
    printed = command("train-detector", tmp_path / "first", *files, "--steps", 1).err
    assert (printed.count("first.xml"), printed.count("second.xml")) == (1, 1)
    assert keras.saving.load_model(tmp_path / "m.keras").class_names[0] == "circle"


def test_pictures_drawn_among_the_photos_are_no_inputs_and_replace_no_photo(
    command, detector_file, tmp_path
):
    files = labelled("a", "c", "a.boxes") | {"b.png": None, "classes.txt": "circle"}
    write(tmp_path, files | {"samples.png": None})
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    images = {sample.image for sample in krt.data.load_detection(tmp_path)}
    for _ in range(2):
        printed = command("detect", detector_file, tmp_path, "--draw", tmp_path, "--json")
        assert len(json.loads(printed.out)) == 5
        command("inspect", tmp_path, "--plots", tmp_path)
    assert "pictures that this package drew" in printed.err
    assert all(path.read_bytes() == content for path, content in before.items())
    drawn = set(tmp_path.iterdir()) - set(before)
    assert len(drawn) == 5 + 3
    assert Image.open(tmp_path / "a.boxes-2.jpg").size == (80, 50)
    data = krt.data.load_detection(tmp_path)
    assert {sample.image for sample in data} == images
    assert any("pictures that this package drew" in problem for problem in data.problems)
