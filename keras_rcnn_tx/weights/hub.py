"""The files of a model, in a folder or on the Hugging Face hub."""

import contextlib
import difflib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_rcnn_tx.runtime.errors import InputError

_HUB_ID = re.compile(r"\w[\w-]*(@.+)?|\w[\w.-]*/[\w.-]+(@.+)?")
_FILE_SUFFIXES = (".keras", ".pth", ".pt", ".bin", ".ckpt", ".safetensors", ".onnx", ".h5", ".json")
_DAY = 24 * 60 * 60


class ModelFiles:
    """The files of the folder `source`, or of one commit of the repository `id` or `id@revision`.

    huggingface_hub finds the commit, keeps the cache, and answers from it when it is offline.
    """

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.source = os.fspath(source)
        self._folder = Path(source)
        self._on_hub: set[str] = set()
        if self._folder.is_dir():
            return
        if not (isinstance(source, str) and _could_be_hub_id(source)):
            raise InputError(_absence(self.source))
        from huggingface_hub import errors, get_cached_repo_tree, snapshot_download, utils

        limit_timeouts()
        self._id, _, revision = self.source.partition("@")
        with self._explained("config.json"), utils.disable_progress_bars():
            snapshot = snapshot_download(
                self._id, revision=revision or None, allow_patterns="config.json"
            )
        self._folder = Path(snapshot)  # It bears the commit's name.
        # What another library cached has no listing, and offline its files are all that there is.
        with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
            listed = get_cached_repo_tree(self._id, revision=self._folder.name)
            self._on_hub = {file.path for file in listed}

    def has(self, filename: str) -> bool:
        return filename in self._on_hub or self.is_on_disk(filename)

    def is_on_disk(self, filename: str) -> bool:
        return (self._folder / filename).is_file()

    def path(self, filename: str) -> Path:
        """Return where the file is on this machine, after downloading it if need be."""
        if self.is_on_disk(filename):
            return self._folder / filename
        if filename not in self._on_hub:
            where = "" if self._folder == Path(self.source) else f" in {self._folder}"
            raise InputError(f"{self.source} has no {filename}{where}.")
        from huggingface_hub import hf_hub_download

        with self._explained(filename):
            return Path(hf_hub_download(self._id, filename, revision=self._folder.name))

    def json(self, filename: str) -> dict[str, Any]:
        path = self.path(filename)
        try:
            settings = json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is not a JSON object: {error}") from error
        if not isinstance(settings, dict):
            raise InputError(f"{path} is not a JSON object, but a {type(settings).__name__}.")
        return settings

    def optional_json(self, filename: str) -> dict[str, Any]:
        return self.json(filename) if self.has(filename) else {}

    @contextlib.contextmanager
    def _explained(self, filename: str) -> Iterator[None]:
        """Turn each of the hub's failures into advice."""
        from huggingface_hub import constants, errors

        log_in = "log in with `hf auth login` or set HF_TOKEN"
        try:
            yield
        except errors.GatedRepoError as error:
            raise InputError(
                f"{self._id} is gated. Ask for access at {constants.ENDPOINT}/{self._id}, then {log_in}."
            ) from error
        except errors.RevisionNotFoundError as error:
            raise InputError(
                f"{self._id} has no revision '{self.source.partition('@')[2]}'. Name one of its "
                "branches, tags or commits."
            ) from error
        except errors.RepositoryNotFoundError as error:
            raise InputError(
                f"{_absence(self.source)} Nor does the hub show a repository of that name. If it is "
                f"private, {log_in}."
            ) from error
        except errors.HFValidationError as error:
            raise InputError(_absence(self.source)) from error
        except Exception as error:  # The hub's client passes on whatever its HTTP library raises.
            cause = error.__cause__ or error
            reason = " ".join(str(cause).split())[:200] or type(cause).__name__
            advice = (
                "Unset HF_HUB_OFFLINE" if constants.is_offline_mode() else "Check the connection"
            )
            if getattr(getattr(cause, "response", None), "status_code", None) in (401, 403):
                advice = f"Check your access ({log_in})"
            failure = (
                f"Could not download {filename} of '{self.source}', and it is not in the cache "
                f"({reason}). {advice}, or download the repository elsewhere and pass its folder."
            )
            if not self._on_hub:  # It may never have been meant for the hub.
                failure = f"{_absence(self.source)} {failure}"
            raise InputError(failure) from error


def limit_timeouts() -> None:
    """Keep the hub's timeouts to a day.

    People set them to years to mean "never", and past 24 days its client cannot open a connection.
    """
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _DAY)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _DAY)


def _could_be_hub_id(source: str) -> bool:
    """A mistyped path should be called missing, and not be sent to the hub."""
    path = Path(source.partition("@")[0])
    suffix = path.suffix.lower()
    is_file_name = suffix in _FILE_SUFFIXES or (suffix[1:].isalpha() and path.parent.is_dir())
    return bool(_HUB_ID.fullmatch(source)) and not is_file_name


def _absence(source: str) -> str:
    """Say that there is no such path, and which one beside it has nearly its name."""
    path = Path(source)
    beside = {entry.name: entry for entry in sorted(path.parent.glob("*"))}
    beside = {entry.stem: entry for entry in beside.values()} | beside
    close = difflib.get_close_matches(path.name, beside, n=1, cutoff=0.8)
    hint = f" Did you mean {beside[close[0]]}?" if close else ""
    return f"{source} does not exist on this machine.{hint}"
