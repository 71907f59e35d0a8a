"""Pixels of more than 8 bits, as the 8 bits that a model sees.

Shapes: pixels are [H, W, C], with 1 or 3 colours and then perhaps alpha.
"""

import math
import warnings

import numpy as np

from ..conventions import is_in_pixel_range

#: The percentage of values, at each end, that does not set the range: hot and dead pixels.
STRAY_PERCENT = 0.1
#: Grey values in 0..255 that span less than this are measurements, such as degrees.
LEAST_SPAN = 128
MOST_SAMPLED = 2_000_000


def stretched(pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` as uint8, with their own range spread over 0..255.

    An 8-bit picture that is merely held in a wider type keeps its values.

    >>> stretched(np.array([[[7480], [7500], [7580]]], "uint16")).ravel().tolist()
    [0, 51, 255]
    """
    colours, alpha = np.split(pixels, [1 if pixels.shape[2] < 3 else 3], axis=2)
    finite = np.isfinite(colours)
    values = colours if finite.all() else colours[finite]
    least, most = (float(values.min()), float(values.max())) if values.size else (0, 0)
    is_picture = colours.shape[2] == 3 or not 0 < most - least < LEAST_SPAN
    if is_picture and is_in_pixel_range(values):
        return _spread(pixels, 0, 255)
    if colours.dtype == np.uint16 and (least == most or not (colours % 257).any()):
        return _spread(pixels, 0, 65535)
    opaque = float(np.nanmax(alpha, initial=0)) or 1
    return np.dstack([_spread(colours, *_range(colours, least, most)), _spread(alpha, 0, opaque)])


def divided(pixels: np.ndarray, is_array: bool) -> np.ndarray:
    """Return `pixels` as uint8 for a model without `stretch_deep`: 65535 is white.

    Where that has no meaning, as for a float of 300, they are stretched all the same.
    """
    is_wide = pixels.dtype == np.uint16 and pixels.max() > 255
    if not (is_wide if is_array else pixels.dtype.kind != "f"):
        return _spread(pixels, 0, 255) if is_in_pixel_range(pixels) else stretched(pixels)
    shallow = _spread(pixels, 0, 65535)
    if np.ptp(shallow[..., :3]) < 32 <= np.ptp(pixels[..., :3]):
        warnings.warn(
            "This model divides 16-bit pixels by 257, which leaves these images almost flat. To "
            "keep their contrast, set model.stretch_deep = True and train it further.",
            stacklevel=1,
        )
    return shallow


def _range(colours: np.ndarray, least: float, most: float) -> tuple[float, float]:
    """Return the values for black and white: `least` and `most`, unless they lie far from the bulk."""
    step = math.ceil(math.sqrt(colours.size / MOST_SAMPLED))
    sample = colours[::step, ::step]
    sample = sample[np.isfinite(sample)].astype("float64")
    # The very ends may fill much of an image: burnt-out parts, or a border that stands for no data.
    for values in (sample[(least < sample) & (sample < most)], sample):
        if values.size:
            low, high = np.percentile(values, [STRAY_PERCENT, 100 - STRAY_PERCENT]).tolist()
            # The margin lets a tiny, bright object stand out from the brightest background.
            if margin := (high - low) / 2:
                return max(least, low - margin), min(most, high + margin)
    return least, most


def _spread(pixels: np.ndarray, black: float, white: float) -> np.ndarray:
    levels = pixels.astype(np.result_type(pixels.dtype, "float32"))
    levels.clip(black, white, out=levels)
    levels -= black
    levels /= (white - black) / 255 or 1
    return np.nan_to_num(np.rint(levels, out=levels), copy=False).astype("uint8")
