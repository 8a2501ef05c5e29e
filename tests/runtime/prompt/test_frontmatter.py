import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from agent_entry.runtime.prompt.files import Unreadable
from agent_entry.runtime.prompt.frontmatter import parse, read_fields
from agent_entry.runtime.text import YamlError, parse_yaml

PROSE = ("summary", "keywords")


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
        ("description:\n  - unevenly\n- indented", "unevenly, indented"),
        ("description: see #42", "see"),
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
    header = "summary: See ticket #42 today\nkeywords: a, #general, b # why\nstatus: active #new"
    document = parse(f"---\n{header}\n---", PROSE)
    assert document.text("status") == "active"
    assert document.text("summary") == "See ticket #42 today"
    assert document.items("keywords") == ["a", "#general", "b"]


def test_an_episodes_uneven_list_keeps_its_items_and_its_quoted_text_stays():
    header = "keywords:\n- a\n  - b\nsummary: |\n  c:\n  - d\n    - e #f"
    fields = parse(f"---\n{header}\n---", PROSE).fields
    assert fields == {"keywords": ["a", "b"], "summary": "c:\n- d\n  - e #f\n"}


NESTED = "metadata:\n  requires:\n    bins:\n      - curl\n      - jq\n"


@pytest.mark.parametrize(
    "header",
    [
        f"description: Weather\n{NESTED}",
        f"description: Use when: asked\n{NESTED}",
        "description: |\n  Steps:\n  - one\n  - two\n",
    ],
)
def test_a_skill_with_a_nested_list_is_listed(bot, header):
    bot.write(".pi/skills/a/SKILL.md", f"---\n{header}---\n")
    assert bot.layers()["skill.a"].sent


KEYS = st.sampled_from(["name", "description", "summary", "keywords", "metadata", "bins", "a-b"])
PIECES = [
    "curl",
    "a b",
    ":",
    ": ",
    ":\n",
    "\n",
    "- ",
    "\n- x",
    " #1",
    "'",
    '"',
    "\t",
    "\xa0",
    "é😀",
]
TEXTS = st.lists(st.sampled_from([*PIECES, "\\ud83d", "`", "*", "---"]), max_size=5).map("".join)
LISTS = st.lists(st.sampled_from(["curl", "jq", "a b"]), min_size=2, max_size=3)
VALUES = st.recursive(
    TEXTS | LISTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


class Indenting(yaml.SafeDumper):
    """Indents a list under its key, as people do."""

    def increase_indent(self, flow=False, indentless=False):
        return super().increase_indent(flow, False)


@given(
    st.dictionaries(KEYS, VALUES, min_size=1, max_size=4),
    st.sampled_from([2, 4]),
    st.sampled_from([20, 80]),
)
def test_a_valid_header_is_read_as_pyyaml_reads_it(fields, indent, width):
    styles = [{}, {"default_style": "|"}, {"default_style": ">"}, {"default_flow_style": None}]
    for dumper in (yaml.SafeDumper, Indenting):
        for style in styles:
            layout = {"indent": indent, "width": width, "allow_unicode": True} | style
            header = yaml.dump(fields | {"z": [["x"]]}, Dumper=dumper, **layout)
            header += "note: plain #comment\nlast:\n- one\n  - item\n"
            assert read_fields(header, 1) == yaml.load(header, yaml.BaseLoader)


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
