import itertools

import numpy as np
import pytest

from keras_rcnn_tx import ops
from tests.frameworks import array


@pytest.mark.parametrize("rounding", [0, 5])
def test_the_assignment_costs_what_the_best_permutation_costs(rounding):
    rng = np.random.default_rng(0)
    cost = (3 * rng.standard_normal((40, 5, 6))).round(rounding).astype("float32")
    present = rng.random((40, 5)) < 0.8
    for table, wanted, owners in zip(
        cost, present, array(ops.hungarian(cost, present)), strict=True
    ):
        rows = np.flatnonzero(wanted)
        assert sorted(owners[owners >= 0]) == rows.tolist()
        least = min(table[rows, list(p)].sum() for p in itertools.permutations(range(6), len(rows)))
        assert table[owners[owners >= 0], np.flatnonzero(owners >= 0)].sum() == pytest.approx(
            least, abs=1e-4
        )


def test_more_rows_than_columns_and_nan_costs_still_end():
    owners = ops.hungarian(np.full((1, 3, 2), np.nan, "float32"), np.ones((1, 3), bool))
    assert sorted(array(owners)[0]) == [0, 1]
