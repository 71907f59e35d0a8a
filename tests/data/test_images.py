"""Files of every format, however they are turned and handed over."""

import io
import os
import struct
import sys
import threading
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageSequence

from keras_rcnn_tx.data import load_detection, read_image
from keras_rcnn_tx.data.detection.folders import find_images, walk
from keras_rcnn_tx.runtime.detect import each_image, image_count
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.images.frames import Frames
from keras_rcnn_tx.runtime.images.reading import UnreadableImage, read_header
from tests.label_files import photo, voc, write

BOX = (10, 5, 30, 20)
XMP = b'<rdf:Description tiff:Orientation="6"/>'


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def marked():
    image = Image.new("RGB", (80, 50))
    image.paste("white", BOX)
    return image


def exif(*fields):
    """Return EXIF data with these (tag, type, count, four bytes), and a ratio of 7/2 at byte 8."""
    table = b"".join(struct.pack("<HHI4s", *field) for field in fields)
    return b"II*\0" + struct.pack("<IIIH", 16, 7, 2, len(fields)) + table + bytes(4)


TURN = (274, 3, 1, b"\6")
PROFILE = f"\nexif\n{len(exif(TURN))}\n{exif(TURN).hex()}\n".encode()


def assert_box_turns_with_pixels(folder, name):
    write(folder, {"a.xml": voc([("dog", BOX)], name)})
    [sample] = load_detection(folder)
    upright = read_image(sample.image)
    assert sample.size == upright.size[::-1] == (80, 50)
    assert sample.boxes.tolist() == [[30, 10, 45, 30]] == [list(upright.getbbox())]
    assert read_image(upright).size == upright.size


@pytest.mark.parametrize("place", [33, -12], ids=["before the pixels", "behind them"])
@pytest.mark.parametrize(
    "chunk",
    [
        b"eXIf" + exif(TURN),
        b"iTXtXML:com.adobe.xmp\0\0\0\0\0" + XMP,
        b"tEXtXML:com.adobe.xmp\0" + XMP,
        b"tEXtRaw profile type exif\0" + PROFILE,
        b"zTXtRaw profile type exif\0\0" + zlib.compress(PROFILE),
    ],
    ids=lambda chunk: chunk[:7].decode(),
)
def test_boxes_turn_with_a_png_whichever_chunk_turns_it(chunk, place, tmp_path):
    png = encoded(marked(), "PNG")
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "a.png").write_bytes(png[:place] + chunk + png[place:])
    assert_box_turns_with_pixels(tmp_path, "a.png")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {"tiffinfo": {274: 6}}),
        ("a.tif", {"tiffinfo": {274: 6}, "compression": "tiff_lzw"}),
        ("a.webp", {"xmp": XMP, "lossless": True}),
    ],
)
def test_boxes_turn_with_other_formats(name, options, tmp_path):
    marked().save(tmp_path / name, **options)
    assert_box_turns_with_pixels(tmp_path, name)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("data", "orientation"),
    [
        (exif((271, 5, 1, b"\10"), TURN), 6),  # The maker is a ratio.
        (exif(TURN, (282, 2, 3, b"72")), 6),  # The resolution is text.
        (exif(TURN, (34665, 2, 3, b"no")), 6),  # So is the place of a further table.
        (exif((274, 5, 1, b"\10")), 1),
        (exif((274, 2, 3, b"up")), 1),
        (b"no EXIF at all", 1),
    ],
)
def test_odd_exif_stops_nothing(data, orientation, kind, tmp_path):
    (path := tmp_path / "a").write_bytes(encoded(marked(), kind, exif=b"Exif\0\0" + data))
    assert read_header(path) == ((50, 80), orientation)
    assert read_image(path).size == ((50, 80) if orientation == 6 else (80, 50))


def test_heic_is_read_upright_and_its_extra_is_named(tmp_path, monkeypatch):
    path = tmp_path / "a.HEIC"
    pillow_heif.from_pillow(marked()).save(path, exif=b"Exif\0\0" + exif(TURN), quality=-1)
    assert read_image(path).point(lambda level: 255 * (level > 127)).getbbox() == (30, 10, 45, 30)
    assert read_header(path) == ((80, 50), 1)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnreadableImage, match=r"a\.HEIC.*\[heic\]"):
        read_image(path)


