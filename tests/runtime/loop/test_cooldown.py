"""A model that was down goes last for a while."""

import json
import os

import pytest

from agent_entry.cli.image.scripted import Step
from agent_entry.runtime.loop import cooldown
from tests.support.bot import FIRST, OPUS, SPARE, by_model, write

NOW = 1_800_000_000


def test_the_next_message_skips_a_dead_model_and_returns_to_it_if_it_must(bot, pi):
    counting = write(bot.root / "pi", f'#!/bin/sh\necho >> {bot.workspace}/boots\nexec {pi} "$@"\n')
    counting.chmod(0o755)
    bot.env |= {"MODEL_CHAIN": [OPUS, SPARE], "MODEL_RETRY_MAX_PER_LEG": 0, "TRACE_RUNS": "on"}
    dead = by_model(spare=[Step("Spare.")], others=[Step("Down", status=503)])
    assert bot.run(script=dead).models == ["claude-opus-4-8", "spare"]
    assert json.loads((bot.io / "trace.jsonl").read_text().splitlines()[-1])["changed"] == []

    second = bot.run(script=dead, PI_BIN=counting)
    assert (second.models, "Tried last" in second.notices) == (["spare"], True)
    assert (bot.workspace / "boots").read_text() == "\n"

    back = by_model(spare=[Step("Gone", status=404)], others=[Step("Back.")])
    assert bot.run(script=back).models == ["spare", "claude-opus-4-8"]
    assert not (bot.workspace / cooldown.FILE).exists()


def test_the_file_can_add_no_model(bot):
    cooldown.remember(
        bot.workspace, os.stat(bot.root).st_mtime, {"scripted/first": None, "x/y": 9}, ""
    )
    ran = bot.run(MODEL_CHAIN=[FIRST])
    assert (ran.models, ran.notices.count("Tried last")) == (["first"], 0)


@pytest.mark.parametrize(("asked", "seconds"), [(None, 300), (20, 20), (86_400, 900)])
def test_it_lasts_as_the_provider_asks_within_limits(tmp_path, asked, seconds):
    cooldown.remember(tmp_path, NOW, {"a/b": asked}, up="c/d")
    assert cooldown.cooling(tmp_path, NOW + seconds - 1) == {"a/b": NOW + seconds}
    assert cooldown.cooling(tmp_path, NOW + seconds) == {}


@pytest.mark.parametrize(
    "content",
    [
        *("", "[]", "[" * 60_000, '{"version": 1, "until": []}'),
        *(f'{{"version": 1, "until": {{"a/b": {until}}}}}' for until in (NOW + 901, "NaN", "{}")),
        f'{{"version": 2, "until": {{"a/b": {NOW + 9}}}}}',
    ],
    ids=lambda content: content[:45],
)
def test_what_the_agent_may_have_written_is_ignored(tmp_path, content):
    write(tmp_path / cooldown.FILE, content)
    assert cooldown.cooling(tmp_path, NOW) == {}


@pytest.mark.parametrize("plant", [os.mkfifo, os.mkdir, lambda path: os.symlink("other", path)])
def test_what_stands_in_its_place_is_neither_waited_for_nor_followed(tmp_path, plant):
    record = json.dumps({"version": 1, "until": {"a/b": NOW + 9}})
    other = write(tmp_path / "other", record)
    plant(tmp_path / cooldown.FILE)
    assert cooldown.cooling(tmp_path, NOW) == {}
    cooldown.remember(tmp_path, NOW, {"c/d": None}, "")
    assert other.read_text() == record
