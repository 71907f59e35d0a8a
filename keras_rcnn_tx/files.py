"""Writing a file so that a failure never damages an earlier one, and noticing damage."""

import contextlib
import glob
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from keras_rcnn_tx.runtime.errors import InputError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` once it is whole and on disk.

    It may become a file or a folder. Several processes may write one `path`, and the last wins.
    """
    target = path.resolve()
    with _scratch(target) as scratch:
        partial = scratch / "new" / path.absolute().name
        partial.parent.mkdir()
        yield partial
        if partial.is_file():
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            if target.is_file():
                shutil.copymode(target, partial)
        if partial.is_dir() and target.is_dir():  # It may be someone's working folder.
            for child in partial.iterdir():
                child.move_into(target)
        else:
            partial.replace(target)


@contextlib.contextmanager
def _scratch(target: Path) -> Iterator[Path]:
    """Yield a hidden folder beside `target`, and remove those that killed processes left there."""
    import filelock

    prefix = f".partial-{target.name[:40]}-"
    # A folder is locked before it holds "new", and the system frees the lock of a dead process.
    for left in target.parent.glob(f"{glob.escape(prefix)}*/new"):
        with contextlib.suppress(OSError):
            with filelock.FileLock(left.with_name("lock"), blocking=False):
                pass
            shutil.rmtree(left.parent)
    with (
        tempfile.TemporaryDirectory(None, prefix, target.parent, True) as folder,
        filelock.FileLock(Path(folder, "lock")),
    ):
        yield Path(folder)


def check_checksums(archive: zipfile.ZipFile) -> None:
    if member := archive.testzip():
        raise InputError(
            f"{archive.filename} is damaged: the checksum of its {member} fails. Copy or download "
            "it again."
        )
