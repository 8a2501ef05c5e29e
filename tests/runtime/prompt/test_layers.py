"""A layer holds one owner's text, and its record is enough to rebuild the prompt."""

import json

import pytest

from agent_entry.cli.traces.recorded import kind_of, layers_from
from agent_entry.runtime.prompt.layers import render, without
from agent_entry.runtime.prompt.platform import PiText
from tests.support.people import TRACE_V1

SKILL = "---\ndescription: Does a thing\n---\n"
EPISODE = "---\nstatus: active\nkeywords: [run]\nsummary: We run.\n---\n"
# A file, its layer, and a neighbour on either side where there can be one.
FILES = {
    "instructions.space": ("Be brief.", "AGENTS.md", "../../global/AGENTS.md"),
    "skill.m": (SKILL, *(f".pi/skills/{name}/SKILL.md" for name in "maz")),
    "episode.m": (EPISODE, *(f"knowledge/episodes/{name}.md" for name in "maz")),
    "member_note.m": ("Runs fast.", *(f"knowledge/members/{name}.md" for name in "maz")),
}


@pytest.fixture
def full(bot):
    bot.payload["members"] = [{"id": name} for name in "amz"]
    for text, *paths in FILES.values():
        for path in paths:
            bot.write(path, text)
    return list(bot.layers().values())


@pytest.mark.parametrize("layer_id", FILES)
def test_a_files_layer_holds_its_own_text_whatever_its_neighbours(bot, layer_id):
    bot.payload["members"] = [{"id": name} for name in "amz"]
    text, path, *neighbours = FILES[layer_id]
    bot.write(path, text)
    before = bot.layers()
    for neighbour in neighbours:
        bot.write(neighbour, text)
    after = bot.layers()

    assert len(after) == len(before) + len(neighbours)
    assert {name: after[name] for name in before} == before
    opening, closing = (layer for layer in after.values() if layer.wraps)
    assert (opening.kind.owner, closing.kind.owner) == ("agent image", "agent image")
    assert closing.text[2:] in opening.text
    assert closing.text[2:] not in after[layer_id].text


def test_every_layer_has_a_kind_that_its_id_would_give(full):
    assert [layer.record()["kind"] for layer in full] == [kind_of(layer.id) for layer in full]


def test_a_wrapper_stays_whole_until_it_is_empty(full):
    records = [layer.record() for layer in full]
    some = render(without(full, {"skill.a", "skill.z", "wrapper.skill"})).system
    assert "<available_skills>\n  <skill>\n    <name>m</name>" in some
    assert some.endswith("m/SKILL.md</location>\n  </skill>\n</available_skills>")
    none = render(without(full, {"skill.a", "skill.m", "skill.z"})).system
    assert none.endswith("</project_context>")
    assert [layer.record() for layer in full] == records


def test_a_model_without_tools_leaves_the_snapshot_as_it_was(bot, full):
    snapshot = bot.snapshot()
    assert "available_skills" not in render(snapshot.layers(PiText(()))).system
    assert "available_skills" in render(snapshot.layers(PiText(("read",)))).system


def test_records_rebuild_the_prompts(full):
    records = [layer.record() for layer in full]
    assert render(layers_from(records)) == render(full)
    assert [layer.record() for layer in layers_from(records)] == records


def test_a_version_1_trace_rebuilds_its_prompts_with_the_wrappers_apart():
    lines = [json.loads(line) for line in TRACE_V1.read_text().splitlines()]
    context, request = (next(x for x in lines if x["event"] == e) for e in ("context", "request"))
    layers = {layer.id: layer for layer in layers_from(context["blocks"])}
    assert render(list(layers.values())) == (request["system"], request["user"])
    assert layers["wrapper.skill"].text.startswith("When a task fits")
    assert layers["skill.pace"].text.startswith("  <skill>")
    assert layers["skill.weather"].text.endswith("</skill>")
