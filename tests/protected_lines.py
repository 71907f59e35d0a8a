"""Lines with spans that a translation must keep, for Hypothesis to draw."""

from hypothesis import strategies as st

# None is a part of another, so each can be counted in a translation.
SPANS = [
    *("{name}", "{{count}}", "%s", "%(user)d", "$HOME", "<b>", "</i>", '<a href="x.html">', "<br>"),
    *("https://example.org/~a/b-c?d=2", "front.desk@example.com", "`rm -r it`", "max_length"),
    *(
        "/usr/local/bin",
        "9081726354",
        "2024-03-05",
        "+49 30 555 0199",
        "Dvořák",
        "Łódź",
        "👍",
        "東京",
    ),
]
SENTENCES = ["We have seen two red stars.", "He has found ten blue circles!", "OK", "GO AWAY", ""]


@st.composite
def _line(draw):
    words = " ".join(draw(st.lists(st.sampled_from(SENTENCES), min_size=1, max_size=2))).split()
    for span in draw(st.lists(st.sampled_from(SPANS), min_size=1, max_size=4)):
        words.insert(draw(st.integers(0, len(words))), span)
    return " ".join(words)


protected_lines = st.lists(_line(), min_size=8, max_size=8)


def assert_spans_are_kept(model, lines, **options):
    for line, found in zip(lines, model.translate(lines, **options), strict=True):
        assert [found.count(span) for span in SPANS] == [line.count(span) for span in SPANS], found
