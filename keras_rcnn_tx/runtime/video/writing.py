"""Frames as a video that browsers play: H.264 in MP4, with its index at the front."""

import contextlib
import os
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import import_extra

TICKS_A_SECOND = 90_000


@contextlib.contextmanager
def video_writer(
    path: str | os.PathLike[str], comment: str = ""
) -> Iterator[Callable[[Image.Image, float], None]]:
    """Yield a function that adds a picture at so many seconds. The file is whole however that ends."""
    av, tick = import_extra("av", "video", "A video"), Fraction(1, TICKS_A_SECOND)
    with av.open(str(Path(path).absolute()), "w", "mp4", {"movflags": "faststart"}) as container:
        container.metadata["comment"] = comment
        stream = container.add_stream(
            "libx264", options={"preset": "veryfast", "bf": "0"}, time_base=tick
        )
        last = -1

        def add(picture: Image.Image, seconds: float) -> None:
            nonlocal last
            if last < 0:  # Browsers need colour at half the size, and that needs even sides.
                stream.cctx.width, stream.cctx.height = (side + side % 2 for side in picture.size)
                stream.cctx.pix_fmt = "yuv420p"
            frame = av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24")
            frame.pts = last = max(round(seconds * TICKS_A_SECOND), last + 1)
            frame.time_base = tick
            container.mux(stream.encode(frame))

        try:
            yield add
        finally:
            if last >= 0:
                container.mux(stream.encode())
