"""The Hungarian algorithm in tensor ops, so that DETR's matching stays inside the compiled step.

Rows join one at a time, each along its shortest augmenting path (Jonker and Volgenant, 1987).

Shapes: B problems of M rows and Q columns. Values for each problem are [B, 1].
"""

from typing import NamedTuple

from keras import ops

from keras_rcnn_tx.backend import Tensor
from keras_rcnn_tx.ops.graph import fused_op
from keras_rcnn_tx.ops.indexing import gather

FAR = 1e30


class _Search(NamedTuple):
    """Dijkstra's search from a new row, over columns and on through the rows that own them."""

    going: Tensor  # [B, 1]
    column: Tensor  # [B, 1]: the column reached last, or -1
    reached: Tensor  # [B, 1]: its distance
    distances: Tensor  # [B, Q]
    via: Tensor  # [B, Q]: the column before each on its shortest path, or -1
    settled: Tensor  # [B, Q]


@fused_op
def hungarian(cost: Tensor, present: Tensor) -> Tensor:
    """Return each column's row [B, Q], or -1, in the cheapest assignment of the `present` rows.

    `cost` is [B, M, Q] and `present` [B, M]. Once the columns run out, later rows get none.

    >>> ops.convert_to_numpy(hungarian([[[1, 2, 9], [1, 8, 9]]], [[True, True]])).tolist()
    [[1, 0, -1]]
    """
    cost = ops.stop_gradient(ops.cast(cost, "float32"))
    cost = ops.where(ops.isfinite(cost), cost, 1e6)  # NaN would keep a search from ending.
    rows, columns = (ops.arange(ops.shape(cost)[axis], dtype="int32") for axis in (1, 2))
    zeros = ops.zeros_like(cost[:, 0])
    nobody = ops.cast(zeros, "int32") - 1

    def add_row(row: Tensor, owners: Tensor, prices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        def row_through(column: Tensor, owners: Tensor) -> Tensor:
            return ops.where(column >= 0, gather(owners, column), row)

        def widen(now: _Search) -> tuple[_Search]:
            reduced = gather(cost, row_through(now.column, owners))[:, 0] - prices
            # An owner's own column costs it nothing, which spares keeping prices for the rows.
            offered = (
                now.reached + reduced - ops.where(now.column >= 0, gather(reduced, now.column), 0.0)
            )
            shorter = now.going & ~now.settled & (offered < now.distances)
            distances = ops.where(shorter, offered, now.distances)
            nearest = ops.argmin(ops.where(now.settled, FAR, distances), axis=1)[:, None]
            column = ops.where(now.going, ops.cast(nearest, "int32"), now.column)
            return (
                _Search(
                    now.going & (gather(owners, column) >= 0),
                    column,
                    gather(distances, column),
                    distances,
                    ops.where(shorter, now.column, now.via),
                    now.settled | ops.equal(columns, column),
                ),
            )

        def shift(column: Tensor, shifted: Tensor) -> tuple[Tensor, Tensor]:
            before = ops.where(column >= 0, gather(path.via, column), -1)
            return before, ops.where(
                ops.equal(columns, column), row_through(before, owners), shifted
            )

        wanted = ops.take(present, row, axis=1)[:, None] & ops.any(
            owners < 0, axis=1, keepdims=True
        )
        first = _Search(wanted, nobody[:, :1], zeros[:, :1], zeros + FAR, nobody, zeros > 0)
        [path] = ops.while_loop(lambda now: ops.any(now.going), widen, (first,))
        _, shifted = ops.while_loop(
            lambda column, _: ops.any(column >= 0), shift, (path.column, owners)
        )
        return (
            row + 1,
            shifted,
            prices - ops.where(path.settled, path.reached - path.distances, 0.0),
        )

    start = (ops.convert_to_tensor(0, "int32"), nobody, zeros)
    return ops.while_loop(lambda row, *_: ops.any(present & (rows >= row)), add_row, start)[1]
