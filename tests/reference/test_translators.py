import io
import json

import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from hypothesis import given, settings

import keras_rcnn_tx as krt
from tests.frameworks import close, reloaded
from tests.protected_lines import assert_spans_are_kept, protected_lines

pytestmark = pytest.mark.reference
PREFIX = "translate English to German: "
LINES = [
    "A dog runs.",
    "Two children play football in a park.",
    "On 14 July 2019, Mr. Müller told the café's owner, "
    '"We cannot pay €250 before Zoé returns from Zürich."',
]


def logits_agree(ours, theirs, source, target):
    """Within 1e-4 of the logits' own scale."""
    with torch.no_grad():
        expected = theirs(source, source != ours.pad_id, decoder_input_ids=target).logits
    close(
        ours({"source": source.numpy(), "target": target.numpy()}),
        expected,
        1e-4 * expected.abs().max().item(),
    )


@pytest.fixture(scope="module")
def t5():
    return krt.pretrained.load("google-t5/t5-small")


@settings(max_examples=3, derandomize=True, deadline=None, database=None)
@given(protected_lines)
def test_t5_keeps_each_protected_span_once(t5, lines):
    assert_spans_are_kept(t5, lines, prefix=PREFIX)


def test_t5_gives_spans_their_place_and_drops_no_sentence(t5):
    lines = ["Hello, {name}!", "OK", "Saved. You can close this window.", "Saved."]
    hello, ok, both, first = t5.translate(lines, prefix="translate English to French: ")
    assert (hello, ok) == ("Bonjour, {name}!", "OK")
    assert both.startswith(f"{first} ") and "fenêtre" in both


def test_t5_gains_the_letters_of_czech_and_korean_after_its_own_rows(t5):
    pairs = [("The horse runs.", "Žlutý kůň běží."), ("Go.", "가자.")]
    tokenizer = krt.pretrained.new_pieces.with_pieces(t5, pairs).tokenizer
    for source, target in pairs:
        assert tokenizer.encode(source) == t5.tokenizer.encode(source)
        assert tokenizer.decode(tokenizer.encode(target)) == target
    assert tokenizer.encode("가")[-2] >= t5.vocab_size


def test_t5_small_gives_transformers_translations(t5):
    ours = t5
    theirs = transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    inputs = tokenizer([PREFIX + line for line in LINES], padding=True, return_tensors="pt")
    for beams in (1, 4):
        ids = theirs.generate(**inputs, num_beams=beams, max_new_tokens=100)
        assert ours.translate(LINES, beams, PREFIX) == tokenizer.batch_decode(
            ids, skip_special_tokens=True
        )
    logits_agree(ours, theirs, torch.randint(2, 32000, (1, 150)), torch.randint(2, 32000, (1, 140)))


def test_flan_t5_with_its_gates_and_own_output_table_gives_transformers_logits():
    theirs = transformers.T5ForConditionalGeneration.from_pretrained("google/flan-t5-small")
    source, target = torch.randint(2, 32000, (2, 1, 9))
    logits_agree(krt.pretrained.load("google/flan-t5-small"), theirs, source, target)


def write_marian(folder, sentences, separate):
    """Save a small random Marian with transformers, and return it with its tokenizer."""
    tables = []
    for name, lines in (("source", sentences.sources), ("target", sentences.targets)):
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines[:300]), model_writer=model, vocab_size=60, minloglevel=2
        )
        (folder / f"{name}.spm").write_bytes(model.getvalue())
        pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        tables.append([pieces.id_to_piece(i) for i in range(3, 60)])
    tables[0] += [">>deu<<", ">>nld<<"]
    tables = tables if separate else [sorted({*tables[0], *tables[1]})] * 2
    for name, pieces in zip(("vocab", "target_vocab"), tables, strict=True):
        (folder / f"{name}.json").write_text(
            json.dumps({p: i for i, p in enumerate(["</s>", "<unk>", "<pad>", *pieces])})
        )
    files = [
        str(folder / name)
        for name in ("source.spm", "target.spm", "vocab.json", "target_vocab.json")
    ]
    tokenizer = transformers.MarianTokenizer(*files[: 3 + separate], separate_vocabs=separate)
    tokenizer.save_pretrained(folder / "model")

    sizes = {
        f"{side}_{k}": v
        for side in ("encoder", "decoder")
        for k, v in {"layers": 2, "attention_heads": 2, "ffn_dim": 24}.items()
    }
    config = transformers.MarianConfig(
        vocab_size=len(tables[0]) + 3,
        decoder_vocab_size=len(tables[1]) + 3,
        share_encoder_decoder_embeddings=not separate,
        d_model=16,
        activation_function="swish",
        scale_embedding=True,
        pad_token_id=2,
        decoder_start_token_id=2,
        forced_eos_token_id=None,
        **sizes,
    )
    torch.manual_seed(0)
    model = transformers.MarianMTModel(config).eval()
    with torch.no_grad():
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            tensor += 0 if "embed_positions" in name else 0.3 * torch.randn_like(tensor)
    model.save_pretrained(folder / "model")
    return model, tokenizer


@pytest.mark.parametrize("separate", [False, True], ids=["one vocabulary", "two"])
def test_marian_gives_transformers_ids_logits_and_text(sentences, tmp_path, separate):
    theirs, tokenizer = write_marian(tmp_path, sentences, separate)
    ours = reloaded(krt.pretrained.load(tmp_path / "model"), tmp_path)
    lines = [f">>nld<< {sentences.sources[0]}", "We have Ω."]
    inputs = tokenizer(lines, text_target=sentences.targets[:2], padding=True, return_tensors="pt")
    assert ours.tokenizer.encode(lines) == tokenizer(lines)["input_ids"]
    assert (
        ours.tokenizer.encode(sentences.targets[:2], target=True)
        == tokenizer(text_target=sentences.targets[:2])["input_ids"]
    )
    logits_agree(ours, theirs, inputs["input_ids"], inputs.pop("labels"))
    ids = theirs.generate(**inputs, max_new_tokens=8, bad_words_ids=[[2]])
    np.testing.assert_array_equal(ours.generate(inputs["input_ids"], max_length=8), ids[:, 1:])
    plain, with_omega = ours.translate(lines, 1, max_length=8)
    assert (plain, with_omega.count("Ω")) == (tokenizer.decode(ids[0], skip_special_tokens=True), 1)
    grown = reloaded(krt.pretrained.new_pieces.with_pieces(ours, [(lines[1], "Kůň 가.")]), tmp_path)
    assert grown.tokenizer.decode(grown.tokenizer.encode("Kůň 가.", target=True)) == "Kůň 가."
    assert not grown.tokenizer.lacking("Ω")
    with pytest.raises(krt.InputError, match="no language tag >>xx<<"):
        ours.translate([">>xx<< Hi."])


def test_flan_t5_translates_in_float16_as_in_float32():
    """Its sums between the blocks pass float16's largest number."""
    model = krt.pretrained.load("google/flan-t5-small")
    expected = model.translate(LINES[:2], 1, PREFIX)
    model.set_precision("mixed_float16")
    assert model.translate(LINES[:2], 1, PREFIX) == expected
