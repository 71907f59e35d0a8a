"""The command `detect`, for images and for videos."""

import collections
import contextlib
import itertools
import math
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from keras_rcnn_tx.cli.models import open_model
from keras_rcnn_tx.cli.output import json_list
from keras_rcnn_tx.console import printable, say, tracked
from keras_rcnn_tx.data import write_detections
from keras_rcnn_tx.data.detection.folders import find_images
from keras_rcnn_tx.data.detection.loading import read_detection
from keras_rcnn_tx.data.detection.own_pictures import MARK, is_own_picture, save_picture
from keras_rcnn_tx.data.detection.results import check_unused
from keras_rcnn_tx.plots.boxes import picture_paths
from keras_rcnn_tx.runtime.errors import InputError, import_extra, listing
from keras_rcnn_tx.runtime.images.frames import Frames, place_as_json
from keras_rcnn_tx.runtime.instances import labels_of
from keras_rcnn_tx.runtime.video.reading import Video, is_video
from keras_rcnn_tx.runtime.video.tracking import Tally
from keras_rcnn_tx.runtime.video.writing import video_writer

USUAL_MIN_SCORE = 0.5
#: So few do not repay compiling.
FEW_IMAGES = 6
type Show = Callable[[dict[str, Any]], None]


def run(args: Namespace) -> int:
    """Find objects in images and videos."""
    paths, videos, others = _sources(args.images, not args.out and bool(find_spec("av")))
    if wrong := [score for _, score in args.min_score if not 0 <= score <= 1]:
        raise InputError(f"--min-score must lie in 0..1, not {wrong[0]}.")
    form = args.format or {".json": "coco", ".csv": "csv"}.get(args.out and args.out.suffix.lower())
    if bool(form) != bool(args.out) or ((args.ids or args.as_data_set) and form != "coco"):
        raise InputError(
            "Label files need both --out and --format, and --ids and --as-data-set are for coco."
        )
    if args.track and not videos:
        raise InputError("--track follows objects through a video, and there is none here.")
    if args.out and not paths:
        raise InputError("Label files are for images. For a video, print its records with --json.")
    if args.out:
        check_unused(args.out)
    for module, extra in [("av", "video")] * bool(videos) + [("trackers", "track")] * args.track:
        import_extra(module, extra, "This")
    ids_from = (
        read_detection(args.ids, images=os.path.commonpath(_folders(paths))) if args.ids else None
    )
    model = open_model(args, "detect")
    _say_left_out(others)
    if len(paths) <= FEW_IMAGES and not (videos or model.tiling) and hasattr(model, "run_eagerly"):
        model.run_eagerly = True
    floors, failures = _floors(model, args), 0
    if args.out and videos:
        say(
            f"note: label files have no frames, so they leave out {listing([v.name for v in videos])}."
        )
    names = [Path(f"camera-{n}.mp4" if v.is_live else v.source) for n, v in enumerate(videos, 1)]
    films = picture_paths(names, args.draw) if args.draw else {}
    with json_list() if args.json else contextlib.nullcontext(_print_detections) as show:
        failures += _in_images(model, paths, floors, args, form, ids_from, show) if paths else 0
        for video, name in zip(videos, names, strict=True):
            failures += _in_video(model, video, floors, args.track, films.get(name), show)
    return 2 if failures else 0


def _sources(names: list[str], finds_videos: bool) -> tuple[list[Path], list[Video], list[Path]]:
    """A video that is named is always read, and one in a folder only if it `finds_videos`."""
    is_named = [is_video(name) and not Path(name).is_dir() for name in names]
    paths, others = find_images(
        Path(name) for name, named in zip(names, is_named, strict=True) if not named
    )
    found = [f for f in others if finds_videos and is_video(f) and not is_own_picture(f)]
    videos = [*map(Video, itertools.compress(names, is_named)), *map(Video, found)]
    others = sorted(set(others) - set(found))
    if not (videos or any(path.exists() for path in paths)):
        rest = f" These are not photos that Pillow reads: {listing(others)}." if others else ""
        raise InputError(f"There are no images at {listing(names)}.{rest}")
    return paths, videos, others


