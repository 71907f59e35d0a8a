"""What `translate` does around the search, with a function in the model's place."""

import os
import re
import time
import timeit

import pytest

from keras_rcnn_tx.data import Tokenizer
from keras_rcnn_tx.runtime.text.lines import ArrivingLines
from keras_rcnn_tx.runtime.text.sentences import split_line
from keras_rcnn_tx.runtime.text.spans import masked
from keras_rcnn_tx.runtime.translate import TranslationPipeline

SPANS = [
    *("{name}", "{0}", "{}", "{{ user.name }}", "${HOME}", "$HOME", "%PATH%", "%s", "%.2f", "%1$s"),
    *("%(count)d", "{n, plural, one {# file} other {# files}}", "&amp;", "@anna", "#release"),
    *("<b>", "</b>", '<a href="x.html" title="a > b. So">', "<img/>", "<0>", "{\\an8}"),
    *("https://example.org/~a/b_(c)?d=1&e=2", "www.example.org", "jörg.x+y@example.co.uk"),
    *("`ls. Then`", "<code>go on</code>", "/usr/local/bin", "C:\\Users\\me", "src/main.py"),
    *("max_length", "getUser", "print(a, b)", "--dry-run", "key=value", "a3f9c21", "AB-1234"),
    *("123456789", "1,234,567.89", "2024-03-05", "192.168.0.1", "v1.2.3", "00:01:02,500"),
    *("+49 30 1234 5678", "(555) 123-4567", "DE89 3704 0044 0532 0130 00"),
]


@pytest.fixture(scope="module")
def tokenizer():
    ascii = "".join(map(chr, range(33, 127))).replace("<", "").replace("?", "")
    return Tokenizer.train([(ascii, "the dog runs")])


@pytest.fixture
def translate(tokenizer):
    def translate(lines, model, prefix=""):
        def search(sources):
            texts = [tokenizer.decode(ids) for ids in sources]
            translate.asked += texts
            return [[(tokenizer.encode(model(text)), -1.0)] for text in texts]

        found = TranslationPipeline(tokenizer, prefix, 200).translate(
            lines, search, translate.notes.append
        )
        return (best.text for [best] in found)

    translate.asked, translate.notes = [], []
    return translate


def shouting(text):
    """Spoils nearly any span, but copies a stand-in."""
    return text.upper()


def letters_only(text):
    """Copies not even a stand-in."""
    return re.sub(r"[^A-Z ,.]|X", "", text.upper())


@pytest.mark.parametrize("span", SPANS)
def test_a_span_is_found_whole_and_comes_through_in_its_place(span, translate):
    line = f"Now see {span}, my friend."
    assert [found.text for found in masked(line)[1]] == [span]
    assert list(translate([line], letters_only)) == [f"NOW SEE {span}, MY FRIEND."]


def test_ordinary_text_has_no_span():
    line = "Mr. O'Neil (42) paid $5, i.e. 50% off, for file(s) and/or T-shirts at 10:30 in the U.S."
    assert masked(line) == (line, [])


def test_an_address_ends_where_chinese_goes_on():
    assert masked("请写信给a@b.org或打开main.py文件")[1] == [
        ("a@b.org", "literal"),
        ("main.py", "literal"),
    ]


def test_a_span_moves_with_its_stand_in_unless_its_order_matters(translate):
    def backward(text):
        return " ".join(text.upper().split()[::-1])

    lines = ["{a} likes X1 and {b}", "%s likes much %d"]
    assert list(translate(lines, backward)) == ["{b} AND X1 LIKES {a}", "%s MUCH LIKES %d"]


@pytest.mark.parametrize("model", [shouting, letters_only])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Press <b>save</b> to go.", "PRESS <b>SAVE</b> TO GO."),
        ("- see [the guide](a.html) now", "- SEE [THE GUIDE](a.html) NOW"),
        ("We met Łukasz Dvořák in Łódź.", "WE MET Łukasz Dvořák IN Łódź."),
        ("Keep it < 5 today.", "KEEP IT < 5 TODAY."),
        ("Thank you 👩‍💻", "THANK YOU 👩‍💻"),
        ("<p>One day</p> <p>Go on</p>", "<p>ONE DAY</p> <p>GO ON</p>"),
        (
            "Head\r\n\n  one\ttwo  \n```\nkeep me\n```\n",
            "HEAD\r\n\n  ONE\tTWO  \n```\nkeep me\n```\n",
        ),
    ],
)
def test_marks_layout_and_characters_that_the_model_lacks_are_kept(
    line, expected, model, translate
):
    assert list(translate([line], model)) == [expected]


def test_an_answer_that_keeps_its_spans_stands_even_with_other_separators(translate):
    found = translate(["In 2019 I paid 3,250.50 for it."], lambda _: "2019 zahlte ich 3.250,50.")
    assert (list(found), len(translate.asked)) == (["2019 zahlte ich 3.250,50."], 1)


