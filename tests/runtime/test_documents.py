import html
import re

import polib
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_rcnn_tx as krt
from keras_rcnn_tx.cli import main
from keras_rcnn_tx.runtime.documents import translated_document
from tests.documents import SAMPLES, STRUCTURE

WORDS = st.sampled_from(
    ["dog", "runs.", "Größe", "a", "1,5", "it's", "(so)", "猫が", "x<y", "R&D", "{x1}", "<1>"]
)
PROSE = st.lists(WORDS, min_size=1, max_size=5).map(" ".join)


def joined(parts, separator=" ", most=4):
    return st.lists(parts, min_size=1, max_size=most).map(separator.join)


def filled(templates, inner):
    return st.builds(str.replace, st.sampled_from(templates), st.just("@"), inner)


def subtitles(head, timing, escape):
    rows = joined(
        filled(["@", "<i>@</i>", "- @", "so <b>@</b> on", "{\\an8}@"], PROSE.map(escape)), "\n", 2
    )
    cues = st.lists(rows, min_size=1, max_size=4)
    return cues.map(
        lambda own: (
            head
            + "".join(f"{7 + n}\n{timing.format(n, n + 1)}\n{cue}\n\n" for n, cue in enumerate(own))
        )
    )


def message(number, text, is_plural):
    start = f'#: a.py:{number}\nmsgctxt "{number}"\nmsgid "{polib.escape(text)}"\n'
    return start + (
        'msgid_plural "%d dogs"\nmsgstr[0] "Hund"\nmsgstr[1] ""\n"Hunde"\n'
        if is_plural
        else 'msgstr "da"\n'
    )


MARKDOWN_LINE = joined(
    filled(
        ["@", "*@*", "**@**", "`@`", '[@](http://a.b/c_d "t")', "![@](a.png)", "[dog]", "a\\*b"],
        PROSE,
    )
)
HTML_LINE = joined(
    filled(
        ["@", "<b>@</b>", '<a href="a?b&amp;c">@</a>', "<code>@</code>", "<br/>", "@\n"],
        PROSE.map(html.escape),
    )
)
DOCUMENTS = {
    ".srt": subtitles("", "00:00:0{},000 --> 00:00:0{},000", str),
    ".vtt": subtitles(
        "WEBVTT\n\nNOTE a note\n\n", "00:0{}.000 --> 00:0{}.000 align:start", html.escape
    ),
    ".po": st.lists(st.tuples(PROSE, st.booleans()), min_size=1).map(
        lambda rows: "\n".join(message(n, *r) for n, r in enumerate(rows))
    ),
    ".md": joined(
        filled(
            [
                "@",
                "## @",
                "- @\n  more words",
                "> @  \n> again",
                "```\n@\n```",
                "| a | b |\n|---|---|\n| @ | dog |",
            ],
            MARKDOWN_LINE,
        ),
        "\n\n",
    ).map(lambda text: f"{text}\n\n[dog]: http://dog\n"),
    ".html": joined(
        filled(
            ["<p>@</p>", "<li class=a>@", "<pre>@</pre>", "<script>a<b</script>@", "<!-- c -->@"],
            HTML_LINE,
        ),
        "\n",
    ),
}


def meddling(lines):
    """Add words and every format's special characters, and keep the stand-ins."""
    return [
        re.sub(r"(?i)dog|runs", 'so <u> & *[x]_ "q" | --> \\\\ so', line) + " more"
        for line in lines
    ]


@pytest.mark.parametrize("suffix", DOCUMENTS)
@given(
    data=st.data(), line_end=st.sampled_from(["\n", "\r\n"]), mark=st.sampled_from(["", "\ufeff"])
)
@settings(max_examples=60, deadline=None)
def test_an_identity_translator_changes_nothing_and_any_other_no_structure(
    suffix, data, line_end, mark
):
    text = data.draw(DOCUMENTS[suffix]).replace("\n", line_end)
    assert translated_document(mark + text, suffix, list) == mark + text
    assert STRUCTURE[suffix](translated_document(text, suffix, meddling)) == STRUCTURE[suffix](text)


def test_a_tag_never_crosses_into_another_lines_tags():
    cues = ("Größe Größe", "<i>Größe</i>\nso <b>dog</b> on")
    text = "WEBVTT\n\n" + "".join(
        f"00:0{n}.000 --> 00:0{n + 1}.000\n{c}\n\n" for n, c in enumerate(cues)
    )
    assert STRUCTURE[".vtt"](translated_document(text, ".vtt", meddling)) == STRUCTURE[".vtt"](text)


