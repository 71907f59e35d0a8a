"""Everything that is particular to one framework."""

from keras_rcnn_tx.backend.compiling import (
    UNPADDED,
    XLA_REFUSED,
    CompiledFunctions,
    fuse,
    fused_updates,
    usable_jit_compile,
    while_loop,
)
from keras_rcnn_tx.backend.convolution import activated, convolve, convolve_depthwise
from keras_rcnn_tx.backend.feeding import prepared_stream
from keras_rcnn_tx.backend.framework import COMPILES, NAME, Shape, Tensor, gpu, is_out_of_memory
from keras_rcnn_tx.backend.kernels import (
    attention_is_fused,
    batching_pays,
    branching_is_cheap,
    materialized,
    portable_weighted_rows,
    project,
    take_rows,
    top_k_of_many,
    weighted_rows,
    with_gradient,
    write_step,
)
from keras_rcnn_tx.backend.native import native_nms, native_roi_pool
from keras_rcnn_tx.backend.replicas import (
    accumulates_on_several,
    alone,
    batch_multiple,
    data_parallel,
    gathered,
    gathered_numbers,
    gradient_share,
    join_processes,
    loss_share,
    process,
    replicas,
    summed,
    survives_alone,
)
