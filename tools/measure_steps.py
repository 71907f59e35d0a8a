"""The bytes and the host's time in one step of the papers' recipes, from which their scaling follows.

python -m tools.measure_steps

Run it on one core, as with `taskset -c 0`. It reads the photos of `coco` and the text of `multi30k`.
"""

import time

import keras
import numpy as np

import keras_rcnn_tx as krt
from keras_rcnn_tx.training.recipes.papers import PAPERS
from tools.benchmark import data_sets


def report(name, model, batches, count, items):
    """`items` says how many of which things a batch has."""
    began = time.process_time()
    sizes = [sum(x.nbytes for x in keras.tree.flatten(batches[n])) for n in range(count)]
    seconds = (time.process_time() - began) / count
    gradient = 4 * sum(np.prod(weight.shape) for weight in model.trainable_weights)
    print(
        f"{name}: {gradient / 1e6:.0f} MB of gradients; a batch of {items} is "
        f"{np.mean(sizes) / 1e6:.2f} MB, and takes {1e3 * seconds:.1f} ms of one core"
    )


def main():
    paper, photos = PAPERS["coco-r50-fpn"], data_sets.images("coco", None)
    model = paper.build(photos.class_names, None)
    batches = model.batches(photos, True, 2, paper.augmentation)
    report("coco-r50-fpn", model, batches, len(photos) // 2, "2 images")
    print(f"  a photo's file is {np.mean([s.image.stat().st_size for s in photos]) / 1e3:.0f} kB")

    pairs = krt.data.load_parallel(*data_sets.corpus_files("en-de", "train"))
    batches = krt.models.Transformer(krt.data.Tokenizer.train(pairs)).batches(pairs, True, 25_000)
    model = krt.models.Transformer(37_000, preset="base")
    report("base", model, batches, len(batches), "up to 25,000 tokens")


if __name__ == "__main__":
    main()