def test_a_folder_gives_what_pillow_reads_and_lists_the_rest(tmp_path):
    images = ["a.avif", "b.JP2", "c.pgm", "d.tga", "e.dds"]
    write(tmp_path, dict.fromkeys(images) | {"g.dng": "", "h.h5": "", "i.txt": "", "j": "text"})
    (tmp_path / "f").write_bytes(encoded(photo(), "JPEG"))
    found, others = find_images([tmp_path])
    assert [path.name for path in found] == [*images, "f"]
    assert [path.name for path in others] == ["g.dng", "h.h5", "i.txt", "j"]
    assert {read_image(path).size for path in found} == {(80, 50)}


def test_labels_go_to_the_converted_copy_and_detect_reads_both(tmp_path):
    labels = {"a.txt": "0 .5 .5 .5 .5", "b.txt": "0 .5 .5 .5 .5", "classes.txt": "dog"}
    write(tmp_path, dict.fromkeys(["a.avif", "a.jpg", "b.avif"]) | labels)
    assert [sample.image.name for sample in load_detection(tmp_path)] == ["a.jpg", "b.avif"]
    assert len(find_images([tmp_path])[0]) == 3


def test_numbers_in_names_sort_by_value(tmp_path):
    names = ["f.png", "f02.png", "f2.png", "f10.png", "clip9/a.png", "clip10/a.png"]
    write(tmp_path, dict.fromkeys(names, ""))
    assert [path.relative_to(tmp_path).as_posix() for path in walk(tmp_path)] == names


def test_bytes_and_open_files_are_single_images(tmp_path):
    path = write(tmp_path, {"a.png": None}) / "a.png"
    with path.open("rb") as file:
        for source in (path.read_bytes(), bytearray(path.read_bytes()), file, file):
            [image] = each_image(source)
            assert (image_count(source), read_image(image).tobytes()) == (1, photo().tobytes())
        assert not file.closed


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[encoded(photo(), "PNG")], daemon=True).start()
    assert [read_image(image).size for image in Frames(pipe)] == [(80, 50)]


def test_what_is_no_image_is_named(tmp_path):
    path = write(tmp_path, {"a.png": "text"}) / "a.png"
    with path.open() as text, path.open("rb") as file:
        cases = [(text, r"a\.png.*'rb'"), (file, r"a\.png.*no format"), (b"", "given as bytes")]
        for source, message in cases:
            with pytest.raises(InputError, match=message):
                read_image(source)
    with pytest.raises(InputError, match="truncated"):
        read_image(Image.open(io.BytesIO(encoded(photo(), "PNG")[:999])))


def stack(kind, **options):
    first, *more = (Image.new("RGB", (8, 8), (level,) * 3) for level in (0, 100, 200))
    return encoded(first, kind, save_all=True, append_images=more, **options)


def shades(images):
    return [read_image(image).getpixel((0, 0))[0] for image in list(images)]


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
def test_every_frame_is_read_or_named_as_left_out(kind):
    content, single = stack(kind, lossless=True), encoded(marked(), "PNG")
    frames = Frames([content, single])
    assert [frame for _, frame in frames.places] == [0, 1, 2, None]
    assert shades(frames) == [0, 100, 200, 0]
    sequence = ImageSequence.Iterator(Image.open(io.BytesIO(content)))
    assert shades(each_image(sequence)) == [0, 100, 200]
    with pytest.warns(UserWarning, match="only the first"):
        assert shades([content]) == [0]


@pytest.mark.filterwarnings("error")
def test_previews_are_no_frames():
    with tifffile.TiffWriter(pyramid := io.BytesIO()) as writer:
        writer.write(np.zeros((8, 8), "uint8"))
        writer.write(np.ones((4, 4), "uint8"), subfiletype=1)
    assert shades(Frames([pyramid, stack("MPO")])) == [0, 0]


def test_pages_of_every_depth_are_read_and_a_bad_one_spoils_no_other():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(np.full((8, 8), 10, "uint8"))
        writer.write(np.full((8, 8), 20, "float64"))
        writer.write(np.ones((8, 8, 5), "uint16"), photometric="minisblack", planarconfig="contig")
        writer.write(np.full((8, 8, 3), 30 * 257, "uint16"), photometric="rgb")
        writer.write(np.full((8, 8), 40, "uint8"))
    pages = list(Frames(file))
    assert "frame 2: it has 5 bands" in str(pages.pop(2))
    assert shades(pages) == [10, 20, 30, 40]
