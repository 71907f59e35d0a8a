"""The demo: train, save, reload, score and draw, with no data and no network."""

from argparse import Namespace
from pathlib import Path

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import framework
from keras_rcnn_tx.data import Tokenizer, synthetic


def run(args: Namespace) -> None:
    """Train a small detector and a small translator on made-up data."""
    framework.start(args)
    _detect_shapes(args.out)
    _translate_sentences(args.out)
    print(f"The models and their pictures are in {args.out}.")


def _detect_shapes(folder: Path) -> None:
    size, path = (96, 128), folder / "shapes.keras"
    with krt.models.parts.seeded(0):
        backbone = krt.models.ResNet(10, strides=(8, 16), width=16)
    krt.training.train_detector(
        synthetic.draw_scenes(1000, size, seed=0),
        synthetic.draw_scenes(30, size, seed=1),
        path,
        krt.training.Budget(minutes=1.1),
        preset="small",
        backbone=backbone,
        image_size=size,
        batch_size=4,
        learning_rate=2e-3,
    )
    detector = krt.pretrained.load(path)
    scenes = synthetic.draw_scenes(50, size, seed=2)
    scores = krt.evaluation.evaluate_detector(detector, scenes)
    print(
        f"Detector {path}, on {len(scenes)} new scenes: AP {scores['ap']:.2f}, AP50 {scores['ap50']:.2f}"
    )
    larger = [scene.image for scene in synthetic.draw_scenes(4, (384, 512), seed=3)]
    for number, (image, found) in enumerate(
        zip(larger, detector.detect(larger, 0.5), strict=True), 1
    ):
        krt.plots.draw_detections(image, found).save(folder / f"scene-{number}.png")


def _translate_sentences(folder: Path) -> None:
    pairs, path = synthetic.write_sentences(10_000), folder / "sentences.keras"
    tests, pairs = pairs[:100], pairs[100:]
    model = krt.models.Transformer(
        Tokenizer.train(pairs, 400),
        width=64,
        ff_width=128,
        encoder_layers=1,
        decoder_layers=1,
        dropout=0,
        seed=0,
    )
    budget = krt.training.Budget(minutes=0.6)
    krt.training.train_translator(
        pairs[100:], pairs[:100], path, budget, model=model, batch_tokens=1000, learning_rate=5e-3
    )
    translator = krt.pretrained.load(path)
    translations = translator.translate(tests.sources, beam_size=1)
    scores = krt.evaluation.score_translations(translations, tests.targets)
    print(f"Translator {path}, on {len(tests)} new sentences: BLEU {scores['bleu']:.1f}")
    for source, translation in zip(tests.sources[:3], translations, strict=False):
        print(f"  {source}  ->  {translation}")
    krt.plots.plot_translation(translator, tests.sources[0]).savefig(folder / "attention.png")
