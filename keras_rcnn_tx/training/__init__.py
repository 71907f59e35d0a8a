"""Whole training runs whose settings follow from the data, the device and the time."""

from keras_rcnn_tx.training.budget import Budget, warm_up_and_decay
from keras_rcnn_tx.training.detection import load_training_splits, train_detector
from keras_rcnn_tx.training.muon import Muon
from keras_rcnn_tx.training.optimizers import InverseSquareRoot
from keras_rcnn_tx.training.run import Run, train
from keras_rcnn_tx.training.saving import save_model
from keras_rcnn_tx.training.svm import fit_svms
from keras_rcnn_tx.training.translation import train_translator
