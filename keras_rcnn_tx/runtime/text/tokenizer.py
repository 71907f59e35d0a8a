"""Text to token ids and back, with SentencePiece."""

import base64
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..settings import Settings
from .lines import nfc
from .pairs import ParallelText

#: A tokenizer learns from at most this many lines.
SAMPLE_LINES = 150_000
# SentencePiece writes a space as ▁, so a real ▁ travels as a code point that Unicode keeps unused.
_SPACE_MARK, _STAND_IN = "▁", "\ufdd0"
#: How T5 and its like are told their task, and multilingual models their target language.
_TASK = re.compile(
    r"\s*([Tt]ranslate(?: from)?(?: [A-Z]\w+){0,2} (?:in)?to(?: [A-Z]\w+){1,2} ?:(?=\s*\S)"
    r"|translate \w+ to \w+:|summarize:|<2[a-z]{2,3}(?:[_-]\w+)?>|>>\w+<<)\s*"
)


class Ragged(NamedTuple):
    """Many sentences' ids in one array, which takes a tenth of the memory of lists."""

    ids: np.ndarray
    lengths: np.ndarray


def open_pieces(model: str) -> Any:
    """Return the SentencePiece model that is stored as base64 text."""
    import sentencepiece  # An exported detector runs without it.

    try:
        return sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(model))
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The tokenizer is not a SentencePiece model: {error}") from error


class Tokenizer(Settings):
    """One vocabulary for both languages, saved inside its translator's `.keras` file.

    Text is composed (NFC) and otherwise kept as it is. A character that training never saw is
    spelled in bytes.

    >>> tokenizer = Tokenizer.train([("a dog", "ein Hund")])
    >>> tokenizer.decode(tokenizer.encode("a ㎏  ㅋㅋ"))
    'a ㎏  ㅋㅋ'
    """

    def __init__(self, model: str, special_ids: Sequence[int] = (0, 1, 2)) -> None:
        self.model = model
        self.pad_id, self.start_id, self.end_id = self.special_ids = tuple(special_ids)
        self._pieces = open_pieces(model)
        self._lacked: dict[str, bool] = {}

    @classmethod
    def train(
        cls, pairs: ParallelText | Iterable[tuple[str, str]], vocab_size: int | None = None
    ) -> Tokenizer:
        """Learn up to `vocab_size` pieces from both sides of `pairs`; by default, more from more text."""
        import sentencepiece

        pairs = ParallelText.of(pairs)
        sample = pairs.sample(SAMPLE_LINES // 2)
        lines = [*sample.sources, *sample.targets]
        size = vocab_size or suggested_size(sum(map(len, lines)) * len(pairs) / len(sample))
        lines = [line[:1000].replace(_SPACE_MARK, " ") for line in lines]
        needed = len(set(itertools.chain.from_iterable(lines))) + 256 + 5  # bytes and special ids
        if vocab_size and vocab_size < needed:
            raise InputError(
                f"vocab_size must be {needed} or more, to spell every character of this corpus."
            )
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(dict.fromkeys(lines)),  # Repeats make its suffix search crawl.
            model_writer=model,
            vocab_size=vocab_size or max(size, needed + size // 2),
            hard_vocab_limit=False,
            character_coverage=0.9999,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            pad_id=0,
            bos_id=1,
            eos_id=2,
            unk_id=3,
            num_threads=4,  # The pieces depend on it, so it is the same on every machine.
            minloglevel=2,
        )
        return cls(base64.b64encode(model.getvalue()).decode())

    @property
    def vocab_size(self) -> Any:
        return len(self._pieces)

    def encode(self, text: Any, target: bool = False) -> Any:
        """Return the ids of a string, or of each string in a list, ended by `end_id`."""
        if isinstance(text, str):
            return self.encode([text], target)[0]
        lines = [nfc(line).replace(_SPACE_MARK, _STAND_IN) for line in text]
        return [[*ids, self.end_id] for ids in self._ids(lines, target)]

    def encode_all(self, lines: Iterable[str], target: bool = False) -> Ragged:
        ids, lines = [np.zeros(0, "int32")], iter(lines)
        lengths: list[int] = []
        while chunk := self.encode(list(itertools.islice(lines, 10_000)), target):
            ids.append(np.fromiter(itertools.chain.from_iterable(chunk), "int32"))
            lengths += map(len, chunk)
        return Ragged(np.concatenate(ids), np.array(lengths, "int64"))

    def count(self, text: str) -> int:
        return len(self.encode(text))

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text of target `ids`, up to the first `end_id`."""
        text = itertools.takewhile(lambda i: i != self.end_id, map(int, ids))
        return nfc(self._text(list(text)).replace(_STAND_IN, _SPACE_MARK))

    def labels(self, ids: Iterable[int], target: bool = False) -> list[str]:
        """Return each id's piece, for a plot's axes."""
        return [self._pieces.id_to_piece(int(i)) if i < len(self._pieces) else "?" for i in ids]

    def split_tag(self, line: str) -> tuple[str, str]:
        """Return a tag that must stand before each sentence of `line`, and the rest of it."""
        task = _TASK.match(line)
        return (f"{task[1]} ", line[task.end() :]) if task else ("", line)

    def lacking(self, text: str) -> set[str]:
        """Return the characters of `text` that the model cannot be trusted to carry over."""
        characters = set(text)
        for character in characters.difference(self._lacked):
            self._lacked[character] = self._lacks(character)
        return {character for character in characters if self._lacked[character]}

    def unknown_id(self, target: bool = False) -> int:
        """Return the id that stands for a character which has no piece."""
        return self._pieces.unk_id()

    def _lacks(self, character: str) -> bool:
        category = unicodedata.category(character)
        if character.isspace() or category == "Cf":
            return False
        ids = self.encode(character)
        if self.unknown_id() in ids or any(re.match("<0x", piece) for piece in self.labels(ids)):
            return True
        # Letters and punctuation are the source language's own, but a sign must come out again,
        # and not as the 2 that some tokenizers make of ².
        is_sign = category[0] in "SC" or category in ("No", "Nl")
        return is_sign and self.decode(self.encode(character, target=True)) != character

    def _ids(self, lines: list[str], target: bool) -> list[list[int]]:
        # Starting threads costs more than a few lines do.
        return (
            self._pieces.encode(lines) if len(lines) > 64 else list(map(self._pieces.encode, lines))
        )

    def _text(self, ids: list[int]) -> str:
        known = [i for i in ids if i < len(self._pieces) and i != self._pieces.unk_id()]
        return self._pieces.decode(known)


def suggested_size(characters: float) -> int:
    """Return a vocabulary size whose pieces each occur often enough in so much text to be learned."""
    return int(np.clip(2 * math.sqrt(characters), 500, 32_000))
