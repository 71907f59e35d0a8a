"""Exported models, with the `detect` and `translate` of the models that they were made from."""

import functools
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import pad_rows
from .detect import DetectionPipeline
from .detecting import Detecting
from .engines import CTranslate2, engine_for
from .errors import InputError, listing
from .fingerprints import TrainedOn
from .images.resizing import ProcessorResize, Resize
from .keypoints import Skeleton
from .selective_search import SelectiveSearch
from .text.added_tokens import AddedTokensTokenizer
from .text.glossary import Glossary
from .text.marian_tokenizer import MarianTokenizer
from .text.tokenizer import Tokenizer
from .tiling import Tiling
from .translate import Translating, TranslationPipeline

FORMAT_VERSION = 1
#: The classes whose settings a `.keras` file or an export may hold.
SAVED_KINDS = (
    *(Resize, ProcessorResize, Tiling, SelectiveSearch, Skeleton, TrainedOn),
    *(Tokenizer, AddedTokensTokenizer, MarianTokenizer),
)


def load(path: str | os.PathLike[str]) -> Any:
    """Return any export, a file or a folder, as an `ExportedDetector` or `ExportedTranslator`."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no export at {path}.")
    if not (open_engine := engine_for(path)):
        raise InputError(
            f"{path} is neither NAME.onnx, NAME.tflite nor an export's folder. Export it first."
        )
    engine = open_engine(path)
    if engine.settings["format"] > FORMAT_VERSION:
        raise InputError(f"{path} was exported by a newer keras-rcnn-tx. Upgrade to open it.")
    kind: Any = {"detect": ExportedDetector, "translate": ExportedTranslator}[
        engine.settings["task"]
    ]
    export = kind(engine, {name: _restored(v) for name, v in engine.settings["model"].items()})
    export.path = path.absolute()
    return export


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


class _Export:
    """An engine cannot be pickled, so a copy opens the export again and takes the settings as they are."""

    path: Path

    def __reduce__(self) -> Any:
        plain = {k: v for k, v in vars(self).items() if k not in ("graph", "_engine", "proposer")}
        return load, (self.path,), plain


class ExportedDetector(Detecting, _Export):
    """A detector that `load` has opened, with its `class_names`, `min_score` and `tiling`."""

    def __init__(self, engine: Any, settings: dict[str, Any]) -> None:
        self.graph = engine.graph("unfiltered")
        self.min_score = settings.pop("min_score")
        self.class_min_scores = dict(settings.pop("class_min_scores", ())) or None
        self.category_ids = settings.pop("category_ids")
        self.trained_on = settings.pop("trained_on")
        self.class_names = settings.pop("class_names")
        self.tiling = settings.pop("tiling")
        proposer = settings.pop("proposer")
        self.proposer = _own_proposer if proposer == "own" else proposer
        self.resize, self.stretch_deep = settings.pop("resize"), settings.pop("stretch_deep")
        self._settings = settings

    def pipeline(self, batch_size: int = 1) -> DetectionPipeline:
        if self.tiling and self.proposer:
            raise InputError("A model that takes proposals cannot work in tiles.")
        return DetectionPipeline(
            lambda floor, x: self.graph(**(x if self.proposer else {"images": x}), min_score=floor),
            tuple(self.class_names),
            resize=self.resize,
            stretch_deep=self.stretch_deep,
            tiling=self.tiling,
            proposer=self.proposer,
            batch_size=batch_size,
            **self._settings,
        )


def _own_proposer(image: Any) -> Any:
    raise InputError("This model's proposals came from a function of your own. Pass proposals=.")


class ExportedTranslator(Translating, _Export):
    """A translator that `load` has opened. A SavedModel searches only greedily or with its `beam_size`."""

    def __init__(self, engine: Any, settings: dict[str, Any]) -> None:
        self.tokenizer = settings["tokenizer"]
        self.beam_size = settings["beam_size"]
        self.prefix = settings["prefix"]
        self.max_source_length = settings["max_source_length"]
        self.trained_on = settings["trained_on"]
        self._engine = engine
        self.graph: Any = None if isinstance(engine, CTranslate2) else engine.graph("serve")

    def stream(
        self,
        lines: Iterable[str],
        beam_size: int | None = None,
        prefix: str | None = None,
        batch_size: int | None = None,
        glossary: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Iterator[str]:
        """Like `Translator.stream`."""
        if (tokenizer := self.tokenizer) is None:
            raise InputError("This model has no tokenizer. Pass ids to its graph(source=).")
        if options:
            raise InputError(f"An export takes no {listing([*options])}. Use the .keras file.")
        beam_size = self.beam_size if beam_size is None else beam_size
        if beam_size < 1 or (self.graph and beam_size not in (1, self.beam_size)):
            raise InputError(
                f"This export has the beam size {self.beam_size}. For {beam_size}, export it again "
                "with that --beam."
            )
        engine_search = self._search_graph if self.graph else self._engine.search
        search = functools.partial(engine_search, beam_size=beam_size, batch_size=batch_size)
        prefix = self.prefix if prefix is None else prefix
        pipeline = TranslationPipeline(
            tokenizer, prefix, self.max_source_length, Glossary(glossary) if glossary else None
        )
        found = pipeline.translate(lines, search, lambda note: print(note, file=sys.stderr))
        return (best[0].text for best in found)

    def _search_graph(
        self, sources: list[list[int]], beam_size: int, batch_size: int | None
    ) -> list[Any]:
        graph = self.graph if beam_size == self.beam_size else self._engine.graph("greedy")
        order, pad_id = (
            sorted(range(len(sources)), key=lambda i: len(sources[i])),
            self.tokenizer.pad_id,
        )
        found = {}
        for rows in itertools.batched(order, batch_size or 32, strict=False):
            batch = [np.array(sources[row]) for row in rows]
            outputs = graph(source=pad_rows(batch, len(batch[-1]), pad_id))
            for row, ids, score in zip(rows, outputs["ids"], outputs["scores"], strict=True):
                found[row] = [(ids[ids != pad_id], float(score))]
        return [found[row] for row in range(len(sources))]
