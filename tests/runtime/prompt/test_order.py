"""PROMPT_ORDER=cache."""

import json
import re

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.runtime.prompt.layers import render, shared_start
from agent_entry.runtime.prompt.platform import PiText
from tests.support.people import call_json

PI = PiText(("read",), "Preamble.", "<model>m</model>")


@pytest.fixture
def group(bot):
    bot.payload |= {
        "members": [{"id": name, "name": name.title(), "role": "member"} for name in "zmb"],
        "messages": [{"role": role, "content": "Earlier."} for role in ("user", "ambient")],
        "preferences": [{"key": "units", "value": "km"}],
        "callerId": "z",
        "callerRole": "member",
    }
    bot.payload["members"][1]["role"] = "admin"
    bot.write("AGENTS.md", "Be brief.")
    bot.write("MEMORY.md", "We meet at the bridge.")
    bot.write(".pi/skills/a/SKILL.md", "---\ndescription: Paces\n---\n")
    bot.write("knowledge/episodes/a.md", "---\nstatus: active\nkeywords: run\nsummary: s\n---\n")
    for name in "zmb":
        bot.write(f"knowledge/members/{name}.md", f"About {name}.")
    return bot


def layers(bot, order="cache", **env):
    return bot.snapshot(PROMPT_ORDER=order, **env).layers(PI)


def as_an_admin_replying(bot):
    bot.payload |= {"callerId": "m", "callerRole": "admin", "prompt": "Will B run?"}
    bot.payload["anchorMessages"] = [{"role": "assistant", "content": "Earlier."}]
    bot.payload["attachments"] = [{"path": "inbox/a.pdf"}]


def test_the_same_layers_are_sent_the_most_stable_first(group):
    as_an_admin_replying(group)
    ordered, default = layers(group), layers(group, "default")
    assert {b.id: sorted(b.text.split("\n")) for b in ordered if b.sent} == {
        b.id: sorted(b.text.split("\n")) for b in default if b.sent
    }
    system, user = render(ordered)
    last = re.findall("\n## (.*)", system.partition(PI.ending)[2])
    assert last == ["Memory", "Character", "Moderation"]
    assert re.findall(r"(?:\A|\n\n)<?(\w+)", user) == [
        *("episodic_memory", "preferences", "members", "member_notes", "history"),
        *("ambient_messages", "active_episodes", "attachments", "caller", "run_budget"),
        *("The", "reply_anchor", "Will"),
    ]
    assert user.count("<caller") == 1


def test_the_shared_start_is_the_same_for_every_caller_and_message(group):
    member = layers(group)
    as_an_admin_replying(group)
    admin = layers(group)
    start = shared_start(member)
    assert start == shared_start(admin)
    assert PI.ending in start.system
    assert start.system.endswith("</skill>")
    assert start.user.endswith("About z.\n</member_note>\n</member_notes>")
    assert all(map(str.startswith, render(admin), start))
    # An admin's prompt only adds to a member's, but for the member's last section, on the network.
    assert render(admin).system.startswith(render(member).system.partition("\n\n## Network")[0])
    assert shared_start(layers(group, "default")) == ("", "")


def test_what_depends_on_the_caller_is_not_shared(group):
    assert shared_start(layers(group, MEMBER_NOTES="mentioned")).user.endswith("</members>")
    group.write("knowledge/members/z.md", "x" * 5900)
    assert shared_start(layers(group)).user.endswith("</members>")
    del group.payload["members"]
    assert shared_start(layers(group)).user.endswith("</preferences>")


def test_the_report_equals_the_wire_which_is_marked_where_sharing_ends(group):
    as_an_admin_replying(group)
    group.env["PROMPT_ORDER"] = "cache"
    group.write_input()
    with ScriptedModel(in_order(Step("Fine."))) as model:
        report = call_json("inspect", env=group.environ(model))
        body = group.run_against(model).requests[0].body
    system, user = body["system"], body["messages"][0]["content"]

    def whole(text):
        return re.sub("<run_budget>It is .*", "", text)

    assert "".join(part["text"] for part in system) == report["system"]
    assert whole("".join(part["text"] for part in user)) == whole(report["user"])
    assert (system[0]["text"][-6:], user[0]["text"][-15:]) == ("skill>", "</member_notes>")
    assert "cache_control" in system[0].keys() & user[0].keys()
    assert json.dumps(body).count('"cache_control"') <= 4
