"""Exports in int8, beside their float forms, our backends, YOLO26n and CTranslate2's own conversion."""

import contextlib
import functools
import os
import subprocess
import sys
from importlib.util import find_spec

import keras_rcnn_tx as krt
from tools.benchmark import accuracy, data_sets, jobs, same_weights
from tools.benchmark.turns import Rival, fastest_form, own_folder, take_turns


def exported(model, out, *options):
    if not out.exists():
        accuracy.command("tensorflow", "export", model, out, *options)
    return out


def yolo(folder):
    """Ultralytics is under the AGPL, so it is no dependency. Install it yourself to have this peer."""
    if not (path := folder / "yolo26n.onnx").exists() and find_spec("ultralytics"):
        program = "from ultralytics import YOLO; YOLO('yolo26n.yaml').export(format='onnx')"
        offline = os.environ | {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
        subprocess.run([sys.executable, "-c", program], cwd=folder, env=offline, check=True)
    return (
        path if path.exists() else print("  YOLO26n is left out, as ultralytics is not installed.")
    )


def race(entries, score, rounds):
    """Print each entry's time and score, and how many times as fast the first one is."""
    with contextlib.ExitStack() as stack:
        rivals = [Rival(stack, name, *entry) for name, entry in entries.items()]
        take_turns(rivals, rounds)
        for rival in rivals:
            ratio = f"{rivals[0].name} is {rival.median / rivals[0].median:.2f}x as fast"
            print(f"  {rival}\n    {score(rival)}; {ratio}", flush=True)


def detector(name, preset, folder, backends, rounds):
    model, test = (
        accuracy.our_model(name, folder, accuracy.FASTEST, preset),
        data_sets.images(name, "test"),
    )
    paths, data = [sample.image for sample in test], data_sets.data_folder() / name
    int8 = exported(model, model.with_suffix(".int8.onnx"), "--int8", "--calibrate", data)
    entries = {
        "int8 ONNX": ("exports.detecting", (int8, paths), {}),
        "float ONNX": (
            "exports.detecting",
            (exported(model, model.with_suffix(".onnx")), paths),
            {},
        ),
        **{name: ("ours.tuned_detector", (model, None, paths), {}, name) for name in backends},
    }
    if graph := yolo(folder):
        entries["YOLO26n"] = ("peers.yolo", (graph, paths), {})

    def score(rival):
        if rival.name == "YOLO26n":
            return "random weights"
        return f"AP {accuracy.average_precision(rival.answer, test):.3f}"

    print(f"  from {len(paths)} test files to boxes")
    race(entries, score, rounds)


def translator(is_t5, folder, backends, rounds, beams=4):
    test = krt.data.load_parallel(*data_sets.corpus_files("en-de", "test_2016_flickr"))
    test = test[:200] if is_t5 else test
    model = jobs.T5 if is_t5 else accuracy.our_model("en-de", folder, accuracy.FASTEST)
    lines, out = [jobs.PREFIX * is_t5 + line for line in test.sources], "t5" if is_t5 else "en-de"
    int8 = exported(model, own_folder(folder) / out, "--format", "ctranslate2", "--int8")
    entries = {
        "our int8": ("exports.translating", (int8, lines, beams), {}),
        **{name: ("ours.translating", (model, lines, beams), {}, name) for name in backends},
    }
    if is_t5:
        job = "peers.ctranslate2_t5"
        args = model, lines, beams, False, same_weights.converted(model, folder, "int8")
        form = fastest_form(job, args, jobs.forms(batch=(16, 50), apart=(False, True)))
        entries["CTranslate2's int8"] = (job, args, form)

    def score(rival):
        return f"BLEU {krt.evaluation.score_translations(rival.answer, test.targets)['bleu']:.2f}"

    print(f"  {len(lines)} lines, beam {beams}")
    race(entries, score, rounds)


JOBS = {
    "int8-bccd": functools.partial(detector, "bccd", "small"),
    "int8-kangaroo": functools.partial(detector, "kangaroo", "small"),
    "int8-bccd-default": functools.partial(detector, "bccd", None),
    "int8-kangaroo-default": functools.partial(detector, "kangaroo", None),
    "int8-t5": functools.partial(translator, True),
    "int8-en-de": functools.partial(translator, False),
}
