"""Packed rows and Muon."""

import keras
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.models.translation.generation import _plan
from keras_rcnn_tx.training.muon import orthogonalized
from keras_rcnn_tx.training.recipes.word_vectors import related_rows
from tests.frameworks import array, close, normal, randomize
from tests.small_models import small_transformer


def unpacked(rows, end_id=2):
    return [
        tuple(part)
        for row in rows
        for part in np.split(row, np.flatnonzero(row == end_id) + 1)[:-1]
    ]


def test_packing_keeps_every_pair_together_and_once(translator, sentences):
    pairs = [*sentences[:300], (" ".join(sentences.sources[:8]), "lang")]
    batches = translator.batches(pairs, batch_tokens=600, packed=True)
    found = [
        pair for x, y in batches for pair in zip(unpacked(x["packed"]), unpacked(y), strict=True)
    ]
    encode = translator.tokenizer.encode
    assert sorted(found) == sorted((tuple(encode(a)), tuple(encode(b))) for a, b in pairs)
    assert len(batches.buckets) == 2
    # A row is closed only for a sentence that does not fit, so most hold two or more.
    assert sum(len(y) for _, y in batches) < len(pairs) / 2


@pytest.mark.long
@pytest.mark.parametrize("relative", [False, True])
def test_packed_sentences_have_the_loss_that_they_have_alone(relative):
    model = small_transformer(positions=krt.layers.RelativePositionBias(2) if relative else None)
    randomize(model)
    sources, targets = [[5, 6, 2], [7, 2, 0], [8, 9, 2]], [[3, 2, 0], [4, 5, 2], [6, 2, 0]]
    source, target = [[5, 6, 2, 7, 2], [8, 9, 2, 0, 0]], [[3, 2, 4, 5, 2, 0], [6, 2, 0, 0, 0, 0]]
    alone = model.compute_loss(np.array(sources), np.array(targets), training=False)
    close(
        model.compute_loss({"packed": np.array(source)}, np.array(target), training=False),
        array(alone),
    )


def test_a_model_that_cannot_pack_says_so(translator):
    with pytest.raises(krt.InputError, match="Transformer"):
        krt.models.LSTMTranslator(translator.tokenizer, width=8).batches([("a", "b")], packed=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_orthogonalizing_keeps_the_singular_vectors_and_evens_out_their_values(dtype):
    matrix = normal(1, 6, 20) * np.geomspace(1, 0.05, 6, dtype="float32")[:, None]
    left, _, right = np.linalg.svd(matrix[0], full_matrices=False)
    middle = left.T @ array(orthogonalized(keras.ops.convert_to_tensor(matrix), dtype))[0] @ right.T
    close(middle - np.diag(np.diag(middle)), 0 * middle, 0.1)
    assert 0.4 < np.diag(middle).min() <= np.diag(middle).max() < 1.6


def test_muon_moves_a_vector_as_adam_does_and_a_tall_matrix_as_its_transpose():
    vectors = [keras.Variable(np.zeros(5, "float32")) for _ in range(2)]
    tall, wide = (
        keras.Variable(np.zeros((6, 3), "float32")),
        keras.Variable(np.zeros((3, 6), "float32")),
    )
    muon, adam = krt.training.Muon(0.1), keras.optimizers.Adam(0.1, beta_2=0.98, epsilon=1e-9)
    for seed in range(3):
        gradients = [
            keras.ops.convert_to_tensor(g) for g in (normal(5, seed=seed), normal(6, 3, seed=seed))
        ]
        muon.apply([*gradients, keras.ops.transpose(gradients[1])], [vectors[0], tall, wide])
        adam.apply(gradients[:1], vectors[1:])
    close(vectors[0], array(vectors[1]))
    close(tall, array(wide).T)
    assert abs(array(tall)).max() > 0.01


def test_a_word_starts_nearest_to_its_translation():
    rng = np.random.default_rng(0)
    english, german = (
        ["cat", "dog", "red", "sun", "sea", "fox"],
        ["Katze", "Hund", "rot", "Sonne", "Meer", "Fuchs"],
    )
    pairs = [
        (" ".join(english[n] for n in chosen), " ".join(german[n] for n in chosen))
        for chosen in (rng.choice(6, 2, replace=False) for _ in range(300))
    ]
    model = small_transformer(krt.data.Tokenizer.train(pairs, 400), width=48)
    rows = related_rows(array(model.embedding.table.kernel), model.batches(pairs, packed=True))
    ours, theirs = (
        rows[[model.tokenizer.encode(word)[0] for word in words]] for words in (english, german)
    )
    assert (ours @ theirs.T).argmax(axis=1).tolist() == list(range(6))
    close(np.linalg.norm(rows, axis=1), np.ones(len(rows)), 1e-5)


def test_validation_pads_all_its_batches_alike_and_each_sentence_stays():
    lengths = [3, 40, 9, 20] * 100
    batches = list(_plan(lengths, krt.models.SearchOptions(one_shape=True), fine=False))
    assert sorted(index for indices, _ in batches for index in indices) == list(range(400))
    # Torch compiles nothing, so padding would gain it nothing.
    assert (len({shape for _, shape in batches}) == 1) == krt.backend.COMPILES
