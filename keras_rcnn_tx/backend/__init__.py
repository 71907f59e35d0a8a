"""Everything that is particular to one framework."""

from keras_rcnn_tx.backend.compiling import fuse, fused_updates, inference_function, while_loop
from keras_rcnn_tx.backend.feeding import prepared_stream
from keras_rcnn_tx.backend.framework import (
    COMPILES,
    NAME,
    Shape,
    Tensor,
    gpu,
    is_out_of_memory,
    to_numpy,
)
from keras_rcnn_tx.backend.kernels import (
    attention_is_fused,
    portable_weighted_rows,
    project,
    skipping_pays,
    stored,
    take_rows,
    top_k_of_many,
    weighted_rows,
    with_gradient,
    write_step,
)
from keras_rcnn_tx.backend.replicas import (
    batch_multiple,
    data_parallel,
    gathered,
    gradient_share,
    loss_share,
    process,
    replicas,
    summed,
)
