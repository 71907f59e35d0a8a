import gzip
import unicodedata

import numpy as np
import pytest

from keras_rcnn_tx import InputError
from keras_rcnn_tx.data import ParallelText, Tokenizer, load_parallel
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


SHORT = [("Go on.", "Geh weiter."), ('Say "hi".', "Sag hallo."), ("No", "Nein")]


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("score.tsv", "", "1.0{n}\t{a}\t{b}"),
        ("index.tsv", "", "{n}\t{a}\t{b}\tCC-BY 2.0"),
        ("id.tsv", "", "doc-{n}\t{a}\t{b}"),
        ("tatoeba.tsv", "", "{n}\teng\t{a}\t7{n}\tdeu\t{b}"),
        ("pandas.tsv", "\ten\tde\n", "{n}\t{a}\t{b}"),
        ("named.tsv", "English\tGerman\n", "{a}\t{b}"),
        ("quoted.tsv", "", '"{doubled}"\t"{b}"'),
        ("wrapped.tsv", "", '"{a}"\t"{b}"'),
        ("r.tsv", '"en"\t"de"\n', '"{n}"\t"{doubled}"\t"{b}"'),
        ("bare.csv", "", '"{doubled}",{b}'),
        ("numbered.csv", "", '{n};"{doubled}";{b}'),
        ("named.csv", "text_en,German text\n", '"{doubled}",{b}'),
    ],
)
def test_only_the_sentences_of_a_table_are_read(name, header, row, tmp_path):
    rows = [
        row.format(n=n, a=a, b=b, doubled=a.replace('"', '""')) for n, (a, b) in enumerate(SHORT)
    ]
    assert list(load_parallel(write(tmp_path, {name: header + "\n".join(rows)}) / name)) == SHORT


def test_a_column_of_scores_may_have_gaps(tmp_path):
    rows = [f"{score}\t{a}\t{b}" for score, (a, b) in zip(("NaN", 0.9, 1), SHORT, strict=True)]
    assert list(load_parallel(write(tmp_path, {"a.tsv": "\n".join(rows)}) / "a.tsv")) == SHORT


def test_quotes_around_only_some_rows_are_text(tmp_path):
    path = write(tmp_path, {"a": 'Go.\tGeh.\n"No."\t"Nein."\nSit.\tSitz.'}) / "a"
    assert load_parallel(path)[1] == ('"No."', '"Nein."')


def test_a_row_with_a_stray_tab_is_left_out_and_named(tmp_path, capsys):
    path = write(tmp_path, {"a": "Go\ton.\tGeh weiter.\nNo.\tNein.\nSit.\tSitz.\t\n"}) / "a"
    assert list(load_parallel(path)) == [("No.", "Nein."), ("Sit.", "Sitz.")]
    assert "left out line 1," in capsys.readouterr().err


def test_a_first_row_that_may_be_a_header_is_kept_unless_its_names_are_given(tmp_path, capsys):
    path = write(tmp_path, {"a.csv": "dog,Hund\ncat,Katze\n"}) / "a.csv"
    assert list(load_parallel(path)) == [("dog", "Hund"), ("cat", "Katze")]
    assert "--columns" in capsys.readouterr().err
    assert list(load_parallel(path, columns=["dog", "Hund"])) == [("cat", "Katze")]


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
        ({"en": "1\tGo.\n2\tRun.\n3\tSit.\n"}, "--columns"),
        ({"en": "go\tGo on\tGeh\nrun\tRun now\tLauf\nsit\tSit down\tSitz\n"}, "--columns"),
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


def test_the_real_corpora_open_as_they_are(real_data):
    assert (
        len(load_parallel(real_data / "multi30k/train.en", real_data / "multi30k/train.de"))
        == 29_000
    )
    assert len(load_parallel(real_data / "tatoeba_kor/kor.txt")) == 3798
