import re

import pytest

from agent_entry.runtime.prompt.layers import estimate_tokens, join


def rows(*contents, role="user"):
    return [{"role": role, "content": content} for content in contents]


@pytest.mark.parametrize(
    "env",
    [
        {"TZ": "Australia/Sydney", "DEFAULT_TIMEZONE": "UTC"},
        {"DEFAULT_TIMEZONE": "Australia/Sydney"},
    ],
)
def test_the_clock_is_local(bot, env):
    assert (
        "Friday 16 January 2026, 01:30 (Australia/Sydney)" in bot.layers(**env)["run_budget"].text
    )


@pytest.mark.parametrize("zone", ["Mars/Base", "../../etc/passwd", "Europe", "x" * 999])
def test_any_unknown_zone_gives_utc(bot, zone):
    assert "Thursday 15 January 2026, 14:30 (UTC)" in bot.layers(TZ=zone)["run_budget"].text


def test_history_keeps_the_newest_turns(bot):
    bot.payload["messages"] = rows(*(f"turn {n} " + "x" * 10_000 for n in range(50)))
    layer = bot.layers()["history"]
    assert re.findall(r"<user>turn (\d+)", layer.text) == [str(n) for n in range(11, 50)]
    assert layer.text.startswith("<history>\n[11 turns left out]")
    assert (layer.decision, "11 turns" in layer.reason) == ("clipped", True)


@pytest.mark.parametrize("huge", ["x" * 500_000, "&" * 200_000], ids=["plain", "escaped"])
def test_one_huge_turn_is_clipped_and_its_neighbours_stay(bot, huge):
    bot.payload["messages"] = rows("before", huge, "after")
    layer = bot.layers()["history"]
    assert re.search(r"before.*\[… cut\].*after", layer.text, re.DOTALL)
    assert len(layer.text) <= 400_000
    assert layer.decision == "clipped"


def test_a_long_turn_within_the_budget_is_whole(bot):
    bot.payload["messages"] = rows("ש" * 150_000)
    assert bot.layers()["history"].text.count("ש") == 150_000


def test_ambient_messages_have_their_own_budget(bot):
    bot.payload["messages"] = rows(*map(str, range(40)), "y" * 5000, role="ambient")
    layers = bot.layers()
    *short, long = re.findall("<message>(.*)</message>", layers["ambient"].text)
    assert (short, len(long)) == ([str(n) for n in range(11, 40)], 4096)
    assert "history" not in layers


def test_members_are_bounded_with_the_caller_first(bot):
    members = [{"id": f"u{n}", "name": f"N{n}", "role": "member"} for n in range(600)]
    bot.payload["members"] = [*members, {"platformUserId": "api:alice", "role": "member"}]
    text = bot.layers()["members"].text
    assert text.startswith('<members>\n<member id="api:alice" name="Alice" role="admin" />')
    assert text.count("<member ") == 500
    assert "[101 more members left out]" in text


def test_notes_put_the_caller_first_then_those_named(bot):
    people = {"wa/1": "Bob", "wa/2": "Carmel Levi", "wa:3@host": "Eve", "api:alice": "Alice"}
    bot.payload["members"] = [{"id": id, "displayName": name} for id, name in people.items()]
    bot.payload["prompt"] = "Is carmel coming with @3?"
    for id, name in people.items():
        bot.write(f"knowledge/members/{id.replace('/', '_')}.md", f"<b>{name}</b> " + "x" * 2500)
    bot.write("knowledge/members/left.md", "Has left.")
    notes = {id[12:]: layer for id, layer in bot.layers().items() if id.startswith("member_note.")}
    assert [(id, layer.decision) for id, layer in notes.items()] == [
        ("api:alice", "included"),
        ("wa/2", "included"),
        ("wa:3@host", "clipped"),
        ("wa/1", "excluded"),
        ("left", "excluded"),
    ]
    element = [b for b in bot.layers().values() if "member_note" in (b.kind.name, b.wraps)]
    sent = join(element, "user")
    assert len(sent) <= 6000
    assert "<b>Alice</b>" in sent
    assert "[1 more note left out]" in sent


@pytest.mark.parametrize(
    ("host_path", "inside"),
    [
        (".mercury/spaces/main/inbox/a.pdf", "inbox/a.pdf"),
        ("/srv/spaces/main/.mercury/spaces/main/inbox/sub/a.pdf", "inbox/sub/a.pdf"),
        ("C:\\bot\\.mercury\\spaces\\main\\inbox\\a.pdf", "inbox/a.pdf"),
        ("/spaces/main/inbox/../../../etc/passwd", "inbox/passwd"),
    ],
)
def test_an_attachments_path_is_mapped_into_the_workspace(bot, host_path, inside):
    bot.payload["attachments"] = [{"path": host_path}]
    assert f'path="{bot.workspace}/{inside}"' in bot.layers()["attachments"].text


def test_other_scripts_weigh_more_than_latin():
    assert [estimate_tokens(letter * 100) for letter in "aש锅"] == [25, 70, 115]


