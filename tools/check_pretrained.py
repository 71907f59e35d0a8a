"""Compare DETR and T5-small with transformers on real data.

KERAS_BACKEND=jax python -m tools.check_pretrained [detr] [t5] [--keep FOLDER]
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

import torch
import transformers

import keras_rcnn_tx as krt
from tools.benchmark.accuracy import print_setup
from tools.benchmark.data_sets import data_folder

DETR, T5, PREFIX = "facebook/detr-resnet-50", "google-t5/t5-small", "translate English to German: "


def kept(path, compute):
    """Return transformers' answers, which are the same whatever our backend is."""
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def check_detr(folder):
    data = krt.data.load_detection(data_folder() / "coco")

    def their_ap():
        model = transformers.DetrForObjectDetection.from_pretrained(DETR).eval()
        processor, found = transformers.AutoImageProcessor.from_pretrained(DETR), []
        names = tuple(name for _, name in sorted(model.config.id2label.items()))
        for sample in data:
            with torch.inference_mode():
                outputs = model(**processor(krt.data.read_image(sample.image), return_tensors="pt"))
            [result] = processor.post_process_object_detection(outputs, 0, [sample.size])
            found.append(
                krt.data.Detections(
                    *(result[k].numpy() for k in ("boxes", "labels", "scores")), names, sample.size
                )
            )
        return krt.evaluation.score_detections(found, data)["ap"]

    theirs = kept(folder / "detr.json", their_ap)
    for precision in dict.fromkeys(("float32", krt.devices.fastest_precision())):
        ours = krt.evaluation.evaluate_detector(krt.pretrained.load(DETR, precision), data)["ap"]
        print(
            f"DETR on {len(data)} images in {precision}: AP {ours:.4f}, transformers {theirs:.4f}"
        )


def long_sentences(captions):
    """Wrap captions in quotes, digits and accents."""
    rng = random.Random(0)
    frames = (
        'On {} March, the café owner from {} wrote in her report that "{}", and asked for €{}.50 in return.',
        "Witness no. {}, a naïve visitor to {}, kept saying “{}” although {}% of the crowd saw nothing.",
        "In photograph {} of the {} exposé (titled '{}'), only {} people can be recognised, said Dr. Peña.",
    )
    places = ("São Paulo", "Zürich", "Montréal", "Málaga", "Besançon")
    return [
        rng.choice(frames).format(
            rng.randint(2, 28), rng.choice(places), c.rstrip("."), rng.randint(3, 99)
        )
        for c in captions
    ]


def check_t5(folder):
    files = (data_folder() / f"multi30k/test_2016_flickr.{side}" for side in ("en", "de"))
    pairs = krt.data.load_parallel(*files)
    tasks = {
        "captions": (pairs.sources[:100], 1),
        "long sentences": (long_sentences(pairs.sources[100:200]), 1),
        "captions, beam 4": (pairs.sources[:100], 4),
    }

    def their_translations():
        model = transformers.T5ForConditionalGeneration.from_pretrained(T5)
        tokenizer, found = transformers.AutoTokenizer.from_pretrained(T5), {}
        for task, (lines, beams) in tasks.items():
            for start in range(0, len(lines), 25):
                inputs = tokenizer(
                    [PREFIX + line for line in lines[start : start + 25]],
                    padding=True,
                    return_tensors="pt",
                )
                ids = model.generate(**inputs, num_beams=beams, max_new_tokens=200)
                found.setdefault(task, []).extend(
                    tokenizer.batch_decode(ids, skip_special_tokens=True)
                )
        return found

    theirs, model = kept(folder / "t5.json", their_translations), krt.pretrained.load(T5)
    for task, (lines, beams) in tasks.items():
        began = time.perf_counter()
        ours = model.translate(lines, beams, PREFIX)
        same = sum(a == b for a, b in zip(ours, theirs[task], strict=True))
        print(
            f"T5, {task}: {same} of {len(lines)} lines identical, in {time.perf_counter() - began:.0f} s"
        )
        if "captions" in task:
            scores = (
                krt.evaluation.score_translations(x, pairs.targets[:100])["bleu"]
                for x in (ours, theirs[task])
            )
            print("  BLEU {:.2f}, transformers {:.2f}".format(*scores))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["detr", "t5"])
    parser.add_argument(
        "--keep", type=Path, help="a folder that keeps transformers' answers between runs"
    )
    arguments = parser.parse_args()
    print_setup("transformers")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.models:
            {"detr": check_detr, "t5": check_t5}[name](arguments.keep or Path(scratch))
