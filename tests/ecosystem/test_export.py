"""Exports, run by their own scripts in a process that cannot import this package or Keras."""

import json
import os
import pickle
import subprocess
import sys

import keras
import numpy as np
import pytest
from PIL import Image

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import main
from keras_rcnn_tx.data.synthetic import draw_scenes
from keras_rcnn_tx.export import onnx_loop
from keras_rcnn_tx.export.onnx_file import _with_padded_pools
from tests.frameworks import array, close, randomize
from tests.small_models import (
    near_boxes,
    small_detector,
    small_detr,
    small_dinov2,
    small_forerunner,
    small_transformer,
)

pytestmark = pytest.mark.ecosystem
PROGRAM = """
import pickle, runpy, sys
sys.modules["keras_rcnn_tx"] = None
found = runpy.run_path(sys.argv[1])["load"](batch_size=3)(**pickle.load(sys.stdin.buffer))
pickle.dump([f if isinstance(f, str) else (f.boxes, f.names, f.scores) for f in found], sys.stdout.buffer)
"""


def run(script, **arguments):
    program = [sys.executable, "-c", PROGRAM, script]
    done = subprocess.run(
        program, input=pickle.dumps(arguments), capture_output=True, cwd=script.parent
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return pickle.loads(done.stdout)


def assert_same(model, script, **arguments):
    expected = model.detect(**arguments)
    assert sum(map(len, expected)) > 2
    for (boxes, names, scores), ours in zip(run(script, **arguments), expected, strict=True):
        assert names == ours.names
        close(scores, ours.scores, 1e-4)
        close(boxes, ours.boxes, 1e-4 * max(ours.image_size))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Wide, upright, blank, dim in 16 bits, and a JPEG of 12 megapixels that its EXIF tag turns."""
    path, tag = tmp_path_factory.mktemp("photos") / "large.jpg", Image.Exif()
    tag[0x0112] = 6
    Image.fromarray(draw_scenes(1, (96, 72))[0].image).resize((3000, 4000)).save(path, exif=tag)
    scenes = [
        draw_scenes(1, size, seed)[0].image
        for seed, size in enumerate([(64, 96), (70, 99), (90, 61)])
    ]
    deep = path.with_name("deep.png")
    Image.fromarray(scenes[0][..., 1].astype("uint16") + 900).save(deep)
    return [*scenes, np.zeros((50, 80, 3), "uint8"), deep, path]


@pytest.mark.parametrize(("name", "script"), [("m.onnx", "m_detect.py"), ("m", "m/detect.py")])
def test_a_detector_finds_the_same(name, script, detector_file, photos, tmp_path):
    model = keras.saving.load_model(detector_file)
    model.set_precision("mixed_bfloat16")
    model.export(tmp_path / name)
    assert model.dtype_policy.name == "mixed_bfloat16"
    model.set_precision("float32")
    assert_same(model, tmp_path / script, images=photos)
    printed = subprocess.check_output([sys.executable, tmp_path / script, photos[-1]])
    assert [(r["width"], r["height"]) for r in json.loads(printed)] == [(4000, 3000)]


def graph_at(path):
    if path.suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
    import tensorflow as tf

    saved = tf.saved_model.load(path)
    return lambda inputs: saved.serve(*inputs.values())


@pytest.mark.parametrize("name", ["m.onnx", pytest.param("m", marks=pytest.mark.costly)])
@pytest.mark.parametrize(
    "kind",
    ["FasterRCNN", "DETR"]
    + [pytest.param(k, marks=pytest.mark.costly) for k in ("FastRCNN", "SPPNet", "RCNN")],
)
def test_a_graph_equals_its_model_at_odd_sizes_with_few_detections_and_with_none(
    kind, name, detector_file, tmp_path
):
    if kind == "FasterRCNN":
        model = keras.saving.load_model(detector_file)
    else:
        model = small_detr() if kind == "DETR" else small_forerunner(getattr(krt.models, kind))
        randomize(model.head if kind == "DETR" else model.box_head, scale=0.03)
    batches = []
    for size in [(90, 120), (67, 101), (75, 53)]:
        scenes = near_boxes(draw_scenes(2, size), 4)
        batches.append({"images": np.array([scene.image for scene in scenes], "float32")})
        if hasattr(model, "proposer"):
            batches[-1]["proposals"] = np.array([scene.proposals for scene in scenes], "float32")

    def own(inputs):
        return model(inputs if len(inputs) > 1 else inputs["images"], training=False)

    model.min_score = 0.0
    scores = np.sort(array(own(batches[0])["confidence"]), axis=None)
    for floor, is_empty in ((float(scores[-4:-2].mean()), False), (1.0, True)):
        model.min_score = floor
        model.export(tmp_path / name)
        graph, count = graph_at(tmp_path / name), 0
        for inputs in batches:
            theirs, ours = graph(inputs), own(inputs)
            assert theirs.keys() == ours.keys()
            for key, value in ours.items():
                close(theirs[key], array(value), 1e-2 if key == "boxes" else 1e-4)
            assert np.isfinite(theirs["confidence"]).all()
            count += int(array(ours["num_detections"]).sum())
        assert (count == 0) == is_empty


def test_dinov2_and_the_edge_head_find_the_same(photos, tmp_path):
    import onnx

    model = small_dinov2(max_detections=5)
    randomize(model.box_head, scale=0.03)
    model.export(tmp_path / "m.onnx")
    assert_same(model, tmp_path / "m_detect.py", images=photos[:3])
    nodes = onnx_loop.body_of(onnx.load(tmp_path / "m.onnx")).graph.node
    kinds = {node.output[0]: node.op_type for node in nodes}
    # These are the forms that ONNX Runtime runs fast: a pool that pads for itself, and its own GELU.
    assert {kinds[node.input[0]] for node in nodes if node.op_type == "MaxPool"} == {"Relu"}
    assert {kinds[node.input[0]] for node in nodes if node.op_type == "Erf"} == {"Div"}


def test_mobilenet_finds_the_same(photos, tmp_path):
    with krt.models.parts.seeded(0):
        model = small_detector(backbone=krt.models.MobileNetV3((8, 16)), max_detections=5)
    randomize(model.box_head, scale=0.03)
    model.export(tmp_path / "m.onnx")
    assert_same(model, tmp_path / "m_detect.py", images=photos[:2])


@pytest.mark.parametrize(
    ("before", "side", "is_folded"), [("Relu", 3, True), ("Relu", 2, True), ("Neg", 3, False)]
)
def test_a_pool_pads_for_itself_only_where_that_changes_nothing(before, side, is_folded):
    import onnx
    import onnxruntime

    graph = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 18]>
        pooling (float[1, 2, 5, 7] x) => (float[?, ?, ?, ?] y)
        <int64[8] margins = {{0, 0, {side - 2}, {side - 2}, 0, 0, 1, 1}}> {{
            active = {before}(x)
            padded = Pad(active, margins)
            y = MaxPool<kernel_shape = [{side}, {side}], strides = [2, 2]>(padded)
        }}""")
    maps = {"x": np.random.default_rng(0).normal(1, 1, (1, 2, 5, 7)).astype("float32")}

    def answer(model):
        return onnxruntime.InferenceSession(model.SerializeToString()).run(None, maps)[0]

    expected, graph = answer(graph), _with_padded_pools(graph)
    assert all(node.op_type != "Pad" for node in graph.graph.node) == is_folded
    close(answer(graph), expected, 0)


