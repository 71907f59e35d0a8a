"""A real translator changes a document's prose, and none of its structure."""

import pytest

import keras_rcnn_tx as krt
from tests.documents import SAMPLES, STRUCTURE

pytestmark = pytest.mark.reference
PREFIX = "translate English to German: "


@pytest.fixture(scope="module")
def t5():
    return krt.pretrained.load("google-t5/t5-small")


@pytest.mark.parametrize("suffix", SAMPLES)
def test_t5_leaves_the_structure_unchanged(suffix, t5, tmp_path):
    (path := tmp_path / f"a{suffix}").write_text(SAMPLES[suffix], "utf-8")
    translated = t5.translate_document(path, prefix=PREFIX)
    assert STRUCTURE[suffix](translated) == STRUCTURE[suffix](SAMPLES[suffix])
    assert "Hund" in translated


def test_t5_follows_a_glossary(t5):
    [line] = t5.translate(
        ["Open the file and press Save."], prefix=PREFIX, glossary={"Save": "Sichern"}
    )
    assert "Sichern" in line
    assert "Datei" in line
