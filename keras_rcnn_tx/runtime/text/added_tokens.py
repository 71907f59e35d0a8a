"""A tokenizer with tokens that were added to its vocabulary in transformers."""

import base64
import json
import re
from collections.abc import Sequence
from typing import Any

from .tokenizer import Tokenizer

#: The spaces that transformers' `clean_up_tokenization_spaces` removes.
_LOOSE_SPACE = re.compile(r" (?=[.?!,]|' |n't|'m|'s|'ve|'re)|(?<= ') ")


class AddedTokensTokenizer(Tokenizer):
    """Cuts the `added` tokens out of a text, and splits what lies between them into pieces.

    `added` is a JSON list, as in the "added_tokens" of a `tokenizer.json`. `model` has a piece for
    each, which decodes it. With `close_up`, decoding drops the space before a stop or a comma.
    """

    def __init__(
        self, model: str, special_ids: Sequence[int], added: str, close_up: bool = False
    ) -> None:
        import sentencepiece

        super().__init__(model, special_ids)
        self.added = added
        self.close_up = close_up
        self._normalizer = sentencepiece.SentencePieceNormalizer(
            model_proto=base64.b64decode(model),
            add_dummy_prefix=False,
            escape_whitespaces=False,
            remove_extra_whitespaces=False,
        )
        tokens = json.loads(added)
        self._as_written = _TokenFinder({t["content"]: t for t in tokens if not t["normalized"]})
        self._normalized = _TokenFinder(
            {self._normalizer.Normalize(t["content"]): t for t in tokens if t["normalized"]}
        )

    def _ids(self, lines: list[str], target: bool) -> list[list[int]]:
        cut = [self._cut(line) for line in lines]
        texts = [part for parts in cut for part in parts if isinstance(part, str)]
        pieces = iter(super()._ids(texts, target))
        return [
            [i for part in parts for i in (next(pieces) if isinstance(part, str) else [part])]
            for parts in cut
        ]

    def _text(self, ids: list[int]) -> str:
        text = super()._text(ids)
        return _LOOSE_SPACE.sub("", text) if self.close_up else text

    def _cut(self, line: str) -> list[str | int]:
        parts: list[str | int] = []
        for part in self._as_written.cut(line):
            if isinstance(part, str) and self._normalized.tokens:
                parts += self._normalized.cut(self._normalizer.Normalize(part))
            else:
                parts.append(part)
        return parts


class _TokenFinder:
    """Finds tokens by their text: the leftmost first, and there the longest."""

    def __init__(self, tokens: dict[str, Any]) -> None:
        self.tokens = {text: token for text, token in tokens.items() if text}
        choices = (
            rf"(?<!\w){re.escape(text)}(?!\w)" if tokens[text]["single_word"] else re.escape(text)
            for text in sorted(self.tokens, key=len, reverse=True)
        )
        self._pattern = re.compile(f"({'|'.join(choices) or '(?!)'})")

    def cut(self, text: str) -> list[str | int]:
        """Return the stretches of `text`, with the id of a token between each two."""
        parts: list[Any] = self._pattern.split(text)
        for at in range(1, len(parts), 2):
            token = self.tokens[parts[at]]
            parts[at] = token["id"]
            if token["lstrip"]:
                parts[at - 1] = parts[at - 1].rstrip()
            if token["rstrip"]:
                parts[at + 1] = parts[at + 1].lstrip()
        return parts
