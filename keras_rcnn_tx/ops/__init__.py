"""Stateless tensor functions. They take arrays, tensors, or a Functional model's symbols."""

from keras_rcnn_tx.ops.anchors import cells_inside
from keras_rcnn_tx.ops.assignment import hungarian
from keras_rcnn_tx.ops.attention import attention_weights, scaled_dot_product_attention
from keras_rcnn_tx.ops.boxes import (
    area,
    clip_boxes,
    decode_boxes,
    encode_boxes,
    generalized_iou,
    pairwise_iou,
)
from keras_rcnn_tx.ops.matching import BACKGROUND, IGNORED, match_boxes, sample_balanced
from keras_rcnn_tx.ops.roi_align import roi_align
from keras_rcnn_tx.ops.roi_pool import roi_pool
from keras_rcnn_tx.ops.suppression import nms
from keras_rcnn_tx.runtime.boxes import cell_anchors
