import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML, YAMLError

from agent_entry.context.files import Unreadable
from agent_entry.context.frontmatter import parse, simple_fields


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("description: Use when: asked", "Use when: asked"),
        ("description: Use when:\n  asked, or: told", "Use when: asked, or: told"),
        ('description: "Quoted": and more', '"Quoted": and more'),
        ("description: `gws` sends mail", "`gws` sends mail"),
        ("description: plain # a comment", "plain"),
        ("description: C# tools", "C# tools"),
        ("description: 'it''s'", "it's"),
        ('description: "caf\\u00e9 \\ud83d"', "café \ufffd"),
        ("description: |\n  two\n  lines", "two\nlines"),
        ("description:\ttabbed", "tabbed"),
        ("description:tight", "tight"),
        ("Description : no", "no"),
        ("description: 007", "007"),
        ("description: null", ""),
        ("description:\n  Next step: call", "Next step: call"),
        ("description:\n- unevenly\n  - indented", "unevenly, indented"),
        ("{description: flow}", "flow"),
        ("  description: indented", "indented"),
    ],
)
def test_a_value_is_read_as_it_was_meant(line, value):
    assert parse(f"---\n{line}\n---\nBody").text("description") == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Title", "no frontmatter"),
        ("---\na: b\n", "never ends"),
        ("\n---\na: b\nc: [d\n---", "line"),
        ("---\na: b\na: c\n---", "line 3"),
        ("---\n- a\n---", "name: value"),
        ("---\na: " + "[" * 9999 + "\n---", "brackets"),
    ],
)
def test_a_header_that_cannot_be_read_says_why(text, cause):
    with pytest.raises(Unreadable) as caught:
        parse(text)
    assert cause in caught.value.why.cause


def test_a_hashtag_in_an_episode_is_no_comment():
    document = parse("---\nsummary: See ticket #42 today\nkeywords: a, #general, b # why\n---")
    assert document.text("summary") == "See ticket #42 today"
    assert document.items("keywords") == ["a", "#general", "b"]


def test_the_yaml_librarys_warnings_do_not_reach_the_log(recwarn):
    assert parse("---\na: &twice 1\nb: &twice 2\n---").text("b") == "2"
    assert recwarn.list == []


WORD = st.text("ab1é ש-:#'\",[]{}?&*|>\\\xa0", max_size=5) | st.sampled_from(["a b", "'a'", '"a"'])
WORDS = st.lists(WORD, max_size=3)
VALUE = st.one_of(
    WORD.map(" {}".format),
    WORDS.map(lambda words: f" [{', '.join(words)}]"),
    st.tuples(st.sampled_from([">", ">-", "|", "|-", "|+"]), WORDS).map(
        lambda text: f" {text[0]}" + "".join(f"\n  {word}" for word in text[1])
    ),
    WORDS.map(lambda words: "".join(f"\n- {word}" for word in words)),
    WORDS.map(lambda words: "".join(f"\n  - {word}" for word in words)),
)


@settings(max_examples=1500)
@given(st.lists(st.tuples(st.sampled_from("kmn"), VALUE), max_size=2))
def test_the_quick_reader_agrees_with_the_yaml_library(entries):
    header = "".join(f"{name}:{value}\n" for name, value in entries)
    if (quick := simple_fields(header)) is not None:
        try:
            assert quick == (YAML(typ="base", pure=True).load(header) or {})
        except YAMLError:
            assert any(":" in value for _, value in entries), "only a stray colon is forgiven"
