"""Sentences beside their translations."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..errors import InputError
from .lines import nfc


@dataclass(frozen=True)
class ParallelText:
    """A sequence of (source, target) pairs. `dropped` counts those left out for an empty side.

    >>> pairs = ParallelText.of([("Hi.", "Hallo."), ("", "Leer.")])
    >>> list(pairs.swapped()), pairs.dropped
    ([('Hallo.', 'Hi.')], 1)
    """

    sources: list[str] = field(repr=False)
    targets: list[str] = field(repr=False)
    dropped: int = 0

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, str]]) -> ParallelText:
        """Compose (NFC) and strip each side, and drop each pair that has an empty one."""
        if isinstance(pairs, cls):
            return pairs
        if not (clean := cls.cleaned(pairs)):
            raise InputError("There is no pair with text on both sides.")
        return clean

    @classmethod
    def cleaned(cls, pairs: Iterable[tuple[str, str]]) -> ParallelText:
        """Like `of`, but the result may be empty."""
        sources, targets, dropped = [], [], 0
        for pair in pairs:
            if isinstance(pair, dict):
                raise InputError(
                    "These rows have named columns. Pass krt.data.load_parallel(dataset)."
                )
            if isinstance(pair, str) or len(pair) != 2:
                raise InputError(f"Expected (source, target) pairs, but got {pair!r:.60}.")
            source, target = (nfc(side).strip() for side in pair)
            if source and target:
                sources.append(source)
                targets.append(target)
            else:
                dropped += 1
        return cls(sources, targets, dropped)

    def __len__(self) -> int:
        return len(self.sources)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return zip(self.sources, self.targets, strict=True)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(self.sources[index], self.targets[index])
        return self.sources[index], self.targets[index]

    def sample(self, count: int) -> ParallelText:
        """Return all pairs, or a fair sample of `count` if there are more."""
        if len(self) <= count:
            return self
        rows = sorted(random.Random(0).sample(range(len(self)), count))
        return ParallelText([self.sources[i] for i in rows], [self.targets[i] for i in rows])

    def swapped(self) -> ParallelText:
        return type(self)(self.targets, self.sources, self.dropped)

    def hold_out(self, count: int, seed: int = 0) -> tuple[ParallelText, ParallelText]:
        """Split off the pairs of `count` random source sentences, so that none is in both parts."""
        distinct = list(dict.fromkeys(self.sources))
        chosen = set(random.Random(seed).sample(distinct, min(count, len(distinct) // 2)))
        rest, held = ParallelText([], [], self.dropped), ParallelText([], [])
        for source, target in self:
            part = held if source in chosen else rest
            part.sources.append(source)
            part.targets.append(target)
        return rest, held