def asked(text, suffix):
    lines = []
    translated_document(text, suffix, lambda own: lines.extend(own) or own)
    return lines


def shout(lines):
    return [
        re.sub(r"(?<![{%])\b[a-z]+", lambda word: word[0].upper(), line, flags=re.I)
        for line in lines
    ]


def test_a_sentence_over_two_cues_is_translated_whole_and_dealt_back():
    assert asked(SAMPLES[".srt"], ".srt") == [
        "The old man walks his dog through the park.",
        "Is it raining?",
        "No.",
    ]
    answers = {
        "The": "Der alte Mann führt seinen Hund durch den Park.",
        "Is ": "Regnet es?",
        "No.": "Nein.",
    }
    new = translated_document(
        SAMPLES[".srt"], ".srt", lambda lines: [answers[line[:3]] for line in lines]
    )
    assert "\nDer alte Mann führt\n\n" in new
    assert "\n<i>seinen Hund durch den Park.</i>\n" in new
    assert "\n- Regnet es?\n- Nein.\n" in new


def test_a_cue_is_never_left_empty():
    text = "1\n0:00:01,0 --> 0:00:02,0\nthank\nyou\n\n2\n0:00:02,0 --> 0:00:03,0\nvery much\n"
    new = translated_document(text, ".srt", lambda lines: ["danke"])
    assert new == text.replace("thank\nyou", "danke").replace("very much", "danke")


def test_markdown_keeps_code_links_and_front_matter():
    assert "A <1>small dog<2> runs to <3>the house<4> with {x5}." in asked(SAMPLES[".md"], ".md")
    new = translated_document(SAMPLES[".md"], ".md", shout)
    for kept in (
        "title: A page",
        "A **SMALL DOG** RUNS TO [THE HOUSE](http://a.b/c_d) WITH `my code`.",
        "print(dog)",
        "[THE GARDEN][the garden]",
        "| A CAT | A BIRD |",
        "- [x] THE WATER IS COLD.",
    ):
        assert kept in new


def test_html_keeps_attributes_and_code_and_escapes_the_rest():
    new = translated_document(
        SAMPLES[".html"], ".html", lambda lines: [f"{x} <&>" for x in shout(lines)]
    )
    assert (
        '<p title="a dog">A <b>SMALL DOG</b> RUNS TO <a href="a?b&amp;c">THE HOUSE</a>'
        " &amp; SLEEPS. &lt;&amp;&gt;</p>" in new
    )
    assert all(kept in new for kept in ("<code>my code</code>", "var dog", '"no">Dog Inc'))


def test_a_catalogue_gets_its_missing_translations_and_keeps_the_others():
    new = polib.pofile(translated_document(SAMPLES[".po"], ".po", shout))
    assert [entry.msgstr or entry.msgstr_plural for entry in new] == [
        'OPEN THE "RED" DOOR.\n',
        "Schon da",
        {0: "%d DOG RUNS.", 1: "%d DOGS RUN."},
    ]
    assert "UTF-8" in new.metadata["Content-Type"]


def test_a_passage_that_loses_its_markup_stays_and_is_named():
    notes = []
    assert (
        translated_document("a <b>dog</b>", ".html", lambda _: ["Hund"], notes.append)
        == "a <b>dog</b>"
    )
    assert "a <1>dog<2>" in notes[0]


@pytest.mark.long
def test_a_glossary_holds_with_any_model_and_in_a_document(
    translator, translator_file, tmp_path, capsysbinary
):
    terms = {"stars": "Himmelslichter", "We": "Ihr"}
    [line] = translator.translate(["We have seen two red stars at www.stars.org."], glossary=terms)
    assert [line.count(word) for word in ("Himmelslichter", "Ihr", "www.stars.org")] == [1, 1, 1]
    (tmp_path / "g.tsv").write_text("stars\tHimmelslichter\n")
    (tmp_path / "a.md").write_bytes(b"# We have seen two red stars.\r\n")
    arguments = [
        "translate",
        translator_file,
        tmp_path / "a.md",
        "--glossary",
        tmp_path / "g.tsv",
        "--beam",
        1,
    ]
    assert main(list(map(str, arguments))) == 0
    assert re.fullmatch(rb"# Wir .*Himmelslichter.*\r\n", capsysbinary.readouterr().out)
    with pytest.raises(krt.InputError, match="needs a term"):
        translator.translate(["A"], glossary={"a": ""})
