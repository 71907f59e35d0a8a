"""Images of more than 8 bits keep their contrast, from a file, an array or a Pillow image."""

import io

import imagecodecs
import keras
import numpy as np
import pytest
import tifffile
from PIL import Image

from keras_rcnn_tx.data import Augmentation, DetectionData, Sample, Tiling, read_image
from keras_rcnn_tx.pretrained.new_classes import with_classes
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.images.reading import read_header
from tests.small_models import small_detector
from tools.save_released import FOLDER

#: Every level from 0 to 255, six times over.
GREY = np.arange(32 * 48).reshape(32, 48) % 256
COLOUR = np.dstack([GREY, 255 - GREY, GREY[::-1]])
#: A type, its lowest value, and the step from one level to the next.
CAMERAS = [
    ("uint16", 100, 3),
    ("int16", -1000, 8),
    ("uint32", 2**31 - 100, 1),
    ("int32", -70_000, 1000),
    ("float16", 300, 2),
    ("float32", 293, 1 / 16),
    ("float64", -40, 1 / 4),
]


def levels(source, **options):
    return np.asarray(read_image(source, **options))


def assert_shows(source, expected):
    found = levels(source)
    np.testing.assert_array_equal(found, np.broadcast_to(np.atleast_3d(expected), found.shape))


def tiff(pixels, **options):
    options.setdefault("photometric", "rgb" if pixels.ndim == 3 else "minisblack")
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def netpbm(pixels, most):
    head = f"P{5 if pixels.ndim == 2 else 6} 48 32 {most}\n"
    return head.encode() + pixels.astype(">u2").tobytes()


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(("kind", "lowest", "step"), CAMERAS)
def test_an_array_and_its_tiff_give_every_level(picture, kind, lowest, step, tmp_path):
    pixels = (lowest + step * picture).astype(kind)
    assert_shows(pixels, picture)
    for order in "<>":
        for compression in (None, "lzw"):
            assert_shows(tiff(pixels, byteorder=order, compression=compression), picture)
    (tmp_path / "a.tif").write_bytes(tiff(pixels))
    assert read_header(tmp_path / "a.tif") == ((32, 48), 1)


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    "encode",
    [
        imagecodecs.png_encode,
        imagecodecs.jpeg2k_encode,
        tiff,
        lambda pixels: netpbm(pixels, 1023),
        lambda pixels: netpbm(pixels, 65535),
    ],
)
def test_ten_bits_in_sixteen_give_every_level_in_each_format(picture, encode):
    content = bytes(encode((100 + 3 * picture).astype("uint16")))
    assert_shows(content, picture)
    assert_shows(Image.open(io.BytesIO(content)), picture)


def test_a_tiff_may_have_planes_a_turn_or_zero_for_white():
    deep = (100 + 3 * COLOUR).astype("uint16")
    assert_shows(tiff(deep.transpose(2, 0, 1), planarconfig="separate"), COLOUR)
    for pixels, picture in ((deep, COLOUR), (deep[..., 0], GREY)):
        assert_shows(tiff(pixels, extratags=[(274, "H", 1, 6)]), np.rot90(picture, -1))
    for kind in ("uint16", "float32", "float64"):
        assert_shows(tiff(deep[..., 0].astype(kind), photometric="miniswhite"), 255 - GREY)


def test_bands_that_make_no_picture_are_refused():
    bands = tiff(np.ones((8, 8, 5), "uint16"), photometric="minisblack", planarconfig="contig")
    with pytest.raises(InputError, match="5 bands of 16 bits"):
        read_image(bands)


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
def test_deep_transparency_is_white_and_takes_no_part_in_the_range(picture):
    alpha = np.where(np.arange(48) < 2, 0, 65535) * np.ones((32, 1))
    pixels = np.dstack([100 + 3 * picture, alpha]).astype("uint16")
    assert_shows(
        imagecodecs.png_encode(pixels), np.where(alpha[..., None], np.dstack([picture]), 255)
    )


