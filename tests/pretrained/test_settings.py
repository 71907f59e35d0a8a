"""The settings in a model's folder are followed, refused or named."""

import json

import pytest

import keras_rcnn_tx as krt
from keras_rcnn_tx.pretrained import detr_processor
from keras_rcnn_tx.pretrained.repository import Repository
from tests.frameworks import reloaded

PIECES = ["<pad>", "</s>", "<unk>", "▁", "▁a", "b"]
TOKENIZER = {
    "model": {"type": "Unigram", "unk_id": 2, "vocab": [[piece, -1.0] for piece in PIECES]},
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
    "added_tokens": [
        {"id": 1, "content": "</s>", "special": True},
        {"id": 6, "content": "ř"},
        {"id": 7, "content": "<sep>", "special": True},
    ],
}


def write(folder, **files):
    for name, settings in files.items():
        (folder / f"{name}.json").write_text(json.dumps(settings))
    return folder


def test_tokenizer_json_and_its_added_tokens_are_read_and_saved(t5_folder, tmp_path):
    folder = write(t5_folder({}), tokenizer=TOKENIZER)
    (folder / "spiece.model").unlink()
    tokenizer = reloaded(krt.pretrained.load(folder), tmp_path).tokenizer
    assert tokenizer.encode(["abř <sep>a", "</s>"]) == [[4, 5, 6, 7, 4, 1], [3, 2, 1]]
    assert tokenizer.decode([4, 5, 6, 7, 4, 1]) == "abř a"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tokenizer": TOKENIZER | {"normalizer": {"type": "Lowercase"}}}, "normalizer.*Lowercase"),
        ({"tokenizer": TOKENIZER | {"pre_tokenizer": {"type": "ByteLevel"}}}, "ByteLevel"),
        ({"tokenizer": {"model": {"type": "BPE"}}}, "type='BPE'"),
        ({"tokenizer": {"model": {}}}, "tokenizer's files.*are damaged"),
        ({"added_tokens": {"<br>": 400}}, "no embeddings for its added tokens <br>"),
        ({"generation_config": {"forced_bos_token_id": 5}}, "forced_bos_token_id=5"),
        ({"generation_config": {"eos_token_id": [1, 2]}}, r"eos_token_id=\[1, 2\]"),
        ({"adapter_config": {}}, "merge_and_unload"),
    ],
)
def test_a_translator_that_would_answer_otherwise_is_refused(t5_folder, files, message):
    with pytest.raises(krt.InputError, match=message):
        krt.pretrained.load(write(t5_folder({}), **files))


def test_generation_settings_are_followed_or_named(t5_folder, capsys):
    settings = {
        "length_penalty": 0.6,
        "eos_token_id": [2],
        "repetition_penalty": 1.2,
        "num_beams": 4,
    }
    model = krt.pretrained.load(write(t5_folder({}), generation_config=settings))
    assert (model.length_penalty, model.end_id) == (0.6, 2)
    assert capsys.readouterr().err.endswith(": repetition_penalty=1.2.\n")


@pytest.mark.parametrize(
    ("kind", "version", "scale"),
    [("t5", "5.0", 8**-0.5), ("mt5", "4.9", 8**-0.5), ("mt5", "5.0", 1)],
)
def test_tied_tables_scale_the_logits_as_that_version_did(t5_folder, kind, version, scale):
    settings = {"tie_word_embeddings": True, "feed_forward_proj": "relu"}
    folder = t5_folder({}, model_type=kind, transformers_version=version, **settings)
    assert krt.pretrained.load(folder).embedding.logit_scale == scale


def processing(folder, **settings):
    return detr_processor.read(Repository(write(folder, config={}, preprocessor_config=settings)))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"size": {"max_height": 90, "max_width": 60}}, (30, 60)),
        ({"size": {"max_height": 60, "max_width": 90, "height": None}}, (45, 90)),
        ({"size": {"height": 90, "width": 60}}, (90, 60)),
        ({"size": 64, "max_size": 100}, (50, 100)),
        ({"do_resize": False}, (200, 400)),
    ],
)
def test_each_form_of_size_has_its_rule(tmp_path, settings, expected):
    geometry = processing(tmp_path, **settings).geometry
    resize = krt.runtime.images.resizing.ProcessorResize(
        *geometry["image_size"], **geometry["resizing"]
    )
    assert resize.size((200, 400)) == expected


def test_the_mean_and_deviation_are_put_in_pixels_and_other_keys_are_named(tmp_path, capsys):
    settings = {"image_mean": 0.5, "image_std": [1, 2, 4], "rescale_factor": 0.5, "do_blur": True}
    assert processing(tmp_path, **settings).normalization == {"mean": [1] * 3, "std": [2, 4, 8]}
    assert "do_blur=True" in capsys.readouterr().err


@pytest.mark.parametrize(
    "settings",
    [
        {"size": {"height": 64}},
        {"image_std": [1, 0, 1]},
        {"image_mean": [1, 1]},
        {"resample": 9},
        {"image_processor_type": "ViTImageProcessor"},
    ],
)
def test_a_processor_that_cannot_be_followed_is_refused_by_its_key(tmp_path, settings):
    with pytest.raises(krt.InputError, match=f"{next(iter(settings))}="):
        processing(tmp_path, **settings)
