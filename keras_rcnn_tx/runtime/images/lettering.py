"""Text in any script, in fonts that are installed with this package, so alike on every machine.

Matplotlib sets it. Pillow cannot mix fonts in a line, and shapes Hindi or Arabic on some systems only.
"""

import functools
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import numpy as np
from PIL import Image

#: The face for simplified Chinese. Each of the collection's faces also has Japanese and Korean.
CJK_FACE = 2


def legible(text: str) -> str:
    """Return `text` on one line, with the code of each character that no font has.

    >>> legible("猫\\tཀ")
    '猫<U+0009><U+0F40>'
    """
    return "".join(letter if _font_with(letter) else f"<U+{ord(letter):04X}>" for letter in text)


@functools.lru_cache(1024)
def lettered(text: str, size: int) -> Image.Image:
    """Return the ink of `text` as a mask, in letters of `size` pixels."""
    from matplotlib.font_manager import FontPath, get_font
    from matplotlib.ft2font import LoadFlags

    text = legible(text)
    if not text.strip():
        return Image.new("L", (1, 1))
    font = get_font([FontPath(*font) for font in _fonts_for(text)])
    font.set_size(size, 72)
    font.set_text(text, flags=LoadFlags.NO_HINTING)
    font.draw_glyphs_to_bitmap()
    return Image.fromarray(np.array(font.get_image()))


def text_style(texts: Iterable[str]) -> dict[str, Any]:
    """Return the keywords with which a Matplotlib figure shows these `legible` texts as they are."""
    families = [_registered(font) for font in _fonts_for("".join(texts))]
    # A name with dollar signs is text, not a formula.
    return {"fontfamily": families, "parse_math": False}


def _fonts_for(text: str) -> tuple[tuple[str, int], ...]:
    needed = {_font_with(letter) for letter in {"a", *text}}
    return tuple(font for font in _fonts() if font in needed)


@functools.cache
def _fonts() -> list[tuple[str, int]]:
    """Return each font's file and face, in order of preference."""
    noto = sorted(str(file) for file in files("manimgx_fonts").iterdir())
    return [
        (str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), 0),
        *((file, 0) for file in noto if file.endswith(".ttf") and "Italic" not in file),
        (str(files("noto_cjk_sans_otc") / "NotoSansCJK-Regular.ttc"), CJK_FACE),
    ]


@functools.cache
def _font_with(letter: str) -> tuple[str, int] | None:
    if letter < " ":  # Some fonts have a blank for these.
        return None
    return next((font for font in _fonts() if ord(letter) in _codes(font)), None)


@functools.cache
def _codes(font: tuple[str, int]) -> frozenset[int]:
    return frozenset(_loaded(font).get_charmap())


@functools.cache
def _registered(font: tuple[str, int]) -> str:
    """Make `font` known to Matplotlib's figures, and return its family's name."""
    from matplotlib.font_manager import fontManager

    fontManager.addfont(font[0])
    return _loaded(font).family_name


def _loaded(font: tuple[str, int]) -> Any:
    from matplotlib.ft2font import FT2Font

    return FT2Font(font[0], face_index=font[1])