@pytest.mark.parametrize("kind", ["uint16", "int32", "int64", "float16", "float32", "float64"])
def test_an_8_bit_picture_in_a_wider_type_keeps_its_values(kind):
    assert_shows((COLOUR // 8 + 40).astype(kind), COLOUR // 8 + 40)
    assert_shows((GREY.clip(30, 200)).astype(kind), GREY.clip(30, 200))
    assert_shows((COLOUR // 8 * 257).astype("uint16"), COLOUR // 8)


@pytest.mark.parametrize("pixels", [20 + GREY / 16, GREY / 255, GREY / 255 - 0.5])
def test_degrees_and_shares_are_stretched_though_they_lie_below_255(pixels):
    for source in (pixels, Image.fromarray(pixels.astype("float32")), tiff(pixels)):
        assert_shows(source, GREY)


def test_a_colour_file_of_shares_is_read_but_a_normalised_photo_is_refused():
    assert_shows(tiff((COLOUR / 255).astype("float32")), COLOUR)
    with pytest.raises(InputError, match="before normalising"):
        read_image((COLOUR - 120) / 60)


@pytest.mark.parametrize(
    ("where", "value"),
    [(np.s_[0, 0], 65535), (np.s_[:4], -9999), (np.s_[:4], np.nan), (np.s_[:4], -np.inf)],
)
def test_a_hot_pixel_or_a_border_without_data_leaves_half_the_levels(where, value):
    pixels = (7000 + GREY).astype("float32")
    pixels[where] = value
    found = levels(pixels)[..., 0]
    assert len(np.unique(found[4:])) >= 128
    assert (found[where] == (255 if value > 0 else 0)).all()


def test_a_tiny_object_stands_out_from_the_brightest_noise():
    pixels = np.random.default_rng(0).integers(7470, 7490, (200, 200)).astype("uint16")
    pixels[:2, :2] = [[7900, 7901], [7902, 7903]]
    found = levels(pixels)[..., 0]
    assert found[:2, :2].min() - found[2:].max() > 64


@pytest.mark.parametrize(("value", "level"), [(np.uint16(257 * 90), 90), (np.float32("nan"), 0)])
def test_a_blank_image_stays_blank(value, level):
    assert_shows(np.full((4, 4), value), level)


def test_every_nuclei_image_has_100_levels_from_its_file_and_its_array(real_data):
    paths = sorted((real_data / "nuclei").glob("*.tif"))
    assert len(paths) == 48
    for path in paths:
        assert len(np.unique(levels(path))) >= 100
        assert_shows(tifffile.imread(path), levels(path))


def test_without_stretching_65535_is_white_and_a_flat_result_is_pointed_out():
    deep = (200 * COLOUR).astype("uint16")
    np.testing.assert_array_equal(levels(deep, stretch_deep=False), np.rint(deep / 257))
    np.testing.assert_array_equal(levels(tiff(deep), stretch_deep=False), deep >> 8)
    with pytest.warns(UserWarning, match="stretch_deep = True"):
        assert levels(tiff(GREY.astype("uint16")), stretch_deep=False).max() == 1


@pytest.mark.parametrize("tiling", [None, Tiling(64, 16)])
@pytest.mark.parametrize("stretch_deep", [True, False])
def test_training_and_detection_show_the_graph_the_same_pixels(stretch_deep, tiling):
    deep = (200 * GREY).astype("uint16").repeat(2, 0).repeat(2, 1)
    brightest = 255 if stretch_deep else round(200 * 255 / 257)
    model = small_detector(["a"], stretch_deep=stretch_deep, tiling=tiling)
    sample = Sample(deep, deep.shape, np.float32([[8, 8, 30, 30]]), np.int32([0]), np.bool([0]))
    data, still = DetectionData([sample], ["a"]), Augmentation(zoom=1, stretch=1, shift=0, light=1)
    for training in (True, False):
        batches = model.batches(data, training, 16, still)
        assert batches[0][0].max() == brightest
    if tiling:
        assert max(crop.image.max() for crop in batches.fixed_crops(8)) == brightest
    assert model.example(deep).pixels.max() == brightest

    seen = []

    def run(floor, images):
        seen.append(images.max())
        nothing = np.zeros((1, 0), int)
        return {"boxes": np.zeros((1, 0, 4)), "num_detections": nothing} | dict.fromkeys(
            ("labels", "confidence"), nothing
        )

    model.compiled_function = lambda *args, **kwargs: run
    model.detect([deep])
    assert max(seen) == brightest


def test_a_model_keeps_its_rule_through_new_classes_and_saving(tmp_path):
    released = keras.saving.load_model(FOLDER / "0.2.0-faster-rcnn.keras")
    for model, expected in ((released, False), (small_detector(), True)):
        with_classes(model, ["cell"]).save(tmp_path / "m.keras")
        assert keras.saving.load_model(tmp_path / "m.keras").stretch_deep is expected
