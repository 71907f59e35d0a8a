"""Exports as models: in `krt.runtime.load`, and as the MODEL of a command."""

import json
import shutil

import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import main
from keras_rcnn_tx.export import onnx_file
from tests.frameworks import close, randomize
from tests.label_files import write_scenes
from tests.small_models import small_mask_rcnn
from tests.test_startup import command, frameworks, python

pytestmark = pytest.mark.ecosystem


@pytest.fixture(scope="module")
def onnx(detector, tmp_path_factory):
    """The ONNX file alone, without the script that was written beside it."""
    first, second = tmp_path_factory.mktemp("written"), tmp_path_factory.mktemp("moved")
    detector.export(first / "m.onnx")
    return shutil.copy(first / "m.onnx", second / "other.onnx")


@pytest.fixture(scope="module")
def folder(translator, tmp_path_factory):
    translator.export(path := tmp_path_factory.mktemp("saved") / "en-de")
    return path


def printed(capsys, *arguments, status=0):
    capsys.readouterr()
    assert main(list(map(str, arguments))) == status
    return capsys.readouterr()


@pytest.mark.parametrize("min_score", [None, 0, 0.6])
def test_an_onnx_file_detects_as_its_model_does_at_any_floor(onnx, detector, scenes, min_score):
    exported = krt.runtime.load(onnx)
    assert exported.class_names == detector.class_names
    pairs = zip(
        exported.detect(scenes[:4], min_score), detector.detect(scenes[:4], min_score), strict=True
    )
    for theirs, ours in pairs:
        assert theirs.names == ours.names
        close(theirs.boxes, ours.boxes, 1e-2)
        close(theirs.scores, ours.scores, 1e-4)


def test_detect_and_evaluate_take_an_onnx_file_and_import_no_framework(
    onnx, detector_file, scenes, tmp_path, capsys
):
    data = write_scenes(tmp_path, scenes)
    for arguments in (
        ("detect", tmp_path / "01.png", "--draw", tmp_path / "out"),
        ("evaluate", data, "--json"),
    ):
        done = command(arguments[0], onnx, *arguments[1:])
        assert not frameworks(done)
    scores = json.loads(done.stdout.rpartition("}")[0] + "}")
    expected = printed(capsys, "evaluate", detector_file, data, "--json", "--precision", "float32")
    assert scores["ap"] == pytest.approx(json.loads(expected.out)["ap"], abs=1e-4)
    assert scores["ap50"] > 0.5


def test_an_onnx_file_needs_only_numpy_pillow_and_its_engine(onnx, scenes, tmp_path):
    write_scenes(tmp_path, scenes[:1])
    program = """
import sys
before = set(sys.modules)
import keras_rcnn_tx as krt
assert len(krt.runtime.load(sys.argv[1]).detect([sys.argv[2]])[0])
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    used = {
        name for name in python(program, onnx, tmp_path / "00.png").stdout.split() if name[0] != "_"
    }
    # Pillow takes defusedxml if it is there.
    assert used - {"defusedxml"} == {"keras_rcnn_tx", "numpy", "PIL", "onnxruntime"}


def test_an_export_knows_what_its_model_was_trained_on(onnx, detector):
    assert np.array_equal(
        krt.runtime.load(onnx).trained_on.fingerprints, detector.trained_on.fingerprints
    )


def test_a_saved_model_translates_as_its_model_does(folder, translator, sentences):
    exported, lines = krt.runtime.load(folder), [*sentences.sources[:6], ""]
    for beams in (None, 1, 4):
        assert exported.translate(lines, beam_size=beams) == translator.translate(lines, beams)
    assert exported.translate(lines[0]) == translator.translate(lines[0])
    for options, words in (({"beam_size": 2}, "beam size 4"), ({"n_best": 2}, "takes no n_best")):
        with pytest.raises(krt.InputError, match=words):
            exported.translate(lines, **options)


def test_translate_and_evaluate_take_a_saved_model(folder, sentences, tmp_path, capsys):
    for name, lines in (("en", sentences.sources[:9]), ("de", sentences.targets[:9])):
        (tmp_path / name).write_text("\n".join(lines), "utf-8")
    done = command("translate", folder, tmp_path / "en")
    assert done.stderr == ""
    assert done.stdout.splitlines()[:-1] == krt.runtime.load(folder).translate(
        sentences.sources[:9]
    )
    scores = printed(capsys, "evaluate", folder, tmp_path / "en", tmp_path / "de", "--json")
    assert json.loads(scores.out)["chrf"] > 50


def test_what_an_export_cannot_do_is_named(onnx, tmp_path, capsys):
    for arguments, words in (
        (("translate", onnx), "is a detector"),
        (("export", onnx, tmp_path / "again"), "can only be run"),
        (("evaluate", onnx, tmp_path, "--precision", "mixed_float16"), "are fixed"),
    ):
        assert words in printed(capsys, *arguments, status=2).err


def test_a_file_that_is_no_export_of_ours_is_refused(onnx, detector_file, tmp_path):
    import onnx as library

    bare = library.load(onnx)
    del bare.metadata_props[:]
    library.save(bare, tmp_path / "bare.onnx")
    (tmp_path / "cut.onnx").write_bytes(onnx.read_bytes()[:999])
    for path, words in (
        (tmp_path / "bare.onnx", "Export the model again"),
        (tmp_path / "cut.onnx", "no whole ONNX file"),
        (tmp_path / "gone.onnx", "no export at"),
        (detector_file, "Export it first"),
    ):
        with pytest.raises(krt.InputError, match=words):
            krt.runtime.load(path)


def test_an_export_that_gives_other_answers_is_not_kept(detector, tmp_path, monkeypatch):
    import onnx as library

    write = onnx_file.write

    def spoil(detector, plan, settings, path):
        write(detector, plan, settings, path)
        model = library.load(path)
        for weight in model.graph.node[-1].attribute[0].g.initializer:
            if len(weight.dims) == 4 and weight.data_type == library.TensorProto.FLOAT:
                weight.raw_data = (-library.numpy_helper.to_array(weight)).tobytes()
        library.save(model, path)

    monkeypatch.setattr(onnx_file, "write", spoil)
    with pytest.raises(krt.InputError, match="does not give the model's answers"):
        detector.export(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_an_onnx_file_gives_its_models_masks_and_keypoints(detector_file, scenes, tmp_path):
    trained, model = krt.pretrained.load(detector_file), small_mask_rcnn()
    randomize(model.mask_head, scale=0.1)
    heads = {name: getattr(model, name) for name in ("mask_head", "keypoint_head", "keypoints")}
    (model := trained.sharing_layers(**heads)).export(tmp_path / "m.onnx")
    exported = krt.runtime.load(tmp_path / "m.onnx")
    for theirs, ours in zip(
        exported.detect(scenes[:4], 0.3), model.detect(scenes[:4], 0.3), strict=True
    ):
        assert (theirs.masks != ours.masks).sum() < 0.01 * ours.masks.sum()
        close(theirs.keypoints, ours.keypoints, 0.2)
        handed = theirs.to_supervision()
        assert handed.area.tolist() == theirs.areas.tolist()
        close(theirs.to_supervision_keypoints().xy, theirs.keypoints[..., :2])
