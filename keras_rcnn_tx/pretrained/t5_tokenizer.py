"""A T5's tokenizer, from `tokenizer.json` or `spiece.model`, with the tokens added to it."""

import base64
import json
import re
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from keras_rcnn_tx.data import Tokenizer
from keras_rcnn_tx.pretrained.repository import Repository
from keras_rcnn_tx.runtime.errors import InputError, listing
from keras_rcnn_tx.runtime.text.added_tokens import AddedTokensTokenizer

ModelProto = sentencepiece_model_pb2.ModelProto
Piece = ModelProto.SentencePiece
_SENTINEL = re.compile(r"<extra_id_\d+>")


def load(repository: Repository, special_ids: Sequence[int]) -> Tokenizer:
    settings = repository.optional_json("tokenizer_config.json")
    repository.require(settings, add_prefix_space=True, split_special_tokens=False)
    try:
        description = repository.optional_json("tokenizer.json")
        model = _described(repository, description) if description else _stored(repository)
        added = added_tokens(repository, description)
        if not description and not any(_SENTINEL.fullmatch(t["content"]) for t in added):
            added += _sentinels(len(model.pieces), settings.get("extra_ids", 0))
        added = _with_embeddings(repository, added, len(model.pieces))
        _append_pieces(repository, model, added, special_ids)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, DecodeError) as error:
        raise InputError(
            f"The tokenizer's files in {repository.source} are damaged ({error!r}). Write them "
            "again with tokenizer.save_pretrained()."
        ) from error
    encoded = base64.b64encode(model.SerializeToString()).decode()
    # In a user's text, "</s>" and "<unk>" stay text.
    added = [t for t in added if t["id"] not in (*special_ids, model.trainer_spec.unk_id)]
    close_up = bool(settings.get("clean_up_tokenization_spaces"))
    if not added and not close_up:
        return Tokenizer(encoded, special_ids)
    return AddedTokensTokenizer(encoded, special_ids, json.dumps(added), close_up)


def added_tokens(repository: Repository, description: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the added tokens, from wherever each version of transformers lists them.

    `description` is what `tokenizer.json` holds, if there is one.
    """
    settings = repository.optional_json("tokenizer_config.json")
    names = repository.optional_json("special_tokens_map.json") | settings
    special = names.get("additional_special_tokens") or names.get("extra_special_tokens") or ()
    listed = [
        *(
            {"id": number, "content": text, "special": text in special}
            for text, number in repository.optional_json("added_tokens.json").items()
        ),
        *({"id": int(k), **t} for k, t in settings.get("added_tokens_decoder", {}).items()),
        *description.get("added_tokens", ()),
    ]
    return list({token["id"]: _with_defaults(token) for token in listed}.values())


def _with_defaults(token: dict[str, Any]) -> dict[str, Any]:
    flags = dict.fromkeys(("special", "single_word", "lstrip", "rstrip"), False)
    return {**flags, "normalized": not token.get("special"), **token}


def _sentinels(first_id: int, count: int) -> list[dict[str, Any]]:
    return [
        _with_defaults({"id": number, "content": f"<extra_id_{k}>", "special": True})
        for number, k in enumerate(reversed(range(count)), first_id)
    ]


def _with_embeddings(
    repository: Repository, added: list[dict[str, Any]], pieces: int
) -> list[dict[str, Any]]:
    """Return the tokens that the model has rows for. It may lack those of sentinels alone."""
    rows = repository["vocab_size"]
    beyond = [t["content"] for t in added if t["id"] >= rows]
    if lacking := [text for text in beyond if not _SENTINEL.fullmatch(text)]:
        raise InputError(
            f"{repository.source} has no embeddings for its added tokens {listing(lacking)}. Call "
            "model.resize_token_embeddings(len(tokenizer)) before you train and save it."
        )
    if pieces - len(beyond) > rows:
        raise InputError(
            f"The tokenizer in {repository.source} has {pieces} pieces, but the model has "
            f"vocab_size={rows}. Save the tokenizer that it was trained with."
        )
    return [token for token in added if token["id"] < rows]


def _stored(repository: Repository) -> Any:
    if not repository.has("spiece.model"):
        raise InputError(
            f"{repository.source} has neither tokenizer.json nor spiece.model. Save the tokenizer "
            "beside the model, with tokenizer.save_pretrained()."
        )
    return ModelProto.FromString(repository.path("spiece.model").read_bytes())


def _described(repository: Repository, description: dict[str, Any]) -> Any:
    """Return the SentencePiece model that a `tokenizer.json` amounts to."""
    unigram, model = description["model"], ModelProto()
    repository.require(unigram, type="Unigram")
    spec = model.trainer_spec
    spec.unk_id, spec.byte_fallback = unigram["unk_id"], bool(unigram.get("byte_fallback"))
    for text, score in unigram["vocab"]:
        is_byte = spec.byte_fallback and re.fullmatch("<0x[0-9A-F]{2}>", text)
        model.pieces.add(piece=text, score=score, type=Piece.BYTE if is_byte else Piece.NORMAL)
    model.pieces[spec.unk_id].type = Piece.UNKNOWN

    model.normalizer_spec.name = "identity"
    for step in _steps(description.get("normalizer"), "normalizers"):
        if step["type"] == "Precompiled":
            model.normalizer_spec.name = "precompiled"
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(
                step["precompiled_charsmap"] or ""
            )
        # SentencePiece strips and joins spaces by itself.
        elif step["type"] != "Strip" and step.get("pattern") != {"Regex": " {2,}"}:
            raise _unsupported(repository, "normalizer", step)
    steps = _steps(description.get("pre_tokenizer"), "pretokenizers")
    if [step["type"] for step in steps if step["type"] != "WhitespaceSplit"] != ["Metaspace"]:
        raise _unsupported(repository, "pre_tokenizer", steps)
    repository.require(steps[-1], replacement="▁", add_prefix_space=True)
    if steps[-1].get("prepend_scheme") == "never":
        raise _unsupported(repository, "pre_tokenizer", steps[-1])
    template = (description.get("post_processor") or {}).get("single")
    if template and [kind for part in template for kind in part] != ["Sequence", "SpecialToken"]:
        raise _unsupported(repository, "post_processor", template)
    return model


def _steps(stage: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    return stage.get(key, [stage]) if stage else []


def _unsupported(repository: Repository, stage: str, found: Any) -> InputError:
    return InputError(
        f"The tokenizer.json of {repository.source} has the {stage} {found!r:.200}, which is not "
        "T5's and is not supported."
    )


def _append_pieces(
    repository: Repository, model: Any, added: list[dict[str, Any]], special_ids: Sequence[int]
) -> None:
    """Give each added token a piece at its id. Those of special tokens decode to nothing."""
    del model.pieces[repository["vocab_size"] :]
    for token in sorted(added, key=lambda token: token["id"]):
        while len(model.pieces) < token["id"]:
            model.pieces.add(piece=f"<unused {len(model.pieces)}>", type=Piece.CONTROL)
        if len(model.pieces) == token["id"]:  # SentencePiece decodes these, and never picks them.
            model.pieces.add(piece=token["content"], type=Piece.UNUSED)
    for number in (*special_ids, *(token["id"] for token in added if token["special"])):
        if number != model.trainer_spec.unk_id:
            model.pieces[number].type = Piece.CONTROL
