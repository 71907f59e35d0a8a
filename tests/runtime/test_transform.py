import numpy as np

from keras_rcnn_tx.data import Detections, Sample
from keras_rcnn_tx.runtime.boxes import clipped, mostly_inside
from keras_rcnn_tx.runtime.transform import Transform

BOX = np.array([[10.0, 20, 30, 60]])


def test_a_box_follows_its_pixels_through_a_resize_a_crop_and_both_mirrors():
    pixels = np.zeros((100, 50), bool)
    pixels[20:60, 10:30] = True
    pixels = pixels.repeat(2, axis=0).repeat(3, axis=1)[10:190, 6:140][::-1, ::-1]
    view = Transform.resizing((100, 50), (200, 150)).then(Transform.cropping([6, 10, 140, 190]))
    view = view.mirrored(0).mirrored(1)
    rows, columns = np.nonzero(pixels)
    assert view.size == pixels.shape
    assert view.boxes(BOX).tolist() == [
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    ]
    np.testing.assert_allclose(view.inverse((100, 50)).boxes(view.boxes(BOX)), BOX)


def test_labels_and_detections_move_alike():
    double, one = Transform.resizing((100, 50), (200, 100)), np.zeros(1, int)
    sample = Sample(None, (100, 50), BOX, one, one > 0, proposals=BOX).moved(double)
    found = Detections(BOX, one, np.ones(1), ("a",), (100, 50)).moved(double)
    assert (
        sample.boxes.tolist()
        == sample.proposals.tolist()
        == found.boxes.tolist()
        == (2 * BOX).tolist()
    )
    assert sample.size == found.image_size == (200, 100)


def test_the_share_of_a_box_that_lies_inside():
    assert clipped(BOX, (30, 100))[1].tolist() == [0.25]
    regions = np.array([[0.0, 0, 99, 40], [0, 0, 99, 41]])
    assert mostly_inside(BOX, regions).tolist() == [[False, True]]
