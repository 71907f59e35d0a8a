"""What this machine offers: its cores, and a folder to keep results in."""

import ctypes
import os
import platform
from pathlib import Path


def cores() -> int:
    """Return how many cores this process may use."""
    return os.process_cpu_count() or 1


def keras_home() -> Path:
    return Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()


def reuse_freed_memory() -> None:
    """Have glibc keep large blocks for the next step. It acts on the whole process.

    The frameworks ask for theirs anew at each step, and the system then clears every page. Many
    cores would queue for the one heap that this needs. Call it first of all, since threads that have
    already started keep heaps of their own.
    """
    if platform.libc_ver()[0] == "glibc" and cores() <= 8:
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # mallopt(3)
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
