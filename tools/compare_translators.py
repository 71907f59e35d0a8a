"""The Transformer beside the LSTM, at equal training time.

python -m tools.compare_translators [--minutes M]
"""

import argparse
import statistics
import time

import keras_rcnn_tx as krt
from tools.benchmark.accuracy import print_setup
from tools.benchmark.data_sets import data_folder
from tools.benchmark.interfaces import seconds

LENGTHS = {"1-9": range(10), "10-14": range(10, 15), "15-19": range(15, 20), "20+": range(20, 999)}


def usual_batch(model, train):
    """Return a batch from the bucket that holds the most sentences."""
    batches = model.batches(train, training=True, seed=0, packed=model.can_pack)
    shape = max(batches.buckets, key=lambda bucket: len(bucket.indices)).shape
    return batches[next(i for i, group in enumerate(batches.plan) if group.shape == shape)]


def table_row(name, model, train, test):
    found = model.translate(test.sources, 1)
    began = time.perf_counter()
    model.translate(test.sources, 1)
    decoding = sum(map(model.tokenizer.count, found)) / (time.perf_counter() - began)
    scores = []
    for lengths in (range(999), *LENGTHS.values()):
        rows = [i for i, line in enumerate(test.sources) if len(line.split()) in lengths]
        scores.append(
            krt.evaluation.score_translations(
                [found[i] for i in rows], [test.targets[i] for i in rows]
            )["bleu"]
        )
    batch = usual_batch(model, train)
    model.set_precision(krt.devices.fastest_precision())
    step = statistics.median(seconds(lambda: model.train_on_batch(*batch)) for _ in range(15))
    cells = [
        name,
        *(f"{score:.1f}" for score in scores),
        f"{(batch[1] > 0).sum() / step:,.0f}",
        f"{decoding:,.0f}",
    ]
    print("| " + " | ".join(cells) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=2, help="of training for each model")
    minutes, folder = parser.parse_args().minutes, data_folder() / "multi30k"
    train, test = (
        krt.data.load_parallel(folder / f"{n}.en", folder / f"{n}.de")
        for n in ("train", "test_2016_flickr")
    )
    print_setup()
    trained = {
        family: krt.training.train_translator(
            train, budget=krt.training.Budget(minutes), model=family
        )
        for family in ("transformer", "lstm")
    }
    print(
        f"| {minutes:g} minutes | greedy BLEU | {' | '.join(LENGTHS)} words | "
        "training tokens/s | decoding tokens/s |"
    )
    for family, model in trained.items():
        table_row(family, model, train, test)


if __name__ == "__main__":
    main()
