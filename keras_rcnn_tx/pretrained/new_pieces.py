"""Giving a trained translator the characters of another language."""

import base64
import itertools
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keras_rcnn_tx.console import say
from keras_rcnn_tx.data import ParallelText, Tokenizer
from keras_rcnn_tx.models import Translator
from keras_rcnn_tx.runtime.errors import listing
from keras_rcnn_tx.runtime.text.marian_tokenizer import MarianTokenizer
from keras_rcnn_tx.runtime.text.tokenizer import open_pieces

#: A vocabulary that spells rare characters in bytes may go on doing so for this share of a corpus.
RARE_SHARE = 0.001


def with_pieces(
    model: Translator, pairs: ParallelText | Iterable[tuple[str, str]], seed: int = 0
) -> Translator:
    """Return a copy of `model` with a piece for each character of `pairs` that its vocabulary lacks.

    If it lacks none, this is `model` itself. Old pieces keep their ids and their weights.
    """
    pairs, old = ParallelText.of(pairs), model.checked_tokenizer
    sides: Any = itertools.chain([model.prefix], pairs.sources), pairs.targets
    if isinstance(old, MarianTokenizer):
        changes, added = _grown_marian(old, sides, (model.source_size, model.target_size))
    else:
        added = _missing(old.model, itertools.chain(*sides))
        changes = {"model": _with_characters(old.model, added, model.target_size)} if added else {}
    if not added:
        return model
    tokenizer: Tokenizer = type(old).from_config(old.get_config() | changes)
    sizes = np.maximum(tokenizer.vocab_size, model.vocab_size).tolist()
    grown = type(model).from_config(
        model.get_config() | {"tokenizer": tokenizer, "vocab_size": sizes}
    )
    rng = np.random.default_rng(seed)
    weights = zip(model.get_weights(), grown.weights, strict=True)
    grown.set_weights([_with_rows(known, weight.shape, rng) for known, weight in weights])
    say(f"note: added {len(added)} pieces that the vocabulary lacks: {listing(added, 20)}.")
    return grown


def _missing(model: str, lines: Iterable[str]) -> list[str]:
    """Return the characters of `lines` that a SentencePiece model has no piece for, commonest first."""
    pieces, counts = open_pieces(model), Counter(itertools.chain.from_iterable(lines))
    missing: Counter[str] = Counter()
    for character, count in counts.items():
        for part in pieces.normalize(character):
            if pieces.is_unknown(pieces.piece_to_id(part)) and part.isprintable():
                missing[part] += count
    has_bytes = pieces.is_byte(pieces.piece_to_id("<0x00>"))
    if has_bytes and missing.total() <= RARE_SHARE * counts.total():
        return []
    return [character for character, _ in missing.most_common()]


def _with_characters(model: str, characters: Sequence[str], first_id: int = 0) -> str:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    proto = ModelProto.FromString(base64.b64decode(model))
    rarest = min(piece.score for piece in proto.pieces)
    # An embedding may have more rows than there are pieces, as T5's has for its sentinels.
    for number in range(len(proto.pieces), first_id):
        proto.pieces.add(piece=f"<spare_{number}>", type=ModelProto.SentencePiece.CONTROL)
    for character in characters:
        proto.pieces.add(piece=character, score=rarest)
    return base64.b64encode(proto.SerializeToString()).decode()


def _grown_marian(
    old: MarianTokenizer, sides: Sequence[Sequence[str]], sizes: Sequence[int]
) -> tuple[dict[str, Any], list[str]]:
    """Return the changes to the tokenizer's config, and the pieces that they add to its tables."""
    changes, added = old.get_config(), []
    names = "vocabulary", "target_vocabulary" if old.target_vocabulary else "vocabulary"
    for key, name, lines, size in zip(("model", "target_model"), names, sides, sizes, strict=True):
        texts = [old.split_tag(line)[1] for line in lines] if key == "model" else lines
        changes[key] = _with_characters(changes[key], _missing(changes[key], texts))
        table, splitter = json.loads(changes[name]), open_pieces(changes[key])
        used = dict.fromkeys(p for text in texts for p in splitter.encode(text, out_type=str))
        new = [piece for piece in used if piece not in table]
        table |= {f"<spare_{number}>": number for number in range(len(table), size)}
        changes[name] = json.dumps(table | dict(zip(new, itertools.count(len(table)))))
        added += new
    return changes, added


def _with_rows(known: np.ndarray, shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """New rows start around the mean of the old ones, where they seldom win an output."""
    if known.shape == tuple(shape):
        return known
    noise = rng.standard_normal((shape[0] - len(known), *shape[1:]), "float32")
    return np.concatenate([known, known.mean(axis=0) + 0.5 * known.std(axis=0) * noise])
