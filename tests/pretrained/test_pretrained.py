import keras
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import main
from tests.frameworks import close
from tests.label_files import write_scenes
from tests.small_models import small_detr


def test_new_classes_keep_the_trunk_and_the_rows_whose_names_match(detector, detector_file, capsys):
    model = krt.pretrained.load(
        detector_file, class_names=["star", "triangle"], image_size=(32, 48)
    )
    assert "rows for: triangle. Reset: star." in capsys.readouterr().err
    assert (model.class_names, model.image_size) == (["star", "triangle"], (32, 48))
    old, new = detector.box_head, model.box_head
    close(new.classifier.kernel.numpy()[[0, 2]], old.classifier.kernel.numpy()[[0, 3]], 0)
    close(new.regressor.bias.numpy()[4:], old.regressor.bias.numpy()[8:], 0)
    for ours, theirs in zip(
        model.backbone.get_weights(), detector.backbone.get_weights(), strict=True
    ):
        close(ours, theirs, 0)


def test_detr_keeps_its_row_for_no_object():
    old = small_detr()
    new = krt.pretrained.with_classes(old, ["square"])
    close(new.head.classifier.kernel, old.head.classifier.kernel.numpy()[[1, 3]], 0)


@pytest.mark.costly
def test_the_command_fine_tunes_detr_with_a_slow_backbone(scenes, tmp_path):
    start = small_detr(["circle", "dog"])
    start.save(tmp_path / "start.keras")
    arguments = [
        "train-detector",
        write_scenes(tmp_path, scenes),
        "--from",
        tmp_path / "start.keras",
    ]
    assert (
        main(
            [
                *map(str, arguments),
                "--steps",
                "1",
                "--lr",
                "0.05",
                "--out",
                str(tmp_path / "m.keras"),
            ]
        )
        == 0
    )
    model = keras.saving.load_model(tmp_path / "m.keras")
    assert model.class_names == scenes.class_names

    def step(part):  # Adam's first step is as long as its rate.
        return abs(part(model).get_weights()[0] - part(start).get_weights()[0]).max()

    assert step(lambda m: m.backbone) / step(lambda m: m.projection) == pytest.approx(0.2, abs=0.03)


@pytest.mark.long
def test_an_imported_model_saves_whole(t5_folder, tmp_path):
    model = krt.pretrained.load(t5_folder({}))
    model.save(tmp_path / "t5.keras")
    [[before]], [[after]] = (
        m.translate(["Hi"], 1, "Say:", n_best=1)
        for m in (model, krt.pretrained.load(tmp_path / "t5.keras"))
    )
    assert after == (before.text, pytest.approx(before.score))


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        (
            {"decoder.final_layer_norm.weight": None},
            {},
            "lacks the tensor 'decoder.final_layer_norm.weight'",
        ),
        ({"adapter.weight": (2,)}, {}, "no place for: adapter.weight"),
        ({"shared.weight": (400, 9)}, {}, r"'shared.weight' .* has shape \(400, 9\)"),
        ({}, {"model_type": "bart"}, "architecture 'bart'"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_by_name(t5_folder, changes, settings, message):
    with pytest.raises(krt.InputError, match=message):
        krt.pretrained.load(t5_folder(changes, **settings))


def test_a_foreign_keras_file_and_a_missing_one_get_clear_messages(tmp_path):
    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save(tmp_path / "other.keras")
    for name, message in (
        (tmp_path / "other.keras", "not a detector or translator"),
        ("none.keras", "does not exist"),
    ):
        with pytest.raises(krt.InputError, match=message):
            krt.pretrained.load(name)
