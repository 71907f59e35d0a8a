"""What decoding and tracking add to a detector's time, and whether a longer video takes more memory."""

import contextlib
import itertools
import os
import statistics
import tempfile
import time
from pathlib import Path

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import main
from tools.benchmark import accuracy, data_sets, turns


def report(folder, backends, rounds):
    """Use the fast preset, beside which all else weighs most."""
    if not (video := data_sets.data_folder() / "vtest.avi").exists():
        raise SystemExit(f"The job video needs {video}; see docs/performance.md.")
    model = accuracy.our_model("penn_fudan", folder, accuracy.FASTEST, "small")
    with tempfile.TemporaryDirectory() as scratch:
        frames, tenth = sum(1 for _ in krt.runtime.Video(video)), Path(scratch, "tenth.avi")
        cut(video, tenth, frames // 10)
        for backend in backends:
            with turns.process(backend) as call:
                alone, whole = call("video.seconds_a_frame", model, tenth, rounds)
            print(f"video on {backend}: {1e3 * alone:.1f} ms a frame in the model, and ", end="")
            print(f"{1e3 * whole:.1f} with decoding and tracking: {whole / alone - 1:+.0%}")
            for source in (tenth, video):
                with turns.process(backend) as call:
                    peak = call("video.peak_of_command", model, source, folder / "films")
                print(f"  {source.name}: peak {peak:.0f} MB", flush=True)


def cut(video, out, count):
    """Copy the first frames as they are, so that they cost the same to decode."""
    import av

    with av.open(video) as whole, av.open(out, "w") as part:
        stream = part.add_stream_from_template(whole.streams.video[0], opaque=True)
        for packet in itertools.islice(whole.demux(video=0), count):
            packet.stream = stream
            part.mux(packet)


def seconds_a_frame(path, video, rounds):
    model, images = krt.pretrained.load(path), [frame.image for frame in krt.runtime.Video(video)]
    calls = (lambda: model.detect(images, 0.5), lambda: list(model.detect_video(video, 0.5, True)))
    times = ([], [])
    for _ in range(1 + rounds):  # The first round compiles.
        for call, own in zip(calls, times, strict=True):
            began = time.perf_counter()
            call()
            own.append((time.perf_counter() - began) / len(images))
    return [statistics.median(own[1:]) for own in times]


def peak_of_command(model, video, films):
    with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
        assert main(["detect", str(model), str(video), "--track", "--draw", str(films)]) == 0
    return turns.peak_megabytes()
