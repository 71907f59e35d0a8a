import math
import unicodedata

import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx import InputError
from keras_rcnn_tx.data import DetectionData, Detections, Sample
from keras_rcnn_tx.evaluation import evaluate_detector, score_detections, score_translations
from keras_rcnn_tx.evaluation.translation import bleu_tokenizer


def squares(lefts, side=10):
    return np.array([[left, 0, left + side, side] for left in lefts], "float32").reshape(-1, 4)


def scored(boxes, truth, ignore=None, crowd=None):
    """Score boxes, best first, whose class the model and the data number differently."""
    ignore = np.array(ignore or [False] * len(truth))
    sample = Sample(
        None, (9999, 9999), truth, np.zeros(len(truth), int), ignore, crowd and np.array(crowd)
    )
    found = Detections(
        boxes, np.ones(len(boxes), int), np.linspace(0.9, 0.6, len(boxes)), ("b", "a"), sample.size
    )
    return score_detections([found], DetectionData([sample], ["a", "b"]))


def test_a_ranking_on_paper():
    scores = scored(squares([0, 0, 20]), squares([0, 20, 40, 60]))  # a hit, its duplicate, a hit
    assert scores["voc_ap"] == pytest.approx((1 + 2 / 3) / 4)
    assert scores["voc07_ap"] == pytest.approx((3 + 3 * 2 / 3) / 11)
    assert scores["ap"] == pytest.approx((26 + 25 * 2 / 3) / 101)
    assert (scores["classes"]["a"]["precision"], scores["classes"]["a"]["recall"]) == (2 / 3, 0.5)


def test_no_detections_score_zero():
    scores = scored(squares([]), squares([0]))
    assert (
        scores["ap"]
        == scores["voc_ap"]
        == scores["voc07_ap"]
        == scores["classes"]["a"]["precision"]
        == 0
    )


def test_difficult_and_crowd_boxes_are_neither_missed_nor_false():
    truth = np.concatenate([squares([0, 20, 40]), squares([100], 90)])
    scores = scored(
        squares([20, 110, 130, 0]), truth, [False, True, True, True], [False, False, False, True]
    )
    assert (scores["ap"], scores["voc_ap"]) == pytest.approx((1, 1))


def test_a_crowded_image_is_not_capped_at_100():
    assert scored(squares(range(0, 6000, 20)), squares(range(0, 6000, 20)))["ap"] == pytest.approx(
        1
    )


def test_a_stream_that_reshuffles_scores_the_same(detector, scenes):
    batches = list(detector.batches(scenes))
    # COCO's AP ranks equal scores by the order of their images, so both sides need the same one.
    turned = scenes.subset(
        scenes[i] for batch in detector.batches(scenes).plan[::-1] for i in batch.indices
    )
    expected = evaluate_detector(detector, turned)["ap"]
    assert evaluate_detector(detector, reversed(batches))["ap"] == pytest.approx(expected, abs=1e-6)


def test_bleu_on_paper():
    scores = score_translations(["a b c d"], ["a b c d e"])
    assert scores["bleu"] == pytest.approx(100 * math.exp(1 - 5 / 4))
    assert "tok:13a" in scores["bleu_signature"]


def test_decomposed_text_scores_as_composed():
    assert (
        score_translations([unicodedata.normalize("NFD", "한국어")], ["한국어"], "char")["chrf"]
        == 100
    )


@pytest.mark.parametrize(
    ("text", "name"),
    [("안녕 Tom", "ko-mecab"), ("今日は晴れ", "ja-mecab"), ("你好", "zh"), ("Grüße", "13a")],
)
def test_the_tokenizer_suits_the_script(text, name):
    assert bleu_tokenizer([text]) == name


@pytest.mark.parametrize("references", [["x"], [["x"], ["y"]], "xy", ["x", ["y", "z"]]])
def test_references_of_the_wrong_count_or_nesting_are_refused(references):
    with pytest.raises(InputError, match="eferences"):
        score_translations(["a", "b"], references)


def test_mistakes_and_the_best_floor_on_paper(tmp_path):
    boxes = np.array([[x, 0, x + 10, 10] for x in range(0, 100, 20)], "float32")
    truth = np.array([0, 0, 1, 1])
    sample = krt.data.Sample(
        np.zeros((10, 100, 3), "uint8"), (10, 100), boxes[:4], truth, np.arange(4) == 3
    )
    data = krt.data.DetectionData([sample], ["$cat^$", "dog"])
    # A hit, a faint hit, a dog called a cat, a cat on an ignored box, and a cat on nothing.
    scores = np.array([0.9, 0.2, 0.8, 0.1, 0.7])
    found = [krt.data.Detections(boxes, np.ones(5, int), scores, ("dog", "$cat^$"), (10, 100))]
    mistakes = krt.evaluation.find_mistakes(found, data)
    assert mistakes.confusion.tolist() == [[1, 0, 1], [1, 0, 0], [1, 0, 0]]
    assert [(m.name, m.score) for m in mistakes.misses] == [("dog", 0), ("$cat^$", 0.2)]
    assert [alarm.score for alarm in mistakes.false_alarms] == [0.8, 0.7]
    cat = krt.evaluation.score_detections(found, data)["classes"]["$cat^$"]
    assert (cat["best_f1"], cat["best_min_score"]) == (2 / 3, 0.9)
    krt.plots.write_report(tmp_path, found, data)
    assert len(list(tmp_path.glob("*.png"))) == 4
