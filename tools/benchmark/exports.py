"""An export's side of a job, in a process without Keras. Each returns the function to time."""

import keras_rcnn_tx as krt


def detecting(path, images):
    model = krt.runtime.load(path)
    return lambda: [(found.boxes, found.labels, found.scores) for found in model.detect(images)]


def translating(path, lines, beams):
    model = krt.runtime.load(path)
    return lambda: model.translate(lines, beams)
