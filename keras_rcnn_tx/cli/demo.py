"""The demo: train, save, reload, score and draw, with no data and no network."""

from argparse import Namespace

import keras

from keras_rcnn_tx import evaluation, models, plots, training
from keras_rcnn_tx.data import synthetic
from keras_rcnn_tx.models.base import seeded


def run(args: Namespace) -> None:
    """Train a small detector on made-up data."""
    size, path = (96, 128), args.out / "shapes.keras"
    with seeded(0):
        backbone = models.ResNet(10, strides=(8, 16), width=16)
    training.train_detector(
        synthetic.draw_scenes(1000, size, seed=0),
        synthetic.draw_scenes(30, size, seed=1),
        path,
        training.Budget(minutes=1.1),
        preset="small",
        backbone=backbone,
        image_size=size,
        batch_size=4,
        learning_rate=2e-3,
    )
    detector = keras.saving.load_model(path)
    scenes = synthetic.draw_scenes(50, size, seed=2)
    scores = evaluation.evaluate_detector(detector, scenes)
    print(
        f"Detector {path}, on {len(scenes)} new scenes: AP {scores['ap']:.2f}, AP50 {scores['ap50']:.2f}"
    )
    larger = [scene.image for scene in synthetic.draw_scenes(4, (384, 512), seed=3)]
    for number, (image, found) in enumerate(
        zip(larger, detector.detect(larger, 0.5), strict=True), 1
    ):
        plots.draw_detections(image, found).save(args.out / f"scene-{number}.png")
    print(f"Pictures are in {args.out}.")
