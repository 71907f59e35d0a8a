"""Keras layers. Each works alone in a Functional model, on any backend."""

from keras_rcnn_tx.layers.add_norm import AddNorm
from keras_rcnn_tx.layers.anchors import Anchors
from keras_rcnn_tx.layers.attention import MultiHeadAttention
from keras_rcnn_tx.layers.blocks import DecoderBlock, EncoderBlock
from keras_rcnn_tx.layers.box_coder import BoxCoder
from keras_rcnn_tx.layers.box_head import BoxHead
from keras_rcnn_tx.layers.canvas import Canvas, Normalize
from keras_rcnn_tx.layers.conv_block import ConvBlock
from keras_rcnn_tx.layers.detail_head import DetailHead
from keras_rcnn_tx.layers.detection_filter import DetectionFilter
from keras_rcnn_tx.layers.edge_head import EdgeHead
from keras_rcnn_tx.layers.embedding import TokenEmbedding
from keras_rcnn_tx.layers.feature_pyramid import FeaturePyramid
from keras_rcnn_tx.layers.feed_forward import FeedForward
from keras_rcnn_tx.layers.image_tokens import ImageTokens
from keras_rcnn_tx.layers.keypoint_head import KeypointHead
from keras_rcnn_tx.layers.linear import Linear
from keras_rcnn_tx.layers.mask_head import FineMaskHead, MaskHead
from keras_rcnn_tx.layers.max_pool import MaxPool
from keras_rcnn_tx.layers.positions import PositionalEncoding, RelativePositionBias
from keras_rcnn_tx.layers.roi import RoIAlign, RoIPooling
from keras_rcnn_tx.layers.rpn import RPN
from keras_rcnn_tx.layers.sampling import BalancedSampler, Matcher
from keras_rcnn_tx.layers.spatial_pyramid import SpatialPyramidPooling
from keras_rcnn_tx.layers.svm_head import SVMHead
from keras_rcnn_tx.layers.vision_transformer import VisionTransformer
from keras_rcnn_tx.layers.warp import RegionWarp
