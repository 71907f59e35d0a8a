"""Check a GPU with the backend that KERAS_BACKEND names, in under eight minutes and with no network.

python -m tools.check_gpu              # fails without a GPU
python -m tools.check_gpu --rehearse   # the same steps on the CPU

It needs the extras test and reference. Each step is a process of its own.
"""

import argparse
import contextlib
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import keras_rcnn_tx as krt
from keras_rcnn_tx.console import console

SECONDS, TOLERANCE = 470, 1e-3
FAMILIES = ("faster-rcnn-dinov2", "mask-rcnn", "detr", "transformer")
#: Recent cards would round float32 to TF32.
EXACT = {"NVIDIA_TF32_OVERRIDE": "0", "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "KERAS_TORCH_DEVICE": "cpu"}


def answers(folder):
    """Return the device, and each family's answers in float32."""
    from tests import test_rehearsal as rehearsal

    found = {}
    for family in FAMILIES:
        model = rehearsal.FAMILIES[family]()
        inputs, targets = rehearsal.batch(model, 0, 0)
        if model.task == "translate":
            found[family] = {
                "logits": model.predict_on_batch({"source": inputs, "target": targets})
            }
            continue
        model.min_score, model.nms_threshold = 0.0, 1.0
        # Random weights give near ties, whose order may differ. Each number's own order does not.
        outputs = model.predict_on_batch(inputs)
        found[family] = {"confidence": np.sort(outputs["confidence"], axis=1)[:, -5:]}
        if family == "detr":
            found[family]["boxes"] = np.sort(outputs["boxes"], axis=1) / 100
        else:
            boxes = list(targets["boxes"][:, :1])
            found[family]["features"] = np.array(model.roi_features(list(inputs), boxes))
    return krt.backend.gpu() and krt.devices.describe(), found


def compilations(folder):
    from tests import test_rehearsal as rehearsal

    return {family: rehearsal.compilations(family, folder / "programs") for family in FAMILIES}


def memory(folder):
    """Return the peak bytes after each of two runs of the default plans. A leak makes them grow."""
    scenes, pairs = (
        krt.data.synthetic.draw_scenes(17, (240, 320)),
        krt.data.synthetic.write_sentences(2000),
    )
    budget, peaks = krt.training.Budget(steps=4), {}
    model = krt.training.train_detector(
        scenes[1:], None, folder / "detector.keras", budget, backbone="resnet18", weights=None
    )
    translator = krt.training.train_translator(
        pairs[10:], pairs[:10], folder / "text.keras", budget
    )
    peaks["training"] = peak_bytes()
    for name in ("inference", "inference again"):
        model.detect(scenes[:4])
        translator.translate(pairs.sources[:4], max_length=8)
        peaks[name] = peak_bytes()
    return peaks


def peak_bytes():
    if not krt.backend.gpu():
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    library = sys.modules[krt.backend.NAME]
    if krt.backend.NAME == "jax":
        return library.devices()[0].memory_stats()["peak_bytes_in_use"]
    if krt.backend.NAME == "torch":
        return library.cuda.max_memory_allocated()
    return library.config.experimental.get_memory_info("GPU:0")["peak"]


def main():
    parser = argparse.ArgumentParser("python -m tools.check_gpu", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="let the CPU stand in for a GPU")
    rehearse, began, faults = parser.parse_args().rehearse, time.monotonic(), []
    backend = os.environ.get("KERAS_BACKEND") or sys.exit("Set KERAS_BACKEND to the one to check.")

    def run(*arguments, **settings):
        left = SECONDS - (time.monotonic() - began)
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "KERAS_HOME": scratch} | settings
        command = [sys.executable, "-m", *arguments]
        with subprocess.Popen(command, env=environment, start_new_session=True) as child:
            try:
                status = child.wait(left)
            except subprocess.TimeoutExpired:
                sys.exit(f"FAILED: the time ran out in {' '.join(arguments)}.")
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)  # with any workers that it started
        if status:
            sys.exit(f"FAILED: {' '.join(arguments)} ended with status {status}.")

    def step(name, **settings):
        run(__spec__.name, "--step", name, scratch, **settings)
        return pickle.loads(Path(scratch, name).read_bytes())

    def verdict(is_sound, words):
        print(f"{'ok    ' if is_sound else 'FAILED'} {words}", flush=True)
        faults.extend([words] * (not is_sound))

    with tempfile.TemporaryDirectory() as scratch:
        card, found = step("answers", **EXACT)
        if not (card or rehearse):
            sys.exit(f"{backend} finds no GPU. To try this check on the CPU, add --rehearse.")
        print(f"{backend} on {card or 'the CPU, as a rehearsal'}")
        for family, expected in step("answers", **ON_THE_CPU)[1].items():
            gap = np.max(
                [
                    abs(found[family][k] - v).max() / max(abs(v).max(), 1)
                    for k, v in expected.items()
                ]
            )
            verdict(gap < TOLERANCE, f"{family}: answers differ from the CPU's by {gap:.1e}")
        flags = f"--xla_dump_to={scratch}/programs --xla_dump_hlo_as_text"
        for family, (counts, loss) in step("compilations", XLA_FLAGS=flags).items():
            # Only the first step and the fourth meet a new shape.
            is_sound = np.isfinite(loss) and not any(counts[1:3] + counts[4:])
            verdict(is_sound, f"{family}: programs compiled in each step {counts}, loss {loss:.2f}")
        peaks = step("memory")
        words = ", ".join(f"{peak / 2**20:.0f} MB after {name}" for name, peak in peaks.items())
        verdict(peaks["inference again"] < 1.05 * peaks["inference"], f"peak memory: {words}")
        run("tools.benchmark", "gpu", "--backends", backend, "--rounds", "3")
    print(f"{len(faults)} checks failed, in {time.monotonic() - began:.0f} s.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--step"]:
        name, folder = sys.argv[2], Path(sys.argv[3])
        console.quiet = True  # Training would print its settings among the verdicts.
        (folder / name).write_bytes(pickle.dumps(globals()[name](folder)))
    else:
        main()
