"""Files past the limits are refused at once, by a process with little memory and time to spare.

Run as a module, this file is that process.
"""

import json
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

import keras_rcnn_tx as krt
from tests.label_files import write

resource = pytest.importorskip("resource")
SPARE_BYTES, SPARE_SECONDS = 400 << 20, 20


def huge_png():
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(bytes(99)))


def gzipped_line():
    packer = zlib.compressobj(wbits=31)
    return (packer.compress(b"a" * (8 << 20)) + packer.flush()) * 200


ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
#: For each file, its bytes or its size, and the message.
CASES = {
    "pixels.png": (huge_png(), "exceeds limit"),
    "large.json": (3 << 30, "limit of 2048 MiB"),
    "large.xml": (1 << 30, "limit of 512 MiB"),
    "large.yaml": (5 << 20, "limit of 4 MiB"),
    "deep.json": (b"[" * 10**6, "nested past"),
    "deep.yaml": (b"names: " + b"[" * 10**4, "nested past"),
    "deep.xml": (b"<a>" * 10**5, "well-formed"),
    "entities.xml": (
        f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><a>&e10;</a>'.encode(),
        "not plain",
    ),
    "aliases.yaml": (f"{ALIASES}names: [dog]\ntrain: *a12".encode(), "must be a path"),
    "line.tsv.gz": (gzipped_line(), "limit of 1 MiB"),
}


def refusals(root):
    readers = {
        ".png": krt.data.read_image,
        ".gz": krt.data.load_parallel,
    }  # imports, before the limits
    used = resource.getrusage(resource.RUSAGE_SELF)
    seconds = int(used.ru_utime + used.ru_stime) + SPARE_SECONDS
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    resource.setrlimit(resource.RLIMIT_AS, (size + SPARE_BYTES,) * 2)
    for name in CASES:
        try:
            readers.get(Path(name).suffix, krt.data.load_detection)(root / name / name)
        except krt.InputError as error:
            yield name, str(error)


@pytest.mark.costly
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_each_limit_refuses_quickly_and_names_the_file(tmp_path):
    for name, (content, _) in CASES.items():
        path = write(tmp_path / name, {"a.jpg": None, "a.txt": "0 0.5 0.5 0.2 0.2"}) / name
        path.write_bytes(content if isinstance(content, bytes) else b"")
        if isinstance(content, int):
            os.truncate(path, content)
    program = [sys.executable, "-m", "tests.test_limits", tmp_path]
    done = subprocess.run(program, capture_output=True, check=True, cwd=Path(__file__).parents[1])
    messages = json.loads(done.stdout)
    for name, (_, expected) in CASES.items():
        assert name in messages[name]
        assert expected in messages[name]


if __name__ == "__main__":
    print(json.dumps(dict(refusals(Path(sys.argv[1])))))