def test_tiles_travel_with_the_export(detector_file, photos, tmp_path):
    model = keras.saving.load_model(detector_file)
    model.tiling, model.class_names = krt.data.Tiling(96, 32, 0.1), ["a'\"\\", "ü\n", "{c}"]
    model.export(tmp_path / "m.onnx")
    assert_same(model, tmp_path / "m_detect.py", images=photos[-1:], min_score=0.3)


@pytest.mark.parametrize(
    "kind", ["DETR", *(pytest.param(k, marks=pytest.mark.costly) for k in ("FastRCNN", "RCNN"))]
)
def test_the_other_detectors_find_the_same(kind, photos, tmp_path):
    model = small_detr() if kind == "DETR" else small_forerunner(getattr(krt.models, kind))
    randomize(model.head if kind == "DETR" else model.box_head, scale=0.03)
    model.max_detections = 5
    model.export(tmp_path / "m.onnx")
    assert_same(model, tmp_path / "m_detect.py", images=photos[:3])
    if kind == "FastRCNN":
        boxes = [[0, 0, 30, 30], [20, 10, 60, 50]]
        assert_same(
            model, tmp_path / "m_detect.py", images=photos[:2], proposals=[boxes, boxes[:1]]
        )


@pytest.mark.parametrize("beams", [pytest.param(1, marks=pytest.mark.costly), 4])
def test_a_translator_writes_the_same(beams, translator, translator_file, sentences, tmp_path):
    assert main(["export", str(translator_file), str(tmp_path / "m"), "--beam", str(beams)]) == 0
    lines = [*sentences.sources[:5], "", " ".join(sentences.sources[5:8]), "한 ㎏"]
    assert run(tmp_path / "m/translate.py", lines=lines) == translator.translate(lines, beams)


