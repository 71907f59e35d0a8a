"""The tokenizer of the OPUS-MT models."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import InputError, listing
from .tokenizer import Tokenizer, open_pieces

_TAG = re.compile(r"\s*(>>\S+?<<)\s*")


class MarianTokenizer(Tokenizer):
    """A SentencePiece model for each language, and JSON tables from their pieces to ids.

    A model of several target languages takes a tag such as `>>fra<<` before the source.
    """

    def __init__(
        self,
        model: str,
        target_model: str,
        vocabulary: str,
        target_vocabulary: str | None,
        special_ids: Sequence[int],
    ) -> None:
        super().__init__(model, special_ids)
        self.target_model = target_model
        self.vocabulary = vocabulary
        self.target_vocabulary = target_vocabulary
        # Each of these is a pair: the source's, then the target's.
        self._splitters = self._pieces, open_pieces(target_model)
        self._id_of = [json.loads(table) for table in (vocabulary, target_vocabulary or vocabulary)]
        self._piece_of = [{i: piece for piece, i in table.items()} for table in self._id_of]
        self.language_tags = [piece for piece in self._id_of[0] if _TAG.fullmatch(piece)]

    @property
    def vocab_size(self) -> Any:
        return tuple(map(len, self._id_of)) if self.target_vocabulary else len(self._id_of[0])

    def labels(self, ids: Iterable[int], target: bool = False) -> list[str]:
        return [self._piece_of[target].get(int(i), "<unk>") for i in ids]

    def split_tag(self, line: str) -> tuple[str, str]:
        if not (tag := _TAG.match(line)):
            return "", line
        if tag[1] not in self.language_tags:
            raise InputError(
                f"This model has no language tag {tag[1]}. It has {listing(self.language_tags) or 'none'}."
            )
        return f"{tag[1]} ", line[tag.end() :]

    def unknown_id(self, target: bool = False) -> int:
        return self._id_of[target]["<unk>"]

    def _ids(self, lines: list[str], target: bool) -> list[list[int]]:
        table, splitter = self._id_of[target], self._splitters[target]
        tagged = (("", line) if target else self.split_tag(line) for line in lines)
        pieces = (tag.split() + splitter.encode(text, out_type=str) for tag, text in tagged)
        return [[table.get(piece, table["<unk>"]) for piece in line] for line in pieces]

    def _text(self, ids: list[int]) -> str:
        pieces = [
            piece for piece in self.labels(ids, target=True) if piece not in ("<unk>", "<pad>")
        ]
        return self._splitters[1].decode_pieces(pieces).replace("▁", " ").strip()
