import itertools
import unicodedata

import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from tests.frameworks import array, close, randomize, reloaded
from tests.small_models import small_transformer

SOURCE = np.array([[3, 4, 5, 6, 2], [7, 8, 2, 0, 0], [9, 2, 0, 0, 0]], "int32")
TARGET = np.array([[5, 4, 2, 0], [3, 3, 9, 2], [2, 0, 0, 0]], "int32")
KINDS = {
    "post-norm": lambda size: small_transformer(size, pre_norm=False, decoder_layers=2),
    "relative": lambda size: small_transformer(
        (12, size), positions=krt.layers.RelativePositionBias(2), tie_output=False
    ),
    "lstm": lambda size: krt.models.LSTMTranslator(size, width=16, seed=0),
}


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    model = KINDS[request.param](12)
    randomize(model)
    model.compile("adamw")
    return model


def log_probabilities(model, source, targets):
    """Return the uncached graph's log-probabilities [N, T, V] along each of `targets`."""
    shifted = np.pad(targets, [(0, 0), (1, 0)], constant_values=model.start_id)[:, :-1]
    sources = np.broadcast_to(source, (len(targets), np.shape(source)[-1])).copy()
    return array(keras.ops.log_softmax(model({"source": sources, "target": shifted})))


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_a_later_token_never_moves_an_earlier_logit_with_dropout_on(kind):
    def logits(last):  # The same seed gives the same dropout.
        target = np.array([[1, 3, 4, last]] * 3, "int32")
        return array(KINDS[kind](12)({"source": SOURCE, "target": target}, training=True))

    first, second = logits(5), logits(9)
    close(first[:, :3], second[:, :3], 1e-6)
    assert abs(first[:, 3] - second[:, 3]).max() > 1e-3


@pytest.mark.long
def test_padding_changes_neither_logits_nor_loss(model):
    source, target = (np.pad(ids, [(0, 0), (0, 3)]) for ids in (SOURCE, TARGET))
    close(log_probabilities(model, source, target)[:, :4], log_probabilities(model, SOURCE, TARGET))
    close(
        model.compute_loss(source, target, training=False),
        array(model.compute_loss(SOURCE, TARGET, training=False)),
    )


@pytest.mark.long
def test_loss_and_accuracy_are_means_over_tokens_across_batches(model):
    table, real = log_probabilities(model, SOURCE, TARGET), TARGET > 0
    smoothed = -0.9 * np.take_along_axis(table, TARGET[..., None], -1)[..., 0] - 0.1 * table.mean(
        -1
    )
    logs = model.evaluate(SOURCE, TARGET, batch_size=1, verbose=0, return_dict=True)
    expected = {
        "loss": smoothed[real].mean(),
        "accuracy": (table.argmax(-1) == TARGET)[real].mean(),
    }
    assert logs == pytest.approx(expected, rel=1e-4)
    weighted = model.compute_loss(
        SOURCE, TARGET, sample_weight=np.array([0, 2.0, 0]), training=False
    )
    close(weighted, 2 * smoothed[1].sum() / real.sum(), 1e-4)


def test_cached_greedy_search_equals_the_uncached_graph(model):
    found = model.generate(SOURCE, max_length=7)
    best = 2 + log_probabilities(model, SOURCE, found)[..., 2:].argmax(
        -1
    )  # Never padding or start.
    assert (found == best)[found > 0].all()
    assert (found > 0).sum() > 3


@pytest.mark.long
@pytest.mark.parametrize("beams", [1, 3])
def test_a_batch_equals_its_sentences_one_at_a_time(model, beams):
    for source, together in zip(SOURCE, model.generate(SOURCE, beams), strict=True):
        assert (
            model.generate([source[source > 0]], beams)[0].tolist()
            == together[together > 0].tolist()
        )


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_a_wide_beam_equals_exhaustive_search_and_a_penalty_lets_longer_outputs_win(kind):
    model, source = KINDS[kind](5), [3, 4, 2]
    randomize(model, scale=0.1)
    bodies = [body for n in range(5) for body in itertools.product((3, 4), repeat=n)]
    outputs = np.array([[*body, 2, 0, 0, 0][:4] for body in bodies], "int32")
    steps = np.take_along_axis(log_probabilities(model, source, outputs), outputs[..., None], -1)[
        ..., 0
    ]
    totals, lengths, winners = (steps * (outputs > 0)).sum(1), (outputs > 0).sum(1), []
    for penalty in (-6.0, 6.0):
        scores = totals / ((5 + lengths) / 6) ** penalty
        best = np.argsort(-scores)[:3]
        found, found_scores = model.generate(
            [source], 32, True, n_best=3, max_length=4, length_penalty=penalty
        )
        assert found[0].tolist() == outputs[best, : found.shape[-1]].tolist()
        close(found_scores[0], scores[best], 1e-4)
        winners.append(lengths[best[0]])
    assert winners[0] < winners[1]