@pytest.mark.costly
@pytest.mark.parametrize("kind", ["relative positions", "lstm"])
def test_a_translator_without_a_tokenizer_goes_from_ids_to_ids(kind, tmp_path):
    import tensorflow as tf

    model = krt.models.LSTMTranslator(12, width=8, seed=0)
    if kind != "lstm":
        model = small_transformer(positions=krt.layers.RelativePositionBias(2))
    randomize(model)
    model.export(tmp_path / "m", beam_size=2)
    source = np.array([[5, 6, 7, 2], [8, 2, 0, 0]], "int32")
    saved = tf.saved_model.load(tmp_path / "m")
    found, expected = saved.serve(source), model.generate(source, 2)
    assert found["ids"].numpy()[:, : expected.shape[1]].tolist() == expected.tolist()


@pytest.mark.costly  # The manual's examples export from torch.
def test_another_backend_has_tensorflow_write(detector, detector_file, photos, tmp_path):
    program = [sys.executable, "-m", "keras_rcnn_tx", "export", detector_file, tmp_path / "m.onnx"]
    subprocess.run(program, env={**os.environ, "KERAS_BACKEND": "jax"}, check=True)
    assert_same(detector, tmp_path / "m_detect.py", images=photos[:2])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "m_detect.py"]


def test_an_export_replaces_only_an_earlier_one(detector, translator, tmp_path):
    (tmp_path / "m_detect.py").write_text("mine")
    (tmp_path / "notes").write_text("mine")
    for name in ("m.onnx", ".", "notes"):
        with pytest.raises(krt.InputError, match="no earlier export"):
            detector.export(tmp_path / name)
    with pytest.raises(krt.InputError, match="SavedModel"):
        translator.export(tmp_path / "t.onnx")
    for _ in range(2):
        translator.export(tmp_path / "t", beam_size=1)
        with (tmp_path / "t/notes.txt").open("a") as notes:
            notes.write("x")
    assert (tmp_path / "t/notes.txt").read_text() == "xx"
    assert (tmp_path / "m_detect.py").read_text() == "mine"


def test_an_export_spares_other_peoples_graphs_and_refuses_other_formats(detector, tmp_path):
    import onnx
    import tensorflow as tf

    graph = onnx.helper.make_graph([], "theirs", [], [])
    onnx.save(onnx.helper.make_model(graph), tmp_path / "theirs.onnx")
    tf.saved_model.save(tf.Module(), tmp_path / "theirs")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}
    for name in ("theirs.onnx", "theirs"):
        with pytest.raises(krt.InputError, match="no earlier export"):
            detector.export(tmp_path / name)
    for name in ("m.mlmodel", "m.pt", "m.keras"):
        with pytest.raises(krt.InputError, match="There is no export to"):
            detector.export(tmp_path / name)
    assert {p: p.read_bytes() for p in tmp_path.rglob("*.*") if p.is_file()} == before


@pytest.mark.costly
def test_a_graph_that_onnx_cannot_express_is_refused(tmp_path):
    model = small_forerunner(
        krt.models.FastRCNN, branches={"g": keras.layers.Lambda(keras.ops.erfinv, lambda s: s)}
    )
    with pytest.raises(krt.InputError, match="Erfinv"):
        model.export(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.costly
def test_an_application_backbone_exports(photos, tmp_path):
    trunk = keras.applications.VGG16(include_top=False, weights=None)
    model = krt.models.FastRCNN(["a"], trunk, image_size=32, max_detections=2, seed=0)
    model.export(tmp_path / "m.onnx")
    boxes = [[0, 0, 30, 30], [40, 10, 60, 50]]
    assert_same(model, tmp_path / "m_detect.py", images=photos[:2], proposals=[boxes] * 2)
