import io
import json
import shutil
import sys

import keras
import pytest
from PIL import Image

from tests.label_files import write, write_scenes


@pytest.fixture
def folder(scenes, tmp_path):
    return write_scenes(tmp_path / "scenes", scenes)


@pytest.fixture
def corpus(sentences, tmp_path):
    return (
        write(tmp_path, {"pairs.tsv": "".join(f"{a}\t{b}\n" for a, b in sentences[:50])})
        / "pairs.tsv"
    )


def test_inspect_counts_and_names_a_truncated_image(command, folder, scenes):
    assert json.loads(command("inspect", folder, "--json").out)["classes"] == scenes.class_counts()
    (folder / "03.png").write_bytes((folder / "03.png").read_bytes()[:300])
    report = json.loads(command("inspect", folder, "--json").out)
    assert (report["images"], len(report["problems"])) == (19, 1)
    assert "03.png" in command("inspect", folder).out


def test_a_class_name_is_never_markup_or_an_escape_code(command, tmp_path):
    write(tmp_path, {"a.jpg": None, "b.csv": "a.jpg,1,1,9,9,\x1b[2J[bold]$^$"})
    assert "\\x1b[2J[bold]$^$" in command("inspect", tmp_path).out


@pytest.mark.costly
def test_train_detector_prints_its_settings_and_saves(command, folder, tmp_path):
    out = tmp_path / "new/m.keras"
    printed = command(
        "train-detector",
        folder,
        "--out",
        out,
        "--steps",
        2,
        "--weights",
        "random",
        "--image-size",
        64,
    )
    assert not printed.out
    assert all(
        word in printed.err
        for word in ("backend", "device", "precision", "anchors", "mirroring", "none: all of")
    )
    model = keras.saving.load_model(out)
    assert (model.class_names, model.compute_dtype) == (["circle", "square", "triangle"], "float32")


@pytest.mark.costly
def test_detect_keeps_order_draws_twins_apart_and_outlasts_a_bad_file(
    command, detector_file, folder, tmp_path
):
    write(tmp_path, {"bad.jpg": "no image"})
    shutil.copy(folder / "05.png", tmp_path / "01.png")
    images = [folder / "01.png", tmp_path / "bad.jpg", tmp_path / "01.png"]
    printed = command(
        "detect", detector_file, *images, "--json", "--draw", tmp_path, "--min-score", 0.2, status=2
    )
    results = json.loads(printed.out)
    assert [(r["image"], r["width"], r["height"]) for r in results] == [
        (str(p), 96, 64) for p in images[::2]
    ]
    assert set(results[0]["detections"][0]) == {"box", "label", "score"}
    assert "bad.jpg" in printed.err
    assert len(list(tmp_path.glob("01.boxes*.png"))) == 2
    assert (tmp_path / "01.png").read_bytes() == (folder / "05.png").read_bytes()


@pytest.mark.costly
def test_detect_answers_every_frame_in_order_and_names_what_it_leaves_out(
    command, detector_file, scenes, tmp_path
):
    first, second = (Image.fromarray(scene.image) for scene in scenes.samples[:2])
    folder = write(tmp_path / "in", {"f10.jp2": second, "f2.ppm": first, "clip.mp4": "video"})
    first.save(folder / "stack.tif", append_images=[second.copy()])
    outputs = ("--json", "--draw", tmp_path / "drawn", "--out", tmp_path / "new.csv")
    printed = command("detect", detector_file, folder, *outputs)
    results = json.loads(printed.out)
    places = [("f2.ppm", None), ("f10.jp2", None), ("stack.tif", 0), ("stack.tif", 1)]
    assert [(r["image"], r.get("frame")) for r in results] == [
        (str(folder / name), frame) for name, frame in places
    ]
    found = [result["detections"] for result in results]
    assert found[:2] == found[2:] and found[0] != found[1]
    drawn = [Image.open(path).tobytes() for path in sorted((tmp_path / "drawn").iterdir())]
    assert drawn[:2] == drawn[:1:-1]
    assert "clip.mp4" in printed.err and "only the first of" in printed.err


