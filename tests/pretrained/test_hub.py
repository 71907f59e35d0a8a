"""The real huggingface_hub client, against a small hub on the loopback interface."""

import hashlib
import http.server
import json
import shutil
import threading
import urllib.parse

import huggingface_hub
import pytest
from huggingface_hub import constants

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import main
from keras_rcnn_tx.pretrained.repository import Repository
from keras_rcnn_tx.weights.hub import ModelFiles


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves `server.commits` as the repositories a/open and a/gated."""

    def do_GET(self):
        path = urllib.parse.urlparse(self.path).path.removeprefix("/api/models")
        _, _, name, action, revision, *file = path.split("/")
        self.server.requests.append(path)
        commit = self.server.refs.get(revision, revision)
        files = self.server.commits.get(commit)
        if self.server.is_down:
            self.answer(503)
        elif name not in ("open", "gated"):
            self.answer(401, error="RepoNotFound")
        elif files is None:
            self.answer(404, error="RevisionNotFound")
        elif action == "revision":
            self.answer(200, json.dumps({"id": f"a/{name}", "sha": commit}).encode())
        elif action == "tree":
            tree = [
                {"type": "file", "path": k, "size": len(v), "oid": "0"} for k, v in files.items()
            ]
            self.answer(200, json.dumps(tree).encode())
        elif name == "gated":
            self.answer(401, error="GatedRepo")
        else:
            self.answer(200, files[file[0]], commit)

    do_HEAD = do_GET

    def answer(self, status, body=b"", commit="", error=""):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", commit)
        self.send_header("X-Error-Code", error)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


class Server(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Hub)
        self.commits, self.refs, self.requests, self.is_down = {}, {}, [], False

    def push(self, files, *tags):
        commit = f"{len(self.commits):040x}"
        self.commits[commit] = {"config.json": b"{}", **files}
        self.refs |= dict.fromkeys(("main", *tags), commit)
        return commit


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.chdir(tmp_path)
        yield server
        server.shutdown()


def go_offline():
    constants.HF_HUB_OFFLINE = True  # `hub` puts it back.


def text_of(source):
    return ModelFiles(source).path("a.txt").read_text()


@pytest.mark.parametrize("timeout", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_a_timeout_of_years_still_downloads(hub, monkeypatch, timeout):
    monkeypatch.setattr(constants, timeout, 1_500_000_000)
    hub.push({"a.txt": b"here"})
    assert text_of("a/open") == "here"


def test_a_cached_model_follows_its_repository_unless_a_revision_is_named(hub):
    first = hub.push({"a.txt": b"old"}, "v1")
    assert text_of("a/open") == "old"
    hub.push({"a.txt": b"new"})
    assert [text_of(f"a/open{at}") for at in ("", "@v1", f"@{first}")] == ["new", "old", "old"]
    hub.is_down = True
    assert [text_of(f"a/open{at}") for at in ("", "@v1")] == ["new", "old"]


def test_all_files_come_from_one_commit(hub):
    hub.push({"a.txt": b"old"})
    files = ModelFiles("a/open")
    hub.push({"a.txt": b"new"})
    assert files.path("a.txt").read_text() == "old"


def test_the_command_takes_a_revision(hub, capsys):
    hub.push({"config.json": b'{"model_type": "old"}'}, "v1")
    hub.push({"config.json": b'{"model_type": "new"}'})
    assert main(["translate", "a/open", "--revision", "v1"]) == 2
    assert "architecture 'old'" in capsys.readouterr().err


def test_a_model_that_loaded_once_loads_offline(hub, t5_folder):
    hub.push({file.name: file.read_bytes() for file in t5_folder({}).glob("*.*")})
    online = krt.pretrained.load("a/open")
    go_offline()
    hub.requests.clear()
    assert (
        krt.pretrained.load("a/open").get_weights()[0].tolist() == online.get_weights()[0].tolist()
    )
    assert not hub.requests


@pytest.mark.parametrize("listed", [False, True])
def test_offline_a_cached_bin_file_stands_in_for_safetensors(hub, listed):
    hub.push({"model.safetensors": b"", "pytorch_model.bin": b"cut short"})
    for name in ("config.json", "pytorch_model.bin"):
        huggingface_hub.hf_hub_download("a/open", name)
    if listed:
        ModelFiles("a/open")
    go_offline()
    with pytest.raises(krt.InputError, match=r"pytorch_model\.bin is damaged"):
        Repository("a/open").checkpoint()


def test_offline_a_file_that_was_never_fetched_is_not_taken_as_absent(hub, tmp_path):
    hub.push({"preprocessor_config.json": b"{}"})
    ModelFiles("a/open")
    go_offline()
    with pytest.raises(krt.InputError, match=r"preprocessor_config\.json.*Unset HF_HUB_OFFLINE"):
        ModelFiles("a/open").optional_json("preprocessor_config.json")
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(krt.InputError, match=r"not in the cache.*Unset HF_HUB_OFFLINE"):
        ModelFiles("a/open")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a/gated", r"is gated\. Ask for access at http\S+/a/gated, then log in"),
        ("a/absent", r"does not exist on this machine\. Nor does the hub.*If it is private"),
        ("a/open@v9", "has no revision 'v9'"),
        ("runs/tuned-detr", r"does not exist on this machine\. Did you mean runs.tuned_detr\?"),
    ],
)
def test_each_failure_gets_its_own_advice(hub, tmp_path, source, message):
    hub.push({})
    (tmp_path / "runs/tuned_detr").mkdir(parents=True)
    with pytest.raises(krt.InputError, match=message):
        krt.pretrained.load(source)


@pytest.mark.parametrize("name", ["cells.kears", "cells.onnx", "runs/cells.kera", "rnus/cells.pt"])
def test_a_mistyped_file_name_is_not_sent_to_the_hub(hub, tmp_path, name):
    (tmp_path / "runs").mkdir()
    for load in (krt.pretrained.load, lambda name: krt.models.load_backbone("resnet18", name)):
        with pytest.raises(krt.InputError, match=f"^{name} does not exist"):
            load(name)
    assert not hub.requests
