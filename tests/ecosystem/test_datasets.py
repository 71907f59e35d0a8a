"""Hugging Face's `Dataset`, and the files that it writes."""

import pickle

import pytest

import keras_rcnn_tx as krt
from tests.label_files import BOX, photo

pytestmark = pytest.mark.ecosystem


def test_a_dataset_of_objects_reads_as_its_parquet_file_does(tmp_path):
    import datasets

    objects = {
        "bbox": datasets.List(datasets.List(datasets.Value("float32"))),
        "category": datasets.List(datasets.ClassLabel(names=["cat", "dog"])),
    }
    rows = {
        "image": [photo()] * 2,
        "objects": [
            {"bbox": [BOX, [60, 30, 75, 45]], "category": [1, 0]},
            {"bbox": [], "category": []},
        ],
    }
    dataset = datasets.Dataset.from_dict(
        rows, datasets.Features({"image": datasets.Image(), "objects": objects})
    )
    dataset.to_parquet(tmp_path / "train.parquet")
    for source in (dataset, tmp_path):
        data = krt.data.load_detection(source).readable()
        assert (len(data), data.class_names, data[0].boxes[0].tolist()) == (2, ["cat", "dog"], BOX)
    assert len(krt.data.load_detection(dataset.select([1]))[0].boxes) == 0


def test_a_dataset_of_translations_is_read_by_its_columns():
    import datasets

    dataset = datasets.Dataset.from_list([{"translation": {"de": "Ein Hund.", "en": "A dog."}}])
    assert list(krt.data.load_parallel(dataset, columns=["en", "de"])) == [("A dog.", "Ein Hund.")]
    with pytest.raises(krt.InputError, match="load_parallel"):
        krt.training.train_translator(dataset)


def test_a_model_pickles(detector, scenes):
    [ours], [theirs] = (
        m.detect(scenes[:1]) for m in (detector, pickle.loads(pickle.dumps(detector)))
    )
    assert ours.as_json() == theirs.as_json()
