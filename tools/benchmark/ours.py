"""This package's side of each job, through its public interface. Each returns the function to time."""

import keras
import numpy as np

import keras_rcnn_tx as krt
from keras_rcnn_tx.runtime.arrays import to_numpy


def policy(precision):
    return krt.devices.fastest_precision() if precision == "fastest" else precision


def detecting(model, images):
    return lambda: list(map(columns, model.detect(images)))


def columns(found):
    masks = [] if found.cutouts is None else [found.masks]
    return found.boxes, found.labels, found.scores, *masks


def nms(boxes, scores, kept):
    tensors = [keras.ops.convert_to_tensor(array) for array in (boxes, scores)]
    return lambda: [row[row >= 0].tolist() for row in to_numpy(krt.ops.nms(*tensors, 0.7, kept))]


def roi(kind, features, boxes, stride, backward):
    layer = (krt.layers.RoIAlign if kind == "align" else krt.layers.RoIPooling)(7, 1 / stride)
    features, boxes = (keras.ops.convert_to_tensor(array) for array in (features, boxes))
    if not backward:
        return lambda: to_numpy(layer(features, boxes))
    gradient = gradient_of(lambda maps, boxes: keras.ops.sum(keras.ops.square(layer(maps, boxes))))
    return lambda: to_numpy(gradient(features, boxes))[None]


def gradient_of(function):
    if krt.backend.NAME == "jax":
        import jax

        return jax.jit(jax.grad(function))
    if krt.backend.NAME == "torch":
        import torch

        return lambda x, *more: torch.autograd.grad(function(x.requires_grad_(), *more), x)[0]
    import tensorflow as tf

    return tf.function(lambda x, *more: tf.gradients(function(x, *more), x)[0])


def tuned_detector(path, _, paths):
    return detecting(krt.pretrained.load(path, policy("fastest")), paths)


def faster_rcnn(path, _, images, precision):
    return detecting(krt.pretrained.load(path, policy(precision)), images)


def faster_rcnn_step(path, _, samples):
    model = krt.pretrained.load(path, policy("fastest"))
    model.compile(keras.optimizers.AdamW(1e-7))
    images, boxes, labels = zip(*samples, strict=True)
    pad_rows, most = krt.data.detection.batches.pad_rows, max(map(len, labels))
    batch = np.stack(images), {"boxes": pad_rows(boxes, most), "labels": pad_rows(labels, most, -1)}
    return lambda: float(model.train_on_batch(*batch, return_dict=True)["loss"])


def detr(name, paths, precision):
    return detecting(krt.pretrained.load(name, policy(precision)), paths)


def t5(name, lines, beams, singly, _):
    model = krt.pretrained.load(name)
    if singly:
        return lambda: [model.translate(line, beams) for line in lines]
    return lambda: model.translate(lines, beams)


def translating(path, lines, beams):
    model = krt.pretrained.load(path)
    return lambda: model.translate(lines, beams)


def translator_step(path, _, source, target):
    model = krt.pretrained.load(path, policy("fastest"))
    model.label_smoothing *= model.name != "t5"  # as its peer has it
    model.compile(keras.optimizers.AdamW(1e-7))
    return lambda: float(model.train_on_batch(source, target, return_dict=True)["loss"])


def translator_decode(path, _, source, target):
    model = krt.pretrained.load(path, policy("fastest"))
    return lambda: [r[r > 0].tolist() for r in model.generate(source, max_length=target.shape[1])]


def test_ap(path, folder, measure):
    test = krt.data.load_detection(folder, "test")
    return krt.evaluation.evaluate_detector(krt.pretrained.load(path), test)[measure]


def test_bleu(path, files):
    test = krt.data.load_parallel(*files)
    return krt.evaluation.evaluate_translator(krt.pretrained.load(path), test, beam_size=1)["bleu"]
