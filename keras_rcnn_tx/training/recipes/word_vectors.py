"""First embeddings from a corpus: pieces that occur in the same pairs start close together.

A word and its translation are such pieces, so the model need not spend its first steps on finding them.

Shapes: N pairs, a vocabulary of V, vectors of width D.
"""

import numpy as np
from scipy import sparse

from keras_rcnn_tx.data import TranslationBatches
from keras_rcnn_tx.data.text.store import Side

#: It reads as many sentence pairs as hold so many pairs of pieces, which takes about a second.
MOST_MEETINGS = 40_000_000
TOPIC_WEIGHT = 0.7


def related_rows(table: np.ndarray, batches: TranslationBatches) -> np.ndarray:
    """Return the random `table` [V, D] with each row moved towards those of related pieces."""
    lengths = sum(side.lengths[batches.kept].astype("int64") for side in batches.sides)
    pairs = batches.kept[:: int(np.square(lengths).sum() // MOST_MEETINGS) + 1]
    sources, targets = (_bags(side, pairs, len(table)) for side in batches.sides)
    own = _unit(table)
    moved = own + _partners(sources, targets, own) + TOPIC_WEIGHT * _topics(sources + targets, own)
    return _unit(moved).astype("float32")


def _bags(side: Side, pairs: np.ndarray, size: int) -> sparse.csr_array:
    """Return 1 [N, V] for each piece that a sentence has."""
    rows, places = np.nonzero(np.arange(side.lengths[pairs].max()) < side.lengths[pairs, None])
    ids = side.ids[side.starts[pairs][rows] + places]
    present = sparse.csr_array((np.ones(len(ids), bool), (rows, ids)), (len(pairs), size))
    return present.astype("float32")


def _partners(sources: sparse.csr_array, targets: sparse.csr_array, own: np.ndarray) -> np.ndarray:
    """Return for each piece a mix [V, D] of the rows of those that usually face it."""
    met = (sources.T @ targets).tocoo()
    chances = (sources.sum(axis=0)[met.row] + 1) * (targets.sum(axis=0)[met.col] + 1)
    met.data = met.data**2 / chances * (met.row != met.col)
    return _unit((met + met.T) @ own)


def _topics(bags: sparse.csr_array, own: np.ndarray) -> np.ndarray:
    """Return the main directions [V, D] of the pieces' mutual information (Levy et al., 2015)."""
    met = (bags.T @ bags).tocoo()
    totals = met.sum(axis=1)
    by_chance = totals[met.row] * totals[met.col] ** 0.75 / (totals**0.75).sum()
    met.data = np.maximum(np.log(met.data / by_chance), 0)
    met.eliminate_zeros()
    information = met.tocsr()
    # One round of power iteration finds them closely enough, and any random start serves.
    left, _, right = np.linalg.svd(
        information @ (information.T @ (information @ own)), full_matrices=False
    )
    basis = left @ right
    return _unit(basis - basis.mean(axis=0)) * (totals > 0)[:, None]


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)
