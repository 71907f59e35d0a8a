"""torchvision's published COCO detectors, fetched from its own addresses and kept."""

import hashlib
import http.client
import shutil
import urllib.request
from pathlib import Path

from keras_rcnn_tx.console import say
from keras_rcnn_tx.files import replacing
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.machine import keras_home

PREFIX, ADDRESS = "torchvision/", "https://download.pytorch.org/models/"
#: How each file's SHA-256 begins, which is all that torchvision publishes of it.
CHECKSUMS = {
    "fasterrcnn_resnet50_fpn": "258fb6c6",
    "fasterrcnn_resnet50_fpn_v2": "dd69338a",
    "maskrcnn_resnet50_fpn": "bf2d0c1e",
    "maskrcnn_resnet50_fpn_v2": "73cbd019",
    "keypointrcnn_resnet50_fpn": "fc266e95",
}


def fetched(source: str) -> Path:
    """Return the file of a model such as "torchvision/maskrcnn_resnet50_fpn_v2"."""
    name = source.removeprefix(PREFIX)
    if name not in CHECKSUMS:
        raise InputError(
            f"There is no {source}. There are {listing([PREFIX + n for n in CHECKSUMS])}."
        )
    path = keras_home() / "torchvision" / f"{name}_coco-{CHECKSUMS[name]}.pth"
    if path.is_file() and _has_checksum(path, CHECKSUMS[name]):
        return path
    say(f"Downloading {ADDRESS}{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        try:
            with (
                urllib.request.urlopen(ADDRESS + path.name, timeout=30) as reply,
                partial.open("wb") as file,
            ):
                shutil.copyfileobj(reply, file)
        except (OSError, http.client.HTTPException) as error:
            raise InputError(
                f"Could not download {ADDRESS}{path.name} ({error}). Check the connection, or fetch it "
                f"elsewhere and put it in {path.parent}."
            ) from error
        if not _has_checksum(partial, CHECKSUMS[name]):
            raise InputError(f"{ADDRESS}{path.name} arrived with a wrong checksum. Try again.")
    return path


def _has_checksum(path: Path, start: str) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().startswith(start)