@pytest.mark.long
def test_sampling_follows_the_models_probabilities_and_its_seed():
    model, sources = small_transformer(6), [[3, 2]] * 2000
    first = model.generate(sources, temperature=2.0, max_length=1, seed=1)
    weights = np.exp(log_probabilities(model, [3, 2], first[:1])[0, 0] / 2) * (np.arange(6) > 1)
    close(np.bincount(first[:, 0], minlength=6) / 2000, weights / weights.sum(), 0.04)  # 3.6 σ
    assert (model.generate(sources, temperature=2.0, max_length=1, seed=1) == first).all()
    assert set(model.generate(sources, temperature=2.0, max_length=1, top_k=1)[:, 0]) == {
        weights.argmax()
    }


def test_a_saved_model_decodes_the_same(model, tmp_path):
    close(
        log_probabilities(reloaded(model, tmp_path), SOURCE, TARGET),
        log_probabilities(model, SOURCE, TARGET),
    )


@pytest.mark.long
def test_the_lstm_learns_to_copy():
    ids = np.pad(
        np.random.default_rng(0).integers(3, 12, (3200, 3)), [(0, 0), (0, 1)], constant_values=2
    )
    model = krt.models.LSTMTranslator(12, width=32, dropout=0, seed=0)
    model.compile(keras.optimizers.Adam(0.01))
    assert model.fit(ids, ids, batch_size=64, epochs=3, verbose=0).history["accuracy"][-1] > 0.95


def test_the_base_preset_has_the_papers_weights():
    attention, feed_forward, norm = 4 * (512 * 512 + 512), 2 * 512 * 2048 + 2048 + 512, 2 * 512
    blocks = 6 * (attention + feed_forward + 2 * norm) + 6 * (
        2 * attention + feed_forward + 3 * norm
    )
    assert (
        krt.models.Transformer(vocab_size=100, preset="base").count_params() == blocks + 100 * 512
    )


def test_ids_out_of_range_are_refused(model):
    for call in (lambda: model.generate([[3, 12]]), lambda: model.fit(SOURCE, TARGET - 1)):
        with pytest.raises(krt.InputError, match="run from 0 to 11"):
            call()


def test_it_learns_to_translate_new_sentences(translator, sentences):
    assert krt.evaluation.evaluate_translator(translator, sentences[:50])["bleu"] > 85


def test_each_line_gives_one_line_and_a_long_line_loses_no_sentence(translator, sentences):
    lines = sentences.sources[:100]
    each = translator.translate(lines, beam_size=1)
    mixed = translator.translate(["", lines[0], " \t", " ".join(lines), lines[1]], beam_size=1)
    assert mixed == ["", each[0], "", " ".join(each), each[1]]
    assert translator.translate([]) == []


def test_decomposed_text_translates_as_composed(translator):
    line = "We have seen 한국어 é stars."
    assert len(set(translator.translate([line, unicodedata.normalize("NFD", line)]))) == 1


@pytest.mark.long
def test_n_best_lists_are_ranked_and_begin_with_the_translation(translator, sentences):
    [found] = translator.translate(sentences.sources[:1], n_best=3)
    assert found[0].text == translator.translate(sentences.sources[0])
    assert 0 > found[0].score > found[1].score > found[2].score


@pytest.mark.long
def test_a_loaded_model_goes_on_training_with_one_embedding(translator_file, sentences):
    model = keras.saving.load_model(translator_file)
    score = krt.evaluation.TranslationScore(sentences[:8])
    logs = model.fit(
        model.batches(sentences[:600], True, 300), callbacks=[score], verbose=0
    ).history
    assert set(logs) == {"loss", "accuracy", "val_bleu", "val_chrf"}
    assert sum(weight.shape[0] == model.vocab_size for weight in model.weights) == 1


@pytest.mark.long
@pytest.mark.parametrize(
    "options", [{"beam_size": 1}, {"beam_size": 2}, {"temperature": 1.0, "seed": 0}], ids=str
)
def test_leaving_finished_sentences_behind_changes_no_answer(
    options, translator, sentences, monkeypatch
):
    lines = [" ".join(line.split()[: 2 + n % 6]) for n, line in enumerate(sentences.sources[:8])]
    monkeypatch.setattr(krt.models.translation.generation, "WORTH_FINE_SHAPES", 0)
    together = translator.translate(lines, **options)
    assert len({translator.tokenizer.count(line) for line in together}) > 2
    assert together == translator.translate(lines, batch_size=1, **options)
