import pytest

from agent_entry.runtime.prompt.files import Unreadable
from agent_entry.runtime.prompt.frontmatter import parse
from agent_entry.runtime.text import YamlError, parse_yaml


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
        ('description: "\\ud83d\\ude00"', "😀"),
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


def test_an_alias_repeats_its_latest_anchor():
    assert parse("---\na: &twice 1\nb: &twice 2\nc: *twice\n---").text("c") == "2"


LAUGHS = "a0: &a0 [ha]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(50))


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (LAUGHS, "aliases"),
        (CHAIN, "over 32 deep"),
        ("a: &a [*a]\n", "no anchor"),
        ("a:\n" + "- " * 200_000 + "x\n", "over 32 deep"),
        ("a: " + "{b: " * 100_000 + "\n", "over 32 deep"),
        ("a: é\nb: [\x07]\n", "line 3: it has a control character"),
    ],
    ids=["laughs", "chain", "cycle", "lists", "maps", "control"],
)
def test_a_header_past_the_bounds_costs_only_its_own_file(bot, header, cause):
    source = str(bot.write(".pi/skills/a/SKILL.md", f"---\n{header}---\n"))
    layer = bot.layers()["skill.a"]
    assert (layer.source, layer.decision, layer.why.fault) == (source, "excluded", True)
    assert cause in layer.reason


def test_yaml_gives_texts_and_their_lines():
    lines = {}
    value = parse_yaml("---\ntests:\n- a: no\n\n  b: [007]\n---\n", lines)
    assert value == {"tests": [{"a": "no", "b": ["007"]}]}
    assert (lines["tests",], lines["tests", 0], lines["tests", 0, "b", 0]) == (2, 3, 5)
    assert parse_yaml("# nothing\n") is None
    with pytest.raises(YamlError, match="line 2: a second document"):
        parse_yaml("a: b\n---\nc: d\n")