@pytest.mark.costly
def test_detect_writes_labels_that_read_back_and_never_overwrites_them(
    command, detector_file, folder, tmp_path
):
    arguments = ("detect", detector_file, folder, "--out", tmp_path / "new.csv", "--json")
    printed = json.loads(command(*arguments).out)
    report = json.loads(command("inspect", tmp_path / "new.csv", "--json", "--plots", tmp_path).out)
    assert (report["images"], report["boxes"]) == (20, sum(len(r["detections"]) for r in printed))
    assert len(list(tmp_path.glob("*.png"))) == 3
    assert "never overwritten" in command(*arguments, status=2).err

    document = {
        "images": [{"id": 41, "file_name": "01.png"}],
        "annotations": [],
        "categories": [{"id": 9, "name": n} for n in [printed[1]["detections"][0]["label"]]],
    }
    write(tmp_path, {"ids.json": json.dumps(document)})
    files = ("--out", tmp_path / "results.json", "--ids", tmp_path / "ids.json")
    command("detect", detector_file, folder / "01.png", *files)
    results = json.loads((tmp_path / "results.json").read_text())
    assert {(entry["image_id"], entry["category_id"]) for entry in results} == {(41, 9)}


@pytest.mark.costly
def test_evaluate_scores_both_kinds_of_model(
    command, detector_file, folder, translator_file, corpus
):
    assert json.loads(command("evaluate", detector_file, folder, "--json").out)["ap50"] > 0.7
    assert "tok:13a" in command("evaluate", translator_file, corpus, "--beam", 1).out


@pytest.mark.costly
@pytest.mark.parametrize(
    ("family", "name"), [("transformer", "Transformer"), ("lstm", "LSTMTranslator")]
)
def test_train_translator_saves_a_model_with_its_tokenizer(command, corpus, tmp_path, family, name):
    printed = command(
        "train-translator", corpus, "--out", tmp_path / "m.keras", "--steps", 2, "--model", family
    )
    assert "val_chrf" in printed.err
    model = keras.saving.load_model(tmp_path / "m.keras")
    assert (type(model).__name__, model.tokenizer.decode(model.tokenizer.encode("Hi"))) == (
        name,
        "Hi",
    )


@pytest.mark.costly
def test_translate_reads_standard_input_as_windows_saves_it(
    command, translator, translator_file, sentences, monkeypatch
):
    lines = [sentences.sources[0], "", sentences.sources[1]]
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO("\r\n".join(lines).encode("utf-8-sig")))
    )
    assert command("translate", translator_file).out.split("\n") == [
        *translator.translate(lines),
        "",
    ]


@pytest.mark.costly
def test_a_mistake_is_one_message_and_status_2(command, detector_file, folder, corpus, tmp_path):
    cut = tmp_path / "cut.keras"
    cut.write_bytes(detector_file.read_bytes()[:5000])
    for message, *arguments in (
        ("does not exist", "inspect", tmp_path / "nowhere"),
        ("not a whole .keras file", "detect", cut, folder),
        ("needs a translator", "translate", detector_file, corpus),
        ("no split 'test'", "evaluate", detector_file, folder, "--split", "test"),
        ("Cannot write", "train-detector", folder, "--out", cut / "m.keras"),
        ("one of minutes", "train-translator", corpus, "--out", cut, "--steps", 1, "--epochs", 1),
    ):
        [line] = command(*arguments, status=2).err.splitlines()
        assert message in line


@pytest.mark.slow
def test_the_demo_learns_both_tasks(command, tmp_path):
    printed = command("demo", "--out", tmp_path).out
    assert float(printed.split("AP50 ")[1].split()[0]) > 0.8
    assert float(printed.split("BLEU ")[1].split()[0]) > 80
    assert len(list(tmp_path.glob("*.png"))) == 5


@pytest.mark.parametrize(("names", "hint"), [("en fr", "English to French"), ("fr en", None)])
def test_t5_is_suggested_for_the_languages_that_it_knows(names, hint, command, tmp_path):
    absent = [tmp_path / f"train.{name}" for name in names.split()]
    printed = command("train-translator", *absent, "--out", tmp_path / "m.keras", status=2).err
    assert hint in " ".join(printed.split()) if hint else "T5" not in printed