def _floors(model: Any, args: Namespace) -> dict[str, float]:
    """Return the lowest score of each class. No score reaches that of a class which is not wanted."""
    named = {name: score for name, score in args.min_score if name is not None}
    general = [score for name, score in args.min_score if name is None]
    floors = model.floors(general[-1] if general else None, USUAL_MIN_SCORE)
    labels_of([*named, *(args.classes or ())], model.class_names)
    floors = dict(zip(model.class_names, floors.tolist(), strict=True)) | named
    return {name: f if name in (args.classes or floors) else math.inf for name, f in floors.items()}


def _in_images(
    model: Any,
    paths: list[Path],
    floors: Any,
    args: Namespace,
    form: Any,
    ids_from: Any,
    show: Show,
) -> int:
    """Return how many could not be read."""
    frames, failures = Frames(paths, model.stretch_deep), []
    names = [_frame_path(*place) for place in frames.places]
    pictures = picture_paths(names, args.draw) if args.draw else {}
    if form and (stacks := [path for path, frame in frames.places if frame == 0]):
        say(f"note: label files have no frames, so they hold only the first of {listing(stacks)}.")

    def answers() -> Iterator[Any]:
        stream = tracked(model.stream(frames, floors, yield_errors=True), len(frames), "detecting")
        canvases = iter(frames) if args.draw else itertools.repeat(None)
        for (path, frame), found in zip(frames.places, stream, strict=True):
            canvas: Any = next(canvases)
            if isinstance(found, InputError):
                failures.append(path)
                say(f"keras-rcnn-tx: error: {found}")
            else:
                if args.draw:
                    save_picture(found.draw(canvas), pictures[_frame_path(path, frame)])
                show(place_as_json(path, frame) | found.as_json())
            if not frame:
                yield found

    if form:
        write_detections(
            args.out, form, paths, answers(), model.category_ids, ids_from, args.as_data_set
        )
    else:
        collections.deque(answers(), maxlen=0)
    return len(failures)


def _in_video(
    model: Any, video: Video, floors: Any, track: bool, film: Path | None, show: Show
) -> int:
    """Return 1 if it is damaged. The summary is said however it ends, since a camera ends by Ctrl-C."""
    tally = Tally()
    try:
        with video_writer(film, MARK) if film else contextlib.nullcontext() as add:
            for frame in tracked(model.detect_video(video, floors, track), None, video.name):
                tally.add(frame)
                if add:
                    add(frame.found.draw(frame.image), frame.time)
                place = place_as_json(video.name, frame.number) | {"time": round(frame.time, 4)}
                show(place | frame.found.as_json())
    except InputError as error:
        say(f"keras-rcnn-tx: error: {error}")
        return 1
    finally:
        if tally.frames:
            what, counts = ("objects", tally.objects) if track else ("detections", tally.detections)
            counted = ", ".join(f"{name} {count}" for name, count in counts.most_common())
            say(f"{video.name}: {tally.frames} frames; {what}: {counted or 'none'}")
    return 0


def _say_left_out(files: list[Path]) -> None:
    kinds = collections.defaultdict(list)
    for file in files:
        if is_own_picture(file):
            kinds["pictures that this package drew", ""].append(file)
        elif is_video(file):
            kinds["videos, which need the extra video and have no label files", ""].append(file)
        else:
            kinds["no image that Pillow reads", file.suffix.lower()].append(file)
    for (reason, _), alike in kinds.items():
        say(f"note: left out, as {reason}: {listing(alike)}.")


def _frame_path(path: Path, frame: int | None) -> Path:
    """Return the name that a frame would have as a file of its own."""
    return path if frame is None else path.with_name(f"{path.stem}.frame{frame}{path.suffix}")


def _folders(paths: list[Path]) -> set[Path]:
    return {path.absolute().parent for path in paths}


def _print_detections(result: dict[str, Any]) -> None:
    frame = f", frame {result['frame']}" if "frame" in result else ""
    frame += f" at {result['time']:.2f} s" if "time" in result else ""
    print(f"{printable(result['image'])}{frame}: {len(result['detections'])} found")
    for row in result["detections"]:
        track = f" #{row['track']}" if "track" in row else ""
        print(
            f"  {printable(row['label'])}{track}  {row['score']:.2f} ",
            *(round(edge) for edge in row["box"]),
            *([f" area {row['area']}"] if "area" in row else []),
            *(f" ({x:.0f}, {y:.0f})" for x, y, _ in row.get("keypoints", ())),
        )
    sys.stdout.flush()
