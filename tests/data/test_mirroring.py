import dataclasses

import numpy as np
import pytest

from keras_rcnn_tx.data import DetectionData, Sample
from keras_rcnn_tx.data.detection.mirroring import against_mirroring


def flags(ways, names=("flag",), places=(5, 70)):
    """Noisy images of a pole with its cloth to the right (1) or the left (-1), and each one's label."""
    rng, samples = np.random.default_rng(0), []
    for way, label in ways:
        image, left = rng.integers(0, 90, (60, 100, 3), "uint8"), int(rng.integers(*places))
        flag = image[20:44, left : left + 24][:, ::way]
        flag[:, :4] = flag[: rng.integers(8, 14)] = rng.integers(150, 256, 3)
        box = np.array([[left, 20, left + 24, 44]], "float32")
        samples.append(Sample(image, (60, 100), box, np.array([label]), np.array([False])))
    return DetectionData(samples, list(names))


EITHER_WAY = [(1, 0), (-1, 0)] * 20


@pytest.mark.parametrize("name", ["flag", "yeast", "car", "label 1", "pedestrian"])
def test_objects_that_come_both_ways_round_may_be_mirrored(name):
    assert against_mirroring(flags(EITHER_WAY, [name.replace("label 1", "label 1")])) is None


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (flags([(1, 0), (-1, 1)] * 20, "ab"), "'a' looks different"),
        (flags([(1, 0)] * 20), "'flag' looks different"),
        (flags(EITHER_WAY, places=(5, 20)), "keeps to one side"),
        (flags([*EITHER_WAY, (1, 1), (1, 1)], "ab"), "too few images show 'b'"),
        (flags(EITHER_WAY).with_target("angle", [[0.0]] * 40), "your own targets"),
    ],
)
def test_a_mirror_that_might_change_a_label_is_not_used(data, reason):
    assert reason in against_mirroring(data)


@pytest.mark.parametrize("name", ["turnLeft", "hand_R", "l-eye", "Abbiegen rechts", "左折", "West"])
def test_a_name_can_give_a_direction_away(name):
    assert name in against_mirroring(flags(EITHER_WAY, [name]))


def test_a_file_that_cannot_be_read_is_passed_over(tmp_path):
    data = flags(EITHER_WAY)
    missing = dataclasses.replace(data[0], image=tmp_path / "gone.png")
    assert against_mirroring(data.subset([missing, *data])) is None
