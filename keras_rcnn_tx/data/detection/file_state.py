"""Telling whether any of very many files has changed.

This file is also the program of its own workers, so it imports the standard library alone. Threads
would pass Python's lock back and forth at every file, `multiprocessing` would run the user's script
again, and a second interpreter in this process would break torch's gradients.
"""

import hashlib
import os
import pickle
import subprocess
import sys
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

#: What training leaves beside its model is no part of a data set.
_OWN_ENDINGS = (".keras", ".run", ".checkpoints")

type _Listing = tuple[bytes, list[str]]


def state_of(places: Iterable[str], workers: int) -> str:
    """Return a hash of the name, size and time of every file at or under these paths."""
    paths = sorted({Path(place) for place in places})
    whole = hashlib.sha256(
        ascii([(p, p.stat().st_size, p.stat().st_mtime_ns) for p in paths if p.is_file()]).encode()
    )
    waiting, seen = {os.path.realpath(path) for path in paths if path.is_dir()}, set[str]()
    with ThreadPoolExecutor(workers) as pool:
        while folders := sorted(waiting - seen):
            seen |= waiting
            shares = [folders[first::workers] for first in range(min(workers, len(folders)))]
            listings = list(pool.map(_listed_by_a_worker, shares))
            for number in range(len(folders)):
                digest, inner = listings[number % workers][number // workers]
                whole.update(digest)
                waiting.update(inner)
    return whole.hexdigest()


def _listed_by_a_worker(folders: list[str]) -> list[_Listing]:
    program = [sys.executable, "-I", "-S", __file__]
    done = subprocess.run(program, input=pickle.dumps(folders), capture_output=True)
    if done.returncode:
        raise OSError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return pickle.loads(done.stdout)


def _listed(folder: str) -> _Listing:
    """Return the state of a folder's files, and its own folders."""
    total, inner = 0, []  # A sum needs no order, and so no list of the files.
    with os.scandir(folder) as scan:
        for entry in scan:
            if (name := entry.name).startswith(".") or name.endswith(_OWN_ENDINGS):
                continue
            if entry.is_file():
                facts = entry.stat()
                total += zlib.crc32(b"%a %d %d" % (name, facts.st_size, facts.st_mtime_ns)) ** 2
            elif entry.is_dir():
                inner.append(os.path.realpath(entry))
    return b"%a %d" % (folder, total), inner


if __name__ == "__main__":
    pickle.dump(list(map(_listed, pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
