"""A corpus that lies on disk, so that its size does not matter to the memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_rcnn_tx.data.cache import Arrays, kept_arrays, key_of, packed_texts, text_at
from keras_rcnn_tx.runtime.errors import InputError
from keras_rcnn_tx.runtime.fingerprints import MOST_KEPT, of_sentences
from keras_rcnn_tx.runtime.text.pairs import ParallelText
from keras_rcnn_tx.runtime.text.tokenizer import Tokenizer

#: So many lines are held at a time, and so many numbers.
CHUNK, NUMBERS_A_CHUNK = 20_000, 1 << 20


@dataclass(frozen=True, eq=False)
class StoredLines(Sequence[str]):
    """One side of a stored corpus, or these `rows` of it."""

    key: str
    content: np.ndarray
    ends: np.ndarray
    fingerprints: np.ndarray
    rows: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ends if self.rows is None else self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return replace(self, rows=self.numbers()[index].copy())
        row = range(len(self))[index] if self.rows is None else self.rows[index]
        return text_at(self.content, self.ends, row)

    def __iter__(self) -> Iterator[str]:
        if self.rows is not None:
            yield from map(self.__getitem__, range(len(self)))
            return
        content, start = self.content.data, 0
        for first in range(0, len(self), CHUNK):
            for end in self.ends[first : first + CHUNK].tolist():
                yield str(content[start:end], "utf-8", "surrogatepass")
                start = end

    def numbers(self) -> np.ndarray:
        return np.arange(len(self), dtype="uint32") if self.rows is None else self.rows


@dataclass(frozen=True)
class StoredText(ParallelText):
    """`ParallelText` whose sides are `StoredLines`."""

    sources: Any
    targets: Any

    @classmethod
    def keeping(cls, key: str, pairs: Callable[[], Iterable[tuple[str, str]]]) -> StoredText:
        """Return the corpus of this `key`. Only if it is not stored yet are its `pairs` read."""
        arrays = kept_arrays(key, lambda: _pieces(pairs()))
        sides = (
            StoredLines(
                f"{key} {side}",
                *(arrays[f"{part}-{side}"] for part in ("content", "ends", "fingerprints")),
            )
            for side in (0, 1)
        )
        return cls(next(sides), next(sides), int(arrays["dropped"].sum()))

    @property
    def key(self) -> str:
        return key_of(self.sources.key, self.sources.rows)

    def hold_out(self, count: int, seed: int = 0) -> tuple[ParallelText, ParallelText]:
        rows, prints = self.sources.numbers(), self.sources.fingerprints
        drawn = np.random.default_rng(seed).integers(len(rows), size=min(count, len(rows) // 2))
        is_held = by_chunks(lambda own: np.isin(prints[own], prints[rows[drawn]]), rows)
        rest = rows[~is_held]
        sides = (replace(side, rows=rest) for side in (self.sources, self.targets))
        held = [self[index] for index in np.flatnonzero(is_held).tolist()]
        return replace(self, sources=next(sides), targets=next(sides)), ParallelText.of(
            held
        ) if held else ParallelText([], [])

    def tokenizer(self, vocab_size: int | None) -> Tokenizer:
        """Return what `Tokenizer.train` does, which is kept too."""

        def trained() -> Iterator[Arrays]:
            yield {
                "model": np.frombuffer(Tokenizer.train(self, vocab_size).model.encode(), "uint8")
            }

        return Tokenizer(
            kept_arrays(key_of(self.key, vocab_size), trained)["model"].tobytes().decode()
        )


@dataclass(frozen=True, eq=False)
class Side:
    """The ids of many sentences in one array, with the `texts` that they came from."""

    ids: np.ndarray
    lengths: np.ndarray
    starts: np.ndarray
    texts: Sequence[str]
    has_unknown: bool  # whether the vocabulary lacks a character of them
    key: str | None  # if they are on disk

    @classmethod
    def of(
        cls,
        lines: Sequence[str],
        tokenizer: Tokenizer,
        target: bool,
        prefixed: Any = str,
        prefix: str = "",
    ) -> Side:
        """Tokenize `lines`. Of `StoredLines` it takes every row, so that any choice of them can share it."""
        key = None
        if isinstance(lines, StoredLines):
            lines = replace(lines, rows=None)
            key = key_of(
                lines.key, type(tokenizer).__name__, tokenizer.get_config(), target, prefix
            )

        def pieces() -> Iterator[Arrays]:
            before = 0
            for chunk in itertools.batched(lines, CHUNK, strict=False):
                ids, lengths = tokenizer.encode_all(map(prefixed, chunk), target)
                starts, before = before + np.cumsum(lengths) - lengths, before + len(ids)
                unknown = np.array([tokenizer.unknown_id(target) in ids])
                yield {
                    "ids": ids,
                    "lengths": lengths.astype("int32"),
                    "starts": starts,
                    "unknown": unknown,
                }

        own = kept_arrays(key, pieces)
        return cls(
            own["ids"], own["lengths"], own["starts"], lines, own["unknown"].any().item(), key
        )

    def fingerprints(self, rows: np.ndarray) -> np.ndarray:
        """Return those of these `rows`, or as many of the lowest as a model keeps."""
        if not isinstance(texts := self.texts, StoredLines):
            return of_sentences(texts[index] for index in rows.tolist())
        lowest = np.zeros(0, "uint64")
        for own in _chunks(rows):
            lowest = np.union1d(lowest, np.sort(texts.fingerprints[own])[:MOST_KEPT])[:MOST_KEPT]
        return lowest


def by_chunks(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Return `function(rows)`, whose intermediate arrays then stay small."""
    return np.concatenate([function(own) for own in _chunks(rows)])


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // NUMBERS_A_CHUNK + 1)


def _pieces(pairs: Iterable[tuple[str, str]]) -> Iterator[Arrays]:
    sizes = [0, 0]
    for chunk in itertools.batched(pairs, CHUNK, strict=False):
        clean = ParallelText.cleaned(chunk)
        arrays = {"dropped": np.array([clean.dropped])}
        for side, lines in enumerate((clean.sources, clean.targets)):
            content, ends = packed_texts(lines, sizes[side])
            arrays |= {
                f"content-{side}": content,
                f"ends-{side}": ends,
                f"fingerprints-{side}": of_sentences(lines),
            }
            sizes[side] += len(content)
        yield arrays
    if not sizes[0]:
        raise InputError("There is no pair with text on both sides.")