@pytest.mark.parametrize(
    ("setting", "sent"),
    [(None, "Alice Cleo Bob"), ("mentioned", "Alice Cleo"), ("Caller", "Alice")],
)
def test_member_notes_says_whose_notes_are_sent(bot, setting, sent):
    people = {"b": "Bob", "c": "Cleo", "api:alice": "Alice"}
    bot.payload["members"] = [{"id": id, "name": name} for id, name in people.items()]
    bot.payload["prompt"] = "Did Cleo call about the lift?"
    for id, name in people.items():
        bot.write(f"knowledge/members/{id}.md", f"{name} owes 40.")
    layers = bot.layers(MEMBER_NOTES=setting)
    user = join(layers.values(), "user")
    assert re.findall(r"(\w+) owes", user) == sent.split()
    assert "left out" not in user
    assert ("MEMBER_NOTES" in layers["member_note.b"].reason) == bool(setting)


def test_a_speaker_names_the_first_user_row_before_the_next_entry(bot):
    start = 1_768_487_400_000
    stored = {0: "user", 10: "user", 11: "assistant", 12: "user", 31: "ambient", 32: "user"}
    bot.payload["messages"] = [
        {"role": role, "content": f"at {ms}", "createdAt": start + ms}
        for ms, role in stored.items()
    ]
    speakers = [
        {"at": start + 30, "id": "c", "name": 'Cleo "C"'},
        {"at": start + 10, "id": "a", "name": None},
        {"at": start + 20, "id": "b", "name": "Stopped before the row was stored"},
        {"name": "No time"},
        "junk",
    ]
    assert re.findall("<user.*", bot.layers(HISTORY_SPEAKERS=speakers)["history"].text) == [
        "<user>at 0</user>",
        '<user id="a">at 10</user>',
        "<user>at 12</user>",
        '<user name="Cleo &quot;C&quot;" id="c">at 32</user>',
    ]


def test_an_earlier_turn_lists_its_attachments(bot):
    plan = {"path": ".mercury/spaces/main/inbox/plan.pdf", "type": "document"}
    bot.payload["messages"] = [
        {"role": "user", "content": "One", "attachments": [plan, 7]},
        {"role": "user", "content": "Odd", "attachments": "none"},
        {"role": "user", "content": "Many", "attachments": [plan] * 12},
    ]
    layer = bot.layers()["history"]
    listed = f'<attachment type="document" path="{bot.workspace}/inbox/plan.pdf" />\n'
    assert f"<user>One</user>\n{listed}</turn>\n<turn>\n<user>Odd</user>\n</turn>" in layer.text
    assert f"<user>Many</user>\n{listed * 10}[2 more attachments left out]" in layer.text
    assert layer.decision == "clipped"


def test_a_long_member_note_keeps_both_ends(bot):
    lines = [f"- fact {number}" for number in range(9000)]
    bot.write("knowledge/members/api:alice.md", "\n".join(lines))
    note = bot.layers()["member_note.api:alice"]
    assert (note.decision, len(note.text) <= 6000) == ("clipped", True)
    assert note.text.index("- fact 0\n") < note.text.index("[… cut]") < note.text.index(lines[-1])


def test_a_stored_silence_is_shown_as_one(bot):
    bot.payload["messages"] = [
        {"role": "user", "content": "Check the backup."},
        {"role": "assistant", "content": ""},
    ]
    assert '</user>\n<assistant silent="true" />\n</turn>' in bot.layers()["history"].text


def test_a_name_with_an_ending_is_another_persons(bot):
    bot.payload["members"] = [{"id": "api:anna", "name": "Anna"}]
    bot.write("knowledge/members/api:anna.md", "Has asthma.")
    for prompt, sent in (("Is Ánna in?", True), ("Is Annabel in?", False)):
        bot.payload["prompt"] = prompt
        assert bot.layers(MEMBER_NOTES="mentioned")["member_note.api:anna"].sent == sent


@pytest.mark.parametrize(
    ("name", "naming", "not_naming"),
    [
        ("The Boss", "Ask the boss", "The park is near the river"),
        ("La Jefa", "¿Viene la jefa?", "Nos vemos en la plaza"),
        ("🌸 Noa 🌸", "Is Noa in?", "Spring is here 🌸"),
        ("⚽Dani⚽ Levi", "did dani call", "⚽ tonight?"),
        ("Dr. Maya Cohen", "Ask Maya", "I saw a dr today"),
        ("J. Okafor", "Okafor has the key", "Row J is ours"),
        ("小明", "小明来吗", "小心一点"),
        ("Theo Boss", "Is Theo in?", "The boss is out"),
        ("🦊", "Is 🦊 in?", "Is the fox in?"),
    ],
)
def test_a_member_is_named_by_their_name_and_not_by_its_decoration(bot, name, naming, not_naming):
    bot.payload["members"] = [{"id": "api:7", "name": name}]
    bot.write("knowledge/members/api:7.md", "Has asthma.")
    for prompt in (naming, not_naming):
        bot.payload["prompt"] = prompt
        assert ("asthma" in bot.prompts(MEMBER_NOTES="mentioned").user) == (prompt == naming)