def test_a_mark_that_the_model_lacks_still_ends_a_sentence(translate):
    assert list(translate(["Why not? Who knows?"], lambda text: f"{text}.")) == [
        "Why not? Who knows?"
    ]
    assert translate.asked == ["Why not", "Who knows"]


def test_a_line_with_nothing_to_translate_is_copied(translate):
    lines = ["17", " * * * ", "< 5 °C", "00:01:02,500 --> 00:01:04,250", "{a}: %s", "x = f(a, b);"]
    assert list(translate(lines, shouting)) == lines
    assert translate.asked == translate.notes == []


def test_the_source_is_kept_and_named_where_the_model_gives_nothing(translate):
    def model(text):
        return "" if text.isupper() or text == "Ok" else text.replace("out", "raus")

    assert list(translate(["GET OUT!", "OK"], model)) == ["Get raus!", "OK"]
    [note] = translate.notes
    assert "line 2 ('OK')" in note and "line 1" not in note


@pytest.mark.parametrize("line", ["Saved. You can go.", "saved. you can go."])
def test_neither_of_two_sentences_is_dropped(line, translate):
    assert list(translate([line], lambda text: text.split(". ")[-1].upper())) == [line.upper()]


def test_a_prefix_in_the_line_reaches_every_sentence_in_place_of_the_models(translate):
    task = "translate English to French: "
    list(translate([f"{task}We go. He runs.\nStop it.", "Hello."], shouting, "own:"))
    assert translate.asked == [task + "We go.", task + "He runs.", task + "Stop it.", "own: Hello."]


def test_n_best_ranks_the_combinations_of_sentences_that_keep_their_spans(tokenizer):
    answers = [{"A {x}": -1.0, "B": -1.5, "C {x}": -3.0}, {"D": -1.0, "E": -2.0}]

    def search(sources):
        return [[(tokenizer.encode(t), score) for t, score in own.items()] for own in answers]

    [found] = TranslationPipeline(tokenizer, "", 99).translate(
        ["  Take {x} now. Go."], search, print, 3
    )
    assert found == [("  A {x} D", -2.0), ("  A {x} E", -3.0), ("  C {x} D", -4.0)]


def test_a_line_on_a_pipe_is_answered_before_the_next_arrives(translate):
    reader, writer = os.pipe()
    os.set_blocking(reader, False)  # Reading ahead then ends the lines, where it would hang.
    with os.fdopen(reader, "rb") as source, os.fdopen(writer, "wb", buffering=0) as sink:
        answers = translate(ArrivingLines(source, "a pipe"), shouting)
        sink.write(b"one\ntwo\r\nthr")
        assert [next(answers), next(answers)] == ["ONE", "TWO"]
        sink.write(b"ee\n")
        assert next(answers) == "THREE"


@pytest.mark.parametrize(
    "pieces",
    [
        ["Mr. J. Smith paid 3.50 for it, e.g. Monday.", "Why?", "Room 12.", "Ok"],
        ['He said: "Stop. Now."', "Am 3. Mai kam er."],
        ["가자.", "안녕!", "你好。", "再见。"],
        [
            "Er wurde 2. Sieger beim 25. Turnier.",
            "Sein 80. Geburtstag war schön.",
            "Er ist 80.",
            "Sie nicht.",
        ],
        ["Das kostet z. B. ca. 5 Mio. Euro inkl. MwSt. Versand usw.", "Die Hauptstr. 5 ist zu."],
        ["Siehe Abb. 3 bzw. Kap. 4, d. h. Teil zwei.", "Heinrich VIII. Tudor ist tot."],
        ["Take plan B.", "It is in the U.S.", "We can't.", "Anna is 25.", "Tom has 5 kg.", "Go."],
    ],
)
def test_lines_split_at_sentence_ends_alone(pieces):
    assert split_line(" ".join(pieces), len, 999) == pieces


@pytest.mark.parametrize("line", ["a dog runs . " * 30, "word " * 99, "字" * 99])
def test_a_line_with_no_clear_end_is_still_cut_and_loses_nothing(line):
    pieces = split_line(line, len, 20)
    assert max(map(len, pieces)) <= 20
    assert "".join(pieces).replace(" ", "") == line.replace(" ", "")


def test_one_long_line_costs_about_what_its_sentences_do_apart(translate):
    def seconds(lines):
        # timeit turns off the collector, whose passes over a framework's objects take seconds.
        return min(
            timeit.repeat(
                lambda: list(translate(lines, str)), number=1, repeat=3, timer=time.thread_time
            )
        )

    sentence = 'He said "no" to me. '
    assert seconds([sentence * 4000]) < 3 * seconds([sentence] * 4000)
