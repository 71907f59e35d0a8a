"""Data that is kept on disk, and Parquet."""

import io
import json
import os

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import keras_rcnn_tx as krt
from keras_rcnn_tx.data import cache, load_detection, load_parallel
from keras_rcnn_tx.data.detection import in_portions, kept_index, loading
from keras_rcnn_tx.data.detection.file_state import state_of
from keras_rcnn_tx.data.text import corpus, store
from tests.label_files import BOX, labelled, photo, voc, write
from tests.small_models import small_transformer


@pytest.fixture
def stored(sentences, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(corpus, "LARGE_BYTES", 0)
    monkeypatch.setattr(store, "CHUNK", 70)
    monkeypatch.setattr(store, "NUMBERS_A_CHUNK", 90)
    write(tmp_path, {"a.tsv": "".join(f"{a}\t{b}\n" for a, b in sentences[:300]) + "alone\t \n"})
    return load_parallel(tmp_path / "a.tsv")


@pytest.mark.parametrize("packed", [False, True])
def test_a_stored_corpus_gives_the_batches_of_one_in_memory(stored, sentences, packed):
    assert (list(stored), stored.dropped) == (list(sentences[:300]), 1)
    rest, held = stored.hold_out(20)
    assert sorted([*rest, *held]) == sorted(stored)
    model = small_transformer(rest.tokenizer(400))
    both = [
        model.batches(p, True, 200, packed=packed)
        for p in (rest, krt.data.ParallelText.of(list(rest)))
    ]
    np.testing.assert_equal(list(both[0]), list(both[1]))
    assert both[0].fingerprints().tolist() == sorted(both[1].fingerprints().tolist())


def test_a_corpus_is_read_and_tokenized_once_for_each_content(stored, tmp_path, monkeypatch):
    model = small_transformer(stored.tokenizer(400))
    model.batches(stored)
    with monkeypatch.context() as patch:
        patch.delattr(corpus, "read_pairs")
        patch.delattr(krt.data.Tokenizer, "encode_all")
        model.batches(load_parallel((tmp_path / "a.tsv").rename(tmp_path / "b.tsv"))[5:])
    assert list(load_parallel(write(tmp_path, {"b.tsv": "new\tneu\n"}) / "b.tsv")) == [
        ("new", "neu")
    ]


def test_a_cache_that_is_cut_off_is_not_kept(tmp_path, monkeypatch):
    def failing():
        yield {"a": np.arange(2)}
        raise KeyboardInterrupt

    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        cache.kept_arrays("key", failing)
    assert cache.kept_arrays("key", lambda: [{"a": np.arange(3)}])["a"].tolist() == [0, 1, 2]


def test_a_large_index_opens_again_until_a_file_changes(tmp_path, monkeypatch):
    folder = write(tmp_path, labelled("images/train/a", "images/val/b") | {"classes.txt": "dog"})
    plain = load_detection(folder)
    monkeypatch.setattr(kept_index, "MANY_IMAGES", 0)
    load_detection(folder)
    with monkeypatch.context() as patch:
        patch.delattr(loading, "Layout")
        again = load_detection(folder)
    for ours, theirs in zip(again, plain, strict=True):
        for name in ("image", "size", "boxes", "labels", "ignore", "areas", "splits"):
            np.testing.assert_equal(getattr(ours, name), getattr(theirs, name))
    assert not isinstance(again.hold_out(0.5)[0].samples, list)
    assert again.renamed({"dog": "cat"}).class_counts() == {"cat": 2}
    (label := folder / "labels/val/b.txt").write_text(label.read_text().replace("0.4", "0.2"))
    os.utime(label, ns=(1, 1))
    assert load_detection(folder)[1].boxes[0, 3] == pytest.approx(20)


TRAIN, VAL = ([f"{split}/{n}" for n in range(24)] for split in ("images/train", "images/val"))
YAML = "train: images/train\nval: val.txt\nnames: [dog]"
LAYOUTS = {
    "namesakes and a background": labelled(*TRAIN, *VAL) | {"images/val/empty.jpg": None},
    "a yaml with a list": labelled(*TRAIN, *VAL)
    | {"data.yaml": YAML, "val.txt": "\n".join(f"./{stem}.jpg" for stem in VAL)},
    "a rare class": {f"{n}.xml": voc([("dog" if n else "ant", BOX)], f"{n}.jpg") for n in range(48)}
    | {f"{n}.jpg": None for n in range(48)},
    "a small split": labelled(*TRAIN, *VAL, "images/test/0"),
    "a small folder": labelled(*TRAIN, *VAL, "images/val/a/0")
    | {f"images/val/a/{n}.jpg": None for n in range(1, 9)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_portions_add_up_to_the_whole_or_give_way_to_it(layout, tmp_path, monkeypatch):
    whole = load_detection(write(tmp_path, LAYOUTS[layout]))
    monkeypatch.setattr(in_portions, "FILES_A_PORTION", 16)
    data = load_detection(tmp_path)
    assert isinstance(data.samples, list) == layout.startswith("a small")
    assert (data.class_names, data.problems) == (whole.class_names, whole.problems)
    for ours, theirs in zip(data, whole, strict=True):
        for name in ("image", "size", "boxes", "labels", "splits"):
            np.testing.assert_equal(getattr(ours, name), getattr(theirs, name))


def test_pairs_come_from_the_train_shards_of_a_folder(tmp_path):
    for name in ("train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"):
        parquet.write_table(
            pa.Table.from_pylist([{"translation": {"de": "Hund", "en": name}}]),
            tmp_path / f"{name}.parquet",
        )
    pairs = load_parallel(tmp_path, columns=["en", "de"])
    assert list(pairs) == [("train-00000-of-00002", "Hund"), ("train-00001-of-00002", "Hund")]


def objects_table(path, *boxes, **more):
    photo().save(content := io.BytesIO(), "JPEG")
    row = {
        "image": {"bytes": content.getvalue(), "path": "a.jpg"},
        "objects": {"bbox": boxes, "category": [1] * len(boxes), **more},
    }
    features = {
        "objects": {"category": {"feature": {"names": ["cat", "dog"], "_type": "ClassLabel"}}}
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(pa.Table.from_pylist([row]).replace_schema_metadata(metadata), path)
    return path


def test_the_boxes_of_a_table_are_told_from_the_data_or_asked_about(tmp_path):
    path = tmp_path / "validation-00000-of-00001.parquet"
    for boxes, more in (
        ([BOX, [60, 30, 75, 45]], {}),
        ([[10, 5, 20, 20], [60, 30, 15, 15]], {}),
        ([BOX], {"area": [400]}),
    ):
        data = load_detection(objects_table(path, *boxes, **more).parent, "val")
        assert (data[0].boxes[0].tolist(), data.class_counts()) == (
            BOX,
            {"cat": 0, "dog": len(boxes)},
        )
    with pytest.raises(krt.InputError, match="fit xyxy, xywh"):
        load_detection(objects_table(path, BOX))
    assert load_detection(path, box_format="xywh")[0].boxes.tolist() == [[10, 5, 40, 30]]


def test_the_state_of_files_follows_a_change_and_not_the_number_of_workers(tmp_path):
    for name in ("a/1.txt", "b/2.txt", "c/d/3.txt"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("0")
    [before] = {state_of([str(tmp_path)], workers) for workers in (1, 2, 5)}
    (tmp_path / "c/d/3.txt").write_text("00")
    assert state_of([str(tmp_path)], 2) != before
