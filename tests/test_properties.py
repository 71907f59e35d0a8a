"""What must hold for any input, tried on inputs that Hypothesis draws from a fixed seed."""

import json
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import keras_rcnn_tx as krt
from keras_rcnn_tx.data import Augmentation, Detections
from keras_rcnn_tx.runtime.boxes import overlaps
from tests.frameworks import array, close
from tests.protected_lines import assert_spans_are_kept, protected_lines

quickly = settings(max_examples=25, derandomize=True, deadline=None, database=None)
sizes = st.tuples(st.integers(20, 90), st.integers(20, 90))
letters = st.characters(categories=["L", "N", "P", "S"], include_characters=" ")
names = st.one_of(
    st.sampled_from(["=1+1", "'-x", "no", "010", "<a&b>", 'a,"b";c', "$x$", "개", "\uf900"]),
    st.text(letters, min_size=1, max_size=8).filter(lambda name: name == name.strip()),
)


@st.composite
def boxes_on(draw, size, least=0, most=6, side=2):
    def span(extent):
        start = draw(st.integers(0, extent - side))
        return start, draw(st.integers(start + side, extent))

    spans = [(span(size[1]), span(size[0])) for _ in range(draw(st.integers(least, most)))]
    return np.array([[x[0], y[0], x[1], y[1]] for x, y in spans], "float32").reshape(-1, 4)


@pytest.mark.long
@pytest.mark.parametrize("form", ["voc", "yolo", "csv", "coco"])
@quickly
@given(data=st.data(), class_names=st.lists(names, min_size=1, max_size=3, unique=True))
def test_what_is_written_is_read_back(form, data, class_names):
    with tempfile.TemporaryDirectory() as name:
        photos, out = Path(name, "photos"), Path(name, "out", "b.csv" if form == "csv" else "b")
        images = ["0.png", "1.png"] if form == "coco" else ["one/a.png", "two/a.png", "two/a.jpg"]
        found = {}
        for image in images:
            size = data.draw(sizes)
            boxes = np.unique(data.draw(boxes_on(size)), axis=0)
            (photos / image).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", size[::-1]).save(photos / image)
            labels = np.arange(len(boxes)) % len(class_names)
            found[photos / image] = Detections(boxes, labels, labels / 9, tuple(class_names), size)
        krt.data.write_detections(
            out, form, list(found), found.values(), [7, 0, 3][: len(class_names)]
        )
        if form == "coco":  # Results name no files and no classes; a data set around them does.
            document = {
                "images": [{"id": n, "file_name": image} for n, image in enumerate(images)],
                "categories": [
                    {"id": k, "name": n} for k, n in zip([7, 0, 3], class_names, strict=False)
                ],
                "annotations": json.loads(out.read_text()),
            }
            out = out.with_suffix(".json")
            out.write_text(json.dumps(document))
        read = krt.data.load_detection(out, images=photos)
        assert {sample.image for sample in read} == set(found)
        for sample in read:
            # The readers give each name in Unicode's composed form, so that its spellings are one class.
            composed = [unicodedata.normalize("NFC", name) for name in found[sample.image].names]
            assert [read.class_names[k] for k in sample.labels] == composed
            np.testing.assert_allclose(sample.boxes, found[sample.image].boxes, atol=0.01)


@quickly
@given(st.lists(st.tuples(*[st.text(letters | st.just("\u2028"), min_size=1)] * 2), min_size=1))
def test_a_corpus_is_read_back_line_for_line(pairs):
    pairs = [(f"a{source}a", f"b{target}b") for source, target in pairs]
    with tempfile.TemporaryDirectory() as name:
        for side, lines in zip("st", zip(*pairs, strict=True), strict=True):
            Path(name, side).write_bytes("\r\n".join(lines).encode("utf-8-sig"))
        read = krt.data.load_parallel(Path(name, "s"), Path(name, "t"))
    assert list(read) == list(krt.data.ParallelText.of(pairs))


@pytest.mark.costly
@settings(quickly, max_examples=10)
@given(protected_lines)
def test_a_translation_has_each_protected_span_once(translator, lines):
    assert_spans_are_kept(translator, lines)


@quickly
@given(boxes_on((12, 17), 5, 5, side=1), boxes_on((12, 17), 5, 5, side=1))
def test_overlap_is_what_counting_pixels_gives_and_coding_comes_back(boxes, others):
    def painted(box):
        left, top, right, bottom = box.astype(int)
        return {(x, y) for x in range(left, right) for y in range(top, bottom)}

    counted = [[len(a & b) / len(a | b) for b in map(painted, others)] for a in map(painted, boxes)]
    close(krt.ops.pairwise_iou(boxes, others), counted)
    close(overlaps(boxes, others), counted)
    close(krt.ops.decode_boxes(krt.ops.encode_boxes(boxes, others), others), boxes, 1e-4)


@quickly
@given(st.integers(0, 2**32), st.integers(0, 300), st.sampled_from([0.25, 0.5]), st.integers(1, 3))
def test_nms_is_the_plain_loop(seed, count, threshold, classes):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 40, (300, 2))
    boxes = np.hstack([corners, corners + rng.integers(1, 30, (300, 2))]).astype("float32")
    scores, labels = rng.integers(0, 50, 300).astype("float32"), rng.integers(0, classes, 300)
    iou, kept = overlaps(boxes.astype(float), boxes.astype(float)), []
    for box in sorted(range(count), key=lambda box: -scores[box]):
        if not any(iou[box, k] > threshold and labels[box] == labels[k] for k in kept):
            kept.append(box)
    scores[count:] = -np.inf
    found = array(krt.ops.nms(boxes[None], scores[None], threshold, 150, labels[None]))[0]
    assert found.tolist() == (kept + [-1] * 150)[:150]


@quickly
@given(st.data(), sizes, st.integers(0, 2**32), st.booleans(), st.booleans())
def test_an_augmented_box_follows_its_painted_pixels(data, size, seed, horizontal, vertical):
    boxes, image = data.draw(boxes_on(size, 1, 1, side=12)), Image.new("RGB", size[::-1])
    image.paste("white", boxes[0].astype(int).tolist())
    change = Augmentation(light=1, flip_horizontal=horizontal, flip_vertical=vertical)
    larger = (2 * size[0], 2 * size[1])
    pixels, [box], [visible] = change(image, boxes, larger, larger, np.random.default_rng(seed))
    rows, columns = np.nonzero(pixels[..., 0] > 127)
    if visible < 0.2:
        assert len(rows) < 0.25 * (2 * 1.35) ** 2 * np.prod(boxes[0, 2:] - boxes[0, :2])
    else:
        close(box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], 1)
