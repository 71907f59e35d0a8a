"""A small document of each format, and what in it must survive a translation."""

import re
from html.parser import HTMLParser

import polib
from markdown_it import MarkdownIt

CUES = """3
00:00:01,000 --> 00:00:02,500
The old man walks

4
00:00:02,600 --> 00:00:04,000
<i>his dog through the park.</i>

9
00:00:05,000 --> 00:00:06,000
- Is it raining?
- No.
"""
SAMPLES = {
    ".srt": CUES,
    ".vtt": "WEBVTT\n\nNOTE the dog\n\n"
    + CUES.replace(",", ".").replace("06.000", "06.000 line:0"),
    ".po": r"""# A comment
msgid ""
msgstr ""
"Content-Type: text/plain; charset=CHARSET\n"

#: a.py:1
msgid "Open the \"red\" door.\n"
msgstr ""

msgid "Done already"
msgstr "Schon da"

#, python-format
msgid "%d dog runs."
msgid_plural "%d dogs run."
msgstr[0] ""
msgstr[1] ""
""",
    ".md": """---
title: A page
---
# The first day

A **small dog** runs to
[the house](http://a.b/c_d) with `my code`.

```python
print(dog)
```

> The children play in [the garden].

- [x] The water is cold.

| A cat | A bird |
| --- | --- |

[the garden]: http://garden
""",
    ".html": """<!DOCTYPE html>
<html><head><title>The first day</title><script>var dog = 1 < 2;</script></head>
<body><p title="a dog">A <b>small dog</b> runs to
<a href="a?b&amp;c">the house</a> &amp; sleeps.</p>
<ul><li>Run <code>my code</code> now.<li><span translate="no">Dog Inc</span> is open.</ul></body></html>
""",
}


def of_subtitles(text):
    blocks = re.split(r"(?:\r?\n){2,}", text.strip())
    return [block.splitlines()[:2] for block in blocks], re.findall(r"</?[a-z]>|\{\\an8\}", text)


def of_catalogue(text):
    return [
        (e.msgctxt, e.msgid, e.occurrences, e.flags, list(e.msgstr_plural))
        for e in polib.pofile(text)
    ]


def of_html(text):
    parser, seen = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: seen.append((tag, attributes))
    parser.handle_endtag = parser.handle_comment = seen.append
    parser.feed(text)
    return seen, re.findall(r"<(code|pre|script)>(.*?)</\1>", text, re.DOTALL)


def of_markdown(text):
    return of_html(MarkdownIt().enable("table").render(text))


STRUCTURE = {
    ".srt": of_subtitles,
    ".vtt": of_subtitles,
    ".po": of_catalogue,
    ".md": of_markdown,
    ".html": of_html,
}
