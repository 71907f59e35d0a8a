import io

import numpy as np
import pytest

from keras_rcnn_tx import plots
from keras_rcnn_tx.data import Detections
from keras_rcnn_tx.plots.figures import panels
from keras_rcnn_tx.plots.report import plot_confusion
from keras_rcnn_tx.runtime.images.lettering import legible, lettered


def test_a_box_is_drawn_where_it_lies():
    found = Detections(
        np.array([[20.0, 30, 90, 50]]), np.array([0]), np.array([0.9]), ("a",), (60, 100)
    )
    picture = np.asarray(plots.draw_detections(np.zeros((60, 100, 3), "uint8"), found))
    assert np.flatnonzero(picture[40].any(axis=1)).tolist() == [20, 90]


@pytest.mark.long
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


#: The last pair is Tibetan, which no font here has.
NAMES = ["猫", "犬", "사과", "포도", "घर", "जल", "แมว", "หมา", "ねこ", "いぬ", "ཀ", "ཁ"]


@pytest.mark.filterwarnings("error")
def test_names_in_any_script_are_drawn_apart():
    box, blank = np.array([[5.0, 30, 95, 55]]), np.zeros((60, 100, 3), "uint8")
    pictures = {plots.draw_boxes(blank, box, np.array([0]), [name]).tobytes() for name in NAMES}
    assert len(pictures) == len(NAMES)
    assert [legible(name) for name in NAMES] == [*NAMES[:-2], "<U+0F40>", "<U+0F41>"]


def test_hindi_is_shaped():
    # Three letters join into one, which is narrower than the two consonants side by side.
    assert lettered("क्ष", 40).width < 0.8 * lettered("कष", 40).width


@pytest.mark.filterwarnings("error")  # Matplotlib warns of each letter that its fonts lack.
def test_figures_have_every_letter_of_their_ticks_and_titles():
    confusion = plot_confusion(np.eye(len(NAMES) + 1, dtype=int), NAMES)
    assert [tick.get_text() for tick in confusion.axes[0].get_yticklabels()][:10] == NAMES[:10]
    for figure in (confusion, panels(["\n".join(NAMES)], (3, 3))[0]):
        figure.savefig(io.BytesIO())
