import sys

import numpy as np
import pytest
from PIL import Image

import keras_rcnn_tx as krt
from keras_rcnn_tx.data import SelectiveSearch
from keras_rcnn_tx.data.synthetic import draw_scenes
from keras_rcnn_tx.runtime import selective_search

SCENES = draw_scenes(6, (150, 240))


def test_a_few_proposals_find_plain_shapes_in_the_images_own_pixels():
    proposals = [SelectiveSearch(100, side=120)(scene.image) for scene in SCENES]
    assert krt.evaluation.proposal_recall(proposals, SCENES, [100], 0.7)["all"][100] == 1


def test_the_order_repeats_without_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "missing"))
    first, second = (SelectiveSearch(side=120)(SCENES[0].image) for _ in range(2))
    assert len(first) > 50
    assert first.tolist() == second.tolist()


def test_the_cache_goes_by_content_and_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    searches, search = [], selective_search._groupings
    monkeypatch.setattr(selective_search, "_groupings", lambda x: searches.append(1) or search(x))
    for name, scene, side, total in [
        ("a", 0, 60, 1),
        ("b", 0, 60, 1),
        ("a", 1, 60, 2),
        ("a", 1, 70, 3),
    ]:
        Image.fromarray(SCENES[scene].image).save(tmp_path / f"{name}.png")
        SelectiveSearch(side=side)(tmp_path / f"{name}.png")
        assert len(searches) == total


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (50, 50)])
def test_a_blank_image_of_any_shape_proposes_itself(shape):
    boxes = SelectiveSearch(side=40)(np.zeros((*shape, 3), "uint8"))
    np.testing.assert_allclose(boxes, [[0, 0, shape[1], shape[0]]], atol=1e-3)


def test_a_missing_opencv_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2.ximgproc", None)
    with pytest.raises(krt.InputError, match=r'pip install ".\[proposals\]"'):
        SelectiveSearch()(SCENES[0].image)


def test_recall_counts_each_object_from_its_first_good_proposal():
    boxes = np.array([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]], "float32")
    sample = krt.data.Sample(None, (10, 50), boxes, np.array([0, 0, 1]), np.zeros(3, bool))
    proposals = [[0, 0, 10, 21], [20, 0, 30, 20], [40, 0, 50, 10]]
    recall = krt.evaluation.proposal_recall(
        [proposals], krt.data.DetectionData([sample], ["a", "b"]), [1, 2, 3]
    )
    assert recall["all"] == {1: 0, 2: 1 / 3, 3: 2 / 3}
    assert recall["ceiling"] == {1: 0, 2: 0.25, 3: 0.75}
