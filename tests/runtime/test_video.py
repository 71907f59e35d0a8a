import json
import os
import threading
from importlib.util import find_spec

import av
import numpy as np
import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import main
from keras_rcnn_tx.runtime import Video
from keras_rcnn_tx.runtime.detect import DetectionPipeline
from keras_rcnn_tx.runtime.detecting import Detecting
from tests.films import film, picture


class Spots(Detecting):
    """A detector that needs no network: it finds the red and the green pixels of an image."""

    class_names, min_score, stretch_deep, category_ids = ("red", "green"), 0.05, True, None

    def pipeline(self, batch_size):
        def run(floor, images):
            places = [np.argwhere(images[0, ..., channel] > 128)[:, ::-1] for channel in (0, 1)]
            boxes = np.array([[[*at.min(0), *at.max(0) + 1] for at in places]], "float32")
            return {
                "boxes": boxes,
                "labels": np.array([[0, 1]]),
                "confidence": np.array([[0.9, 0.6]]),
                "num_detections": [2],
            }

        return DetectionPipeline(
            run, self.class_names, krt.data.Resize(64, 96), None, None, 0.5, False
        )


@pytest.fixture
def detect(monkeypatch, capsys):
    monkeypatch.setattr("keras_rcnn_tx.cli.detect.open_model", lambda *_: Spots())

    def run(*arguments, status=0):
        assert main(["detect", "m.keras", "--json", *map(str, arguments)]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out), printed.err

    return run


def test_uneven_times_reach_the_records_and_the_drawn_video(tmp_path, detect):
    film(tmp_path / "a.mkv", [500, 540, 900, 2000])
    for _ in range(2):  # The drawn video is neither read nor in the way the second time.
        records, log = detect(tmp_path, "--draw", tmp_path, "--classes", "red")
    assert [(r["frame"], r["time"]) for r in records] == [(0, 0), (1, 0.04), (2, 0.4), (3, 1.5)]
    assert "4 frames; detections: red 4" in log
    [drawn] = tmp_path.glob("*.mp4")
    assert [round(frame.time, 3) for frame in Video(drawn)] == [0, 0.04, 0.4, 1.5]
    with av.open(str(drawn)) as container:
        assert (container.streams.video[0].name, container.streams.video[0].pix_fmt) == (
            "h264",
            "yuv420p",
        )
    assert drawn.read_bytes().index(b"moov") < drawn.read_bytes().index(b"mdat")


def test_a_phones_video_is_turned_upright(tmp_path):
    [frame] = Video(film(tmp_path / "a.mp4", [0], rotation=90))
    assert np.abs(np.asarray(frame.image, int) - np.rot90(picture(0))).mean() < 5


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_damaged_video_gives_its_frames_and_says_where_it_broke(tmp_path, detect, name):
    whole = film(tmp_path / name, codec="ffv1")
    assert len(detect(whole)[0]) == 40
    whole.write_bytes(whole.read_bytes()[: -whole.stat().st_size // 3])
    records, log = detect(whole, status=2)
    assert 5 < len(records) < 36
    assert "is damaged at frame" in log


def test_what_is_no_video_is_named_and_a_password_is_not(tmp_path, detect):
    (tmp_path / "a.mp4").write_text("words")
    assert "Cannot open the video" in detect(tmp_path / "a.mp4", status=2)[1]
    assert (
        Video("rtsp://me:secret@camera/1?token=abc&size=2").name == "rtsp://camera/1?token=&size=2"
    )


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_live_frame_is_answered_before_the_next_one_comes(tmp_path):
    os.mkfifo(pipe := tmp_path / "camera.y4m")
    header, *frames = (
        film(tmp_path / "a.y4m", [0, 40, 80], "wrapped_avframe").read_bytes().split(b"FRAME\n")
    )
    answered, waits = threading.Semaphore(0), []

    def camera():
        with pipe.open("wb", buffering=0) as file:
            file.write(header)
            for frame in frames:
                file.write(b"FRAME\n" + frame)
                waits.append(answered.acquire(timeout=10))

    (thread := threading.Thread(target=camera)).start()
    for _ in Spots().detect_video(pipe):
        answered.release()
    thread.join()
    assert waits == [True] * 3


@pytest.mark.skipif(not find_spec("trackers"), reason="needs the extra track")
def test_each_object_keeps_one_id_and_is_counted_once(tmp_path, detect):
    records, log = detect(film(tmp_path / "a.mp4"), "--track")
    assert (
        len({(row["label"], row["track"]) for record in records for row in record["detections"]})
        == 2
    )
    assert "objects: red 1, green 1" in log


def test_each_class_may_have_its_own_floor():
    model = Spots()
    assert model.detect([picture(0)], {"green": 0.7})[0].counts() == {"red": 1}
    model.class_min_scores = {"red": 0.95}
    assert [model.detect([picture(0)], floor)[0].names for floor in (None, 0)] == [
        ["green"],
        ["red", "green"],
    ]
    with pytest.raises(krt.InputError, match="no class blue"):
        model.detect([picture(0)], {"blue": 0.5})
