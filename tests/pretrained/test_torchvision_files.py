"""Downloading torchvision's files, from a server of the test's own."""

import functools
import hashlib
import http.server
import threading

import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.weights import torchvision_files

NAME, CONTENT = "maskrcnn_resnet50_fpn_v2", b"weights"


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The one file on the server."""
    checksum = hashlib.sha256(CONTENT).hexdigest()[:8]
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(torchvision_files, "ADDRESS", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setitem(torchvision_files.CHECKSUMS, NAME, checksum)
        monkeypatch.setenv("KERAS_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / f"{NAME}_coco-{checksum}.pth"
        server.shutdown()


def test_a_file_is_fetched_once_and_again_if_its_copy_is_damaged(published):
    published.write_bytes(CONTENT)
    kept = torchvision_files.fetched(f"torchvision/{NAME}")
    kept.write_bytes(b"damaged")
    assert torchvision_files.fetched(f"torchvision/{NAME}").read_bytes() == CONTENT
    published.unlink()
    assert torchvision_files.fetched(f"torchvision/{NAME}") == kept


def test_a_missing_or_changed_file_is_refused_and_not_kept(published, tmp_path):
    with pytest.raises(krt.InputError, match=r"Could not download.*404"):
        krt.pretrained.load(f"torchvision/{NAME}")
    published.write_bytes(b"other")
    with pytest.raises(krt.InputError, match="wrong checksum"):
        krt.pretrained.load(f"torchvision/{NAME}")
    assert not list((tmp_path / "home/torchvision").iterdir())
    with pytest.raises(krt.InputError, match=f"There are .*torchvision/{NAME}"):
        krt.pretrained.load("torchvision/maskrcnn")
