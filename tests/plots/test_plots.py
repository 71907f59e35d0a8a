import io

import numpy as np

from keras_rcnn_tx import plots
from keras_rcnn_tx.data import Detections


def test_a_box_is_drawn_where_it_lies():
    found = Detections(
        np.array([[20.0, 30, 90, 50]]), np.array([0]), np.array([0.9]), ("a",), (60, 100)
    )
    picture = np.asarray(plots.draw_detections(np.zeros((60, 100, 3), "uint8"), found))
    assert np.flatnonzero(picture[40].any(axis=1)).tolist() == [20, 90]


def test_attention_has_a_panel_for_each_head_whose_rows_sum_to_one(translator, sentences):
    figure = plots.plot_translation(translator, sentences.sources[0])
    assert len(figure.axes) == translator.num_heads
    np.testing.assert_allclose(figure.axes[1].images[0].get_array().sum(axis=1), 1, atol=1e-5)


def test_tokens_stay_text():
    figure = plots.plot_attention(np.ones((1, 1, 1)), [r"$\nothing$"], ["$^$"])
    figure.savefig(io.BytesIO())
    assert figure.axes[0].get_xticklabels()[0].get_text() == "$^$"


def test_the_positional_encoding_is_drawn_position_by_channel():
    table = plots.plot_positional_encoding(5, 8).axes[0].images[0].get_array()
    np.testing.assert_allclose(table[:, 0], np.sin(np.arange(5)), atol=1e-6)
