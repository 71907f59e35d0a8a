"""The frames of a video file, a camera or a stream, through PyAV."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ..errors import InputError, import_extra

SUFFIXES = {
    *(".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".hevc", ".m2ts", ".m4v", ".mjpeg", ".mjpg"),
    *(
        ".mkv",
        ".mov",
        ".mp4",
        ".mpeg",
        ".mpg",
        ".mts",
        ".mxf",
        ".ogv",
        ".ts",
        ".webm",
        ".wmv",
        ".y4m",
    ),
}
#: FFmpeg's names for the cameras of Windows and macOS, written as dshow:video=NAME or avfoundation:0.
CAMERA_FORMATS = ("dshow", "avfoundation", "v4l2")
SECONDS_OF_SILENCE = 20.0


class Frame(NamedTuple):
    """A video's picture, upright, with its number from 0 and its seconds since the first."""

    number: int
    time: float
    image: Image.Image
    found: Any = None  # the `Detections`, once a detector has seen it


def is_video(source: str | os.PathLike[str]) -> bool:
    """Return whether `source` is named as a video file, a camera or a stream."""
    name = os.fspath(source)
    is_address = re.match(rf"\w\w+://|(?:{'|'.join(CAMERA_FORMATS)}):", name)
    return bool(is_address) or Path(name).suffix.lower() in SUFFIXES or Path(name).is_char_device()


class Video:
    """Reads `source` one `Frame` at a time. Where it is damaged, `faults` then says so."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.source = os.fspath(source)
        #: Its name without the password that a camera's address may hold.
        self.name = re.sub(
            r"(?<=://)[^/]*@|((?<=[?&])[^=&]*(?:pass|pwd|token|key|secret)[^=&]*=)[^&]*",
            r"\1",
            self.source,
        )
        self.is_live = not Path(self.source).is_file()
        self.faults: list[str] = []
        #: How many frames a file says that it has, once it is open.
        self.length: int | None = None

    def __iter__(self) -> Iterator[Frame]:
        av, self.faults = import_extra("av", "video", "A video"), []
        with self._opened(av) as container:
            if not container.streams.video:
                raise InputError(f"{self.name} holds no video.")
            stream = container.streams.best("video")
            self.length, period = stream.frames or None, 1 / float(stream.guessed_rate or 25)
            self._count, self._seconds, first, began = 0, 0.0, None, time.monotonic()
            for picture in self._pictures(av, container, stream):
                usual = time.monotonic() - began if self.is_live else self._count * period
                stamp = usual if picture.time is None else picture.time
                first = stamp if first is None else first
                # Damage, and B-frames in an AVI, can give a time that runs backwards.
                is_sound = stamp - first > self._seconds or not self._count
                self._seconds = stamp - first if is_sound else self._seconds + period
                image = Image.fromarray(picture.to_ndarray(format="rgb24"))
                image = image.rotate(picture.rotation, expand=True) if picture.rotation else image
                yield Frame(self._count, self._seconds, image)
                self._count += 1
            stated = _stated_seconds(stream)
            is_short = self._seconds + max(3 * period, 0.5) < stated and self._packets < (
                stream.frames or 1e99
            )
            if is_short and not self.is_live:
                self._note(f"it should last {stated:.2f} s, and is cut short")
        if not self._count:
            raise InputError(
                " ".join([f"{self.name} has no frame that can be read.", *self.faults])
            )

    def _opened(self, av: Any) -> Any:
        prefix, _, rest = self.source.partition(":")
        if not self.is_live:  # A file may have a colon in its name.
            name, kind = str(Path(self.source).absolute()), None
        elif prefix in CAMERA_FORMATS:
            name, kind = rest, prefix
        else:
            name, kind = self.source, "v4l2" if Path(self.source).is_char_device() else None
        # FFmpeg would otherwise study a live source for five seconds before its first frame.
        options = {"analyzeduration": "200000", "fpsprobesize": "0"} if self.is_live else {}
        try:
            return av.open(
                name,
                format=kind,
                options=options,
                timeout=SECONDS_OF_SILENCE if self.is_live else None,
            )
        except (av.FFmpegError, ValueError) as error:
            raise InputError(
                f"Cannot open the video {self.name}: {getattr(error, 'strerror', error)}."
            ) from None

    def _pictures(self, av: Any, container: Any, stream: Any) -> Iterator[Any]:
        """Yield all that can be decoded, before a fault and after it."""
        self._packets = 0
        try:
            for packet in container.demux(stream):
                self._packets += packet.size > 0
                try:
                    pictures = packet.decode()
                except av.FFmpegError as error:
                    self._note(error.strerror)
                    continue
                if packet.is_corrupt or any(picture.is_corrupt for picture in pictures):
                    self._note("a frame is incomplete")
                yield from pictures
        except av.FFmpegError as error:
            self._note(error.strerror)

    def _note(self, reason: str) -> None:
        if len(self.faults) < 5:
            place = f"at frame {self._count}, after {self._seconds:.2f} s"
            self.faults.append(f"{self.name} is damaged {place}: {reason}.")


def _stated_seconds(stream: Any) -> float:
    """Return how long the pictures should last. The container's own length counts the sound too."""
    if stream.frames and stream.average_rate:
        return float(stream.frames / stream.average_rate)
    if clock := re.fullmatch(r"(\d+):(\d+):([\d.]+)", stream.metadata.get("DURATION", "")):
        end = sum(
            float(part) * unit for part, unit in zip(clock.groups(), (3600, 60, 1), strict=True)
        )
        return end - float((stream.start_time or 0) * stream.time_base)
    return 0.0
