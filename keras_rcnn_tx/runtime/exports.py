"""Exported models, with the `detect` and `translate` of the models that they were made from."""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import pad_rows
from .detect import DetectionPipeline, with_proposals
from .engines import Onnx, SavedModel, engine_for
from .errors import InputError, listing
from .fingerprints import TrainedOn
from .images.resizing import ProcessorResize, Resize
from .instances import Detections
from .selective_search import SelectiveSearch
from .text.added_tokens import AddedTokensTokenizer
from .text.marian_tokenizer import MarianTokenizer
from .text.tokenizer import Tokenizer
from .tiling import Tiling
from .translate import TranslationPipeline

FORMAT_VERSION = 1
#: The classes whose settings a `.keras` file or an export may hold.
SAVED_KINDS = (
    *(Resize, ProcessorResize, Tiling, SelectiveSearch, TrainedOn),
    *(Tokenizer, AddedTokensTokenizer, MarianTokenizer),
)


def load(path: str | os.PathLike[str]) -> Any:
    """Return an ONNX file or a SavedModel's folder as an `ExportedDetector` or `ExportedTranslator`."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no export at {path}.")
    if not (open_engine := engine_for(path)):
        raise InputError(f"{path} is neither NAME.onnx nor a SavedModel's folder. Export it first.")
    engine = open_engine(path)
    if engine.settings["format"] > FORMAT_VERSION:
        raise InputError(f"{path} was exported by a newer keras-rcnn-tx. Upgrade to open it.")
    kind = {"detect": ExportedDetector, "translate": ExportedTranslator}[engine.settings["task"]]
    return kind(engine, **{name: _restored(v) for name, v in engine.settings["model"].items()})


def as_json(value: Any) -> Any:
    """The `default` with which `json` writes an export's settings."""
    if isinstance(value, np.generic):
        return value.item()
    if type(value) not in SAVED_KINDS:
        raise InputError(
            f"An export cannot hold a {type(value).__name__}, which is code of your own."
        )
    return {"kind": type(value).__name__, "config": value.get_config()}


def _restored(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kinds: dict[str, Any] = {kind.__name__: kind for kind in SAVED_KINDS}
    return kinds[value["kind"]].from_config(value["config"])


class ExportedDetector:
    """A detector that `load` has opened, with its `class_names`, `min_score` and `tiling`."""

    task = "detect"

    def __init__(
        self,
        engine: Onnx | SavedModel,
        class_names: Sequence[str],
        category_ids: list[int] | None,
        min_score: float,
        trained_on: TrainedOn | None,
        resize: Resize,
        tiling: Tiling | None,
        proposer: SelectiveSearch | str | None,
        stretch_deep: bool,
        **nms: Any,
    ) -> None:
        self.graph = engine.graph("unfiltered")
        self.class_names = list(class_names)
        self.category_ids = category_ids
        self.min_score = min_score
        self.trained_on = trained_on
        self.resize = resize
        self.tiling = tiling
        self.proposer = _own_proposer if isinstance(proposer, str) else proposer
        self.stretch_deep = stretch_deep
        self._nms = nms

    def detect(
        self,
        images: Any,
        min_score: float | None = None,
        batch_size: int | None = None,
        proposals: Sequence[Any] | None = None,
    ) -> list[Detections]:
        """Like `Detector.detect`. `proposals` are for the models that take them."""
        if proposals is not None and not self.proposer:
            raise InputError("This model makes its own proposals, and takes none.")
        return list(self.stream(with_proposals(images, proposals), min_score, batch_size))

    def stream(
        self,
        images: Any,
        min_score: float | None = None,
        batch_size: int | None = None,
        yield_errors: bool = False,
    ) -> Iterator[Any]:
        """Like `Detector.stream`."""
        if self.tiling and self.proposer:
            raise InputError("A model that takes proposals cannot work in tiles.")
        pipeline = DetectionPipeline(
            lambda x: self.graph(**x) if self.proposer else self.graph(images=x),
            tuple(self.class_names),
            self.resize,
            self.tiling,
            self.proposer,
            batch_size=batch_size or 1,
            stretch_deep=self.stretch_deep,
            **self._nms,
        )
        return pipeline.stream(
            images, self.min_score if min_score is None else min_score, yield_errors
        )


def _own_proposer(image: Any) -> Any:
    raise InputError("This model's proposals came from a function of your own. Pass proposals=.")


class ExportedTranslator:
    """A translator that `load` has opened. It searches greedily, or with the export's `beam_size`."""

    task = "translate"

    def __init__(
        self,
        engine: SavedModel,
        tokenizer: Tokenizer | None,
        beam_size: int,
        prefix: str,
        max_source_length: int,
        trained_on: TrainedOn | None,
    ) -> None:
        self.graph = engine.graph("serve")
        self._greedy = engine.graph("greedy") if beam_size > 1 else self.graph
        self.tokenizer = tokenizer
        self.beam_size = beam_size
        self.prefix = prefix
        self.max_source_length = max_source_length
        self.trained_on = trained_on

    def translate(self, lines: str | Iterable[str], *args: Any, **options: Any) -> Any:
        """Like `Translator.translate`, with the arguments of `stream`."""
        found = list(self.stream([lines] if isinstance(lines, str) else lines, *args, **options))
        return found[0] if isinstance(lines, str) else found

    def stream(
        self,
        lines: Iterable[str],
        beam_size: int | None = None,
        prefix: str | None = None,
        batch_size: int = 32,
        **options: Any,
    ) -> Iterator[str]:
        """Like `Translator.stream`."""
        if (tokenizer := self.tokenizer) is None:
            raise InputError("This model has no tokenizer. Pass ids to its graph(source=).")
        if options:
            raise InputError(f"An export takes no {listing([*options])}. Use the .keras file.")
        if beam_size not in (None, 1, self.beam_size):
            raise InputError(
                f"This export has the beam size {self.beam_size}. For {beam_size}, export it again "
                "with that --beam."
            )
        graph = self._greedy if beam_size == 1 else self.graph

        def search(sources: list[list[int]]) -> list[Any]:
            order, found = sorted(range(len(sources)), key=lambda i: len(sources[i])), {}
            for rows in itertools.batched(order, batch_size, strict=False):
                batch = [np.array(sources[row]) for row in rows]
                outputs = graph(source=pad_rows(batch, len(batch[-1]), tokenizer.pad_id))
                for row, ids, score in zip(rows, outputs["ids"], outputs["scores"], strict=True):
                    found[row] = [(ids[ids != tokenizer.pad_id], float(score))]
            return [found[row] for row in range(len(sources))]

        prefix = self.prefix if prefix is None else prefix
        pipeline = TranslationPipeline(tokenizer, prefix, self.max_source_length)
        found = pipeline.translate(lines, search, lambda note: print(note, file=sys.stderr))
        return (best[0].text for best in found)
