"""Functional models with their losses built in."""

from keras_rcnn_tx.layers.stages import RegionStage, Samples, TargetAssigner
from keras_rcnn_tx.models.backbones import (
    VGG16,
    DINOv2,
    KerasBackbone,
    MobileNetV3,
    ResNet,
    adopt_backbone,
    load_backbone,
    load_dinov2,
)
from keras_rcnn_tx.models.base import TaskModel
from keras_rcnn_tx.models.detection.detector import Detector
from keras_rcnn_tx.models.detection.detr import DETR
from keras_rcnn_tx.models.detection.fast_rcnn import FastRCNN, SPPNet
from keras_rcnn_tx.models.detection.faster_rcnn import FasterRCNN
from keras_rcnn_tx.models.detection.proposal_detector import ProposalDetector
from keras_rcnn_tx.models.detection.rcnn import RCNN
from keras_rcnn_tx.models.detection.region_detector import RegionDetector
from keras_rcnn_tx.models.detection.rpn_loss import RPNLoss
from keras_rcnn_tx.models.detection.set_loss import Matches
from keras_rcnn_tx.models.translation.generation import SearchOptions
from keras_rcnn_tx.models.translation.lstm import LSTMTranslator
from keras_rcnn_tx.models.translation.transformer import Transformer
from keras_rcnn_tx.models.translation.translator import Translator
from keras_rcnn_tx.runtime.translate import Hypothesis
