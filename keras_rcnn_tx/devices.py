"""The device that the backend computes on, and the precision that suits it."""

from keras_rcnn_tx.backend.compiling import keep_compiled_programs
from keras_rcnn_tx.backend.devices import (
    all_devices,
    describe,
    fastest_precision,
    has_card,
    is_first_process,
    planned_count,
    rough_flops,
    unused_gpu_notice,
)
from keras_rcnn_tx.runtime.machine import cores, reuse_freed_memory
