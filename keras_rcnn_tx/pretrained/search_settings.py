"""How transformers decodes with a translator, from its `generation_config.json`."""

from typing import Any

import numpy as np

from keras_rcnn_tx.pretrained.repository import Repository, differing
from keras_rcnn_tx.runtime.errors import InputError

#: transformers divides a beam's log-probability by its length, and stops early. Public models have
#: read lines of two sentences, so only longer lines are split.
PUBLIC_DECODING: dict[str, Any] = {
    "length_penalty": 1.0,
    "length_offset": 0.0,
    "stop_early": True,
    "split_above": 96,
    "max_source_length": 256,
}
_SPECIAL_IDS = ("pad_token_id", "decoder_start_token_id", "eos_token_id")
#: The rules of transformers' search that ours lacks, each with the value that turns it off.
_OTHER_RULES: dict[str, Any] = {
    "begin_suppress_tokens": [],
    "diversity_penalty": 0,
    "do_sample": False,
    "early_stopping": False,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
    "guidance_scale": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "repetition_penalty": 1,
    "sequence_bias": [],
    "stop_strings": [],
    "suppress_tokens": [],
    "watermarking_config": None,
}


def read(repository: Repository, **usual_ids: int) -> tuple[tuple[int, ...], dict[str, Any]]:
    """Return the ids for padding, start and end, and a `Translator`'s keywords for its search."""
    generation = repository.optional_json("generation_config.json")
    # Older versions kept these settings in config.json.
    settings = generation or repository.config
    ids = []
    for name in _SPECIAL_IDS:
        given = (source.get(name) for source in (generation, repository.config, usual_ids))
        value: Any = next((value for value in given if value is not None), None)
        if np.size(value) != 1 or np.asarray(value).dtype.kind != "i":
            raise InputError(f"{repository.source} has {name}={value!r}, but it must be one id.")
        ids.append(np.asarray(value).item())
    # These choose the language of the output.
    repository.require(settings, forced_bos_token_id=None, forced_decoder_ids=None)
    # Our search has four beams unless told otherwise, and never writes padding.
    usual = {**_OTHER_RULES, "num_beams": 4, "bad_words_ids": [ids[:1]]}
    left_out = differing(settings, usual)
    if left_out.get("num_beams") == 1:  # transformers' default, which nobody chose
        del left_out["num_beams"]
    repository.note_left_out(left_out, "its search, which takes its options from translate")
    return tuple(ids), PUBLIC_DECODING | differing(settings, {"length_penalty": 1.0})
