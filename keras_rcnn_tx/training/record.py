"""The folder that a run leaves beside its model: `log.csv`, `curves.png` and `settings.json`."""

import contextlib
import csv
import io
import json
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_rcnn_tx import __version__
from keras_rcnn_tx.console import say
from keras_rcnn_tx.data.detection.own_pictures import save_picture
from keras_rcnn_tx.files import replacing
from keras_rcnn_tx.plots.curves import plot_curves

FILES = ("log.csv", "curves.png", "settings.json")
SECONDS_BETWEEN_WRITES = 5


class Record:
    """Writes the record of the model `out`. Each stage's rows live in its checkpoint, and so resume.

    An earlier model keeps its record until this run is whole.
    """

    def __init__(self, out: Path, settings: Mapping[str, Any]) -> None:
        self.home = out.with_suffix(".run")
        self.folder = out.with_suffix(".unfinished.run") if out.exists() else self.home
        self.stages: list[Sequence[Mapping[str, float]]] = []
        self._written, self._has_failed = 0.0, False
        versions = {"keras-rcnn-tx": __version__, "keras": keras.__version__}
        text = json.dumps({**settings, **versions}, indent=2, default=str)
        self._write("settings.json", lambda path: path.write_text(f"{text}\n", "utf-8"))

    def update(self) -> None:
        if time.monotonic() > self._written + SECONDS_BETWEEN_WRITES:
            self._write_log()

    def finish(self, is_whole: bool) -> None:
        if rows := self._write_log():
            self._write("curves.png", lambda path: save_picture(plot_curves(rows), path))
        if is_whole and self.folder != self.home:
            with contextlib.suppress(OSError):  # The folder may hold files of the user's too.
                self.home.mkdir(exist_ok=True)
                for name in FILES:
                    (self.folder / name).replace(self.home / name)
                self.folder.rmdir()

    def _write_log(self) -> list[dict[str, float]]:
        rows = [{"stage": n, **row} for n, own in enumerate(self.stages, 1) for row in own]
        self._written = time.monotonic()
        names = dict.fromkeys(name for row in rows for name in row)
        table = csv.DictWriter(text := io.StringIO(), list(names), lineterminator="\n")
        table.writeheader()
        table.writerows({name: f"{value:.7g}" for name, value in row.items()} for row in rows)
        self._write("log.csv", lambda path: path.write_text(text.getvalue(), "utf-8"))
        return rows

    def _write(self, name: str, write: Callable[[Path], object]) -> None:
        """A record that cannot be written must not end the run."""
        try:
            self.folder.mkdir(exist_ok=True)
            with replacing(self.folder / name) as partial:
                write(partial)
        except OSError as error:
            if not self._has_failed:
                say(f"note: cannot write the record in {self.folder} ({error.strerror or error}).")
            self._has_failed = True
