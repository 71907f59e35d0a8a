import gzip
import unicodedata

import numpy as np
import pytest

from keras_rcnn_tx import InputError
from keras_rcnn_tx.data import ParallelText, Tokenizer, load_parallel
from keras_rcnn_tx.data.sentences import split_line
from tests.label_files import write

PAIRS = [('Say "hi", Al.', "Sag\u2028hallo\x85da."), ("Go.", "가.")]
FILES = {
    "spreadsheet.txt": '"Say ""hi"", Al."\tSag\u2028hallo\x85da.\r\nGo.\t가.\r\n',
    "a.tsv": '\ufeffSay "hi", Al.\tSag\u2028hallo\x85da.\tCC-BY\r\n\r\nGo.\t\u1100\u1161.',
    "a.csv": "sep=;\nMy corpus;;\nid;target;source\n"
    '1;Sag\u2028hallo\x85da.;"Say ""hi"", Al."\n;;\n2;가.;Go.\n',
    "a.jsonl": '{"en": "Say \\"hi\\", Al.", "de": "Sag\u2028hallo\x85da."}\n{"de": "가.", "en": "Go."}\n',
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_table_gives_the_same_pairs(name, tmp_path):
    path = write(tmp_path, FILES) / name
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert list(load_parallel(path)) == list(load_parallel(f"{path}.gz")) == PAIRS


def test_only_a_line_feed_ends_a_line_and_empty_sides_drop_as_pairs(tmp_path):
    write(tmp_path, {"en": "a\rb\x0cc\r\n\nthree\tx\n", "de": "eins\nzwei\ndrei"})
    pairs = load_parallel(tmp_path / "en", tmp_path / "de")
    assert (list(pairs), pairs.dropped) == ([("a\rb\x0cc", "eins"), ("three\tx", "drei")], 1)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"en": "a\nb\nc\n", "de": "x\ny\n"}, "en has 3 lines, but .*de has 2"),
        ({"en": "a\tx\nb y\n"}, "line 2: expected 2 columns"),
        ({"en": "a\tx\rb\ty\r"}, "carriage returns"),
        ({"a.csv": "id,en,de\n1,a,x\n"}, "--columns"),
        ({"a.csv": "en,de\nHi, you,Hallo\n"}, "line 2.*quotes"),
        ({"en": "a\0\tb\0"}, "UTF-8"),
    ],
)
def test_a_doubtful_corpus_is_refused(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_parallel(*(write(tmp_path, files) / name for name in files))


def test_a_held_out_source_is_never_trained_on():
    rest, held = ParallelText.of((f"s{i % 10}", f"t{i}") for i in range(30)).hold_out(3)
    assert (len(rest), len(held), set(rest.sources) & set(held.sources)) == (21, 9, set())


@pytest.mark.parametrize("text", ["ㅋㅋ ㎏ ﬁ ①", "🙂 한국어", " two  spaces\tand ▁ <unk> </s>", ""])
def test_the_tokenizer_rewrites_nothing_but_composition(sentences, text):
    tokenizer = Tokenizer.train(sentences[:50])
    assert tokenizer.decode(tokenizer.encode(unicodedata.normalize("NFD", text))) == text


def test_batches_hold_every_pair_once_within_their_token_count(translator, sentences):
    rng = np.random.default_rng(0)
    pairs = [
        (f"{a} " * n, f"{b} " * n)
        for (a, b), n in zip(sentences[:300], rng.integers(1, 9, 300), strict=True)
    ]
    batches = translator.batches([*pairs, ("x " * 400, "y")], batch_tokens=400)
    decoded = [
        tuple(map(translator.tokenizer.decode, row))
        for batch in batches
        for row in zip(*batch, strict=True)
    ]
    assert (sorted(decoded), batches.dropped) == (sorted(ParallelText.of(pairs)), 1)
    assert max(ids.size for batch in batches for ids in batch) <= 400


@pytest.mark.parametrize(
    "pieces",
    [
        ["Mr. J. Smith paid 3.50 for it, e.g. Monday.", "Why?", "Room 12.", "Ok"],
        ['He said: "Stop. Now."', "Am 3. Mai kam er."],
        ["가자.", "안녕!", "你好。", "再见。"],
    ],
)
def test_lines_split_at_sentence_ends_alone(pieces):
    assert split_line(" ".join(pieces), len, 0, 999) == pieces


@pytest.mark.parametrize("line", ["a dog runs . " * 30, "word " * 99, "字" * 99])
def test_a_line_with_no_clear_end_is_still_cut_and_loses_nothing(line):
    pieces = split_line(line, len, 0, 20)
    assert max(map(len, pieces)) <= 20
    assert "".join(pieces).replace(" ", "") == line.replace(" ", "")


def test_the_real_corpora_open_as_they_are(real_data):
    assert (
        len(load_parallel(real_data / "multi30k/train.en", real_data / "multi30k/train.de"))
        == 29_000
    )
    assert len(load_parallel(real_data / "tatoeba_kor/kor.txt")) == 3798
