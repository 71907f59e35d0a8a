"""Small videos of a red and a green patch that move."""

from fractions import Fraction

import av
import numpy as np


def picture(number):
    pixels = np.zeros((64, 96, 3), "uint8")
    pixels[4:20, 4 + number : 24 + number, 0] = pixels[40:56, 70 - number : 90 - number, 1] = 255
    return pixels


def film(path, times=range(0, 1600, 40), codec="mpeg4", rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, width=96, height=64)
        if path.suffix != ".avi":
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(picture(number), "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
