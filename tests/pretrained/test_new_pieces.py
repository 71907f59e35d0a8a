import base64
import io

import numpy as np
import pytest
import sentencepiece

import keras_rcnn_tx as krt
from keras_rcnn_tx.pretrained.new_pieces import with_pieces
from tests.frameworks import array, close, reloaded
from tests.small_models import small_transformer

PAIRS = [("We have stars.", "Žlutý kůň běží."), ("He has two.", "가자.")]


@pytest.fixture(scope="module")
def tokenizer(sentences):
    """Like T5's, it has no bytes to spell with."""
    model = io.BytesIO()
    ids = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences.sources[:99]),
        model_writer=model,
        vocab_size=50,
        minloglevel=2,
        **ids,
    )
    return krt.data.Tokenizer(base64.b64encode(model.getvalue()).decode())


@pytest.mark.parametrize("kind", ["tied", "untied", "lstm"])
def test_new_pieces_spell_the_corpus_and_leave_the_old_logits(kind, tokenizer, tmp_path, capsys):
    if kind == "lstm":
        model = krt.models.LSTMTranslator(tokenizer, 60, width=8)
    else:
        model = small_transformer(tokenizer, vocab_size=60, tie_output=kind == "tied")
    model.batches(PAIRS)
    assert "with_pieces" in capsys.readouterr().err
    grown = reloaded(with_pieces(model, PAIRS), tmp_path)
    assert "ů" in capsys.readouterr().err
    assert [grown.tokenizer.decode(grown.tokenizer.encode(b)) for _, b in PAIRS] == [
        b for _, b in PAIRS
    ]
    inputs = {"source": np.array([[5, 6, 2]]), "target": np.array([[1, 7]])}
    close(array(grown(inputs))[..., :60], array(model(inputs)))
    assert with_pieces(grown, PAIRS) is grown


def test_bytes_go_on_spelling_a_rare_character_but_not_a_new_language(translator, sentences):
    assert with_pieces(translator, [*sentences[:200], ("é", "é")]) is translator
    assert not with_pieces(translator, PAIRS).tokenizer.lacking("가자")


@pytest.mark.costly
def test_training_adds_the_pieces(tokenizer):
    budget, model = krt.training.Budget(steps=1), small_transformer(tokenizer)
    tuned = krt.training.train_translator(PAIRS, budget=budget, model=model, precision="float32")
    assert tuned.tokenizer.decode(tuned.tokenizer.encode(PAIRS[0][1])) == PAIRS[0][1]
