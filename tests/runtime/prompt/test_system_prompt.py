import pytest

from agent_entry.runtime.prompt import wording
from agent_entry.runtime.prompt.instructions import CHARACTER_HEADING, fingerprint
from agent_entry.runtime.prompt.layers import join
from agent_entry.runtime.prompt.platform import PiText
from tests.support.bot import write

PARTS = {
    "profile": "Profile\n\nשלום",
    "character": f"{CHARACTER_HEADING}\nWarm.",
    "space": " Space\n",
}
KNOWN = {name: fingerprint(text).model_dump() for name, text in PARTS.items()}


def host_layers(bot, text, **env):
    layers = bot.layers(MERCURY_EXT_SYSTEM_PROMPT=text, **env).values()
    return [layer for layer in layers if layer.id.startswith("host.")]


@pytest.mark.parametrize("extensions", [[], ["One\n\nTwo"]])
def test_known_boundaries_split_the_hosts_text_without_changing_it(bot, extensions):
    text = "\n\n".join([*extensions, *PARTS.values()])
    layers = host_layers(bot, text, HOST_PROMPT_PARTS=KNOWN)
    assert [layer.text for layer in layers] == [*extensions, *PARTS.values()]
    assert join(layers, "system") == text


def test_boundaries_that_do_not_match_leave_the_text_whole(bot):
    text = "\n\n".join(PARTS.values()).replace("Profile", "Another")
    (layer,) = host_layers(bot, text, HOST_PROMPT_PARTS=KNOWN)
    assert (layer.id, layer.text) == ("host.prompt", text)
    assert "does not match" in str(layer.notices[0])


def test_a_character_without_boundaries_is_not_taken_for_extension_text(bot):
    (layer,) = host_layers(bot, PARTS["character"], HOST_PROMPT_PARTS={}, PERSONA_EXCLUSIVE="true")
    assert "left whole" in str(layer.notices[-1])


@pytest.mark.parametrize("sent", [PARTS, ["profile", "space"]], ids=["by-us", "by-the-host"])
def test_an_exclusive_persona_has_no_character(bot, sent):
    text = "\n\n".join(PARTS[name] for name in sent)
    layers = host_layers(bot, text, HOST_PROMPT_PARTS=KNOWN, PERSONA_EXCLUSIVE="true")
    assert [layer.id for layer in layers if layer.sent] == ["host.profile", "host.space"]


def test_the_fullest_platform_layer_is_within_3600_characters(bot):
    write(bot.root / "docs/README.md", "Mercury")
    bot.payload["anchorMessages"] = [{"role": "assistant", "content": "Earlier."}]
    platform = [layer for layer in bot.layers().values() if layer.id.startswith("platform.")]
    assert [layer.sent for layer in platform] == [True] * 12
    assert len(join(platform, "system").replace(f"{bot.root}/docs", "/docs/mercury")) <= 3600


@pytest.mark.parametrize("tools", [(), ("read",)])
def test_every_caller_is_told_what_is_delivered(bot, tools):
    system = join(bot.snapshot(CALLER_PERMISSIONS="").layers(PiText(tools)), "system")
    assert "`NO_REPLY` alone" in system
    assert "Only your last message is delivered" in system


def test_a_gated_section_does_not_advise_widening_a_role(bot):
    bot.payload["callerRole"] = "member"
    reason = bot.layers()["platform.moderation"].reason
    assert "lacks mutes.mute" in reason
    assert "role.member" not in reason


def test_wording_with_a_missing_value_is_an_error():
    with pytest.raises(KeyError, match="docs"):
        wording.say("platform/identity", name="Mercury")


def test_the_platform_text_says_that_a_promise_needs_a_task(bot):
    text = bot.layers()["platform.run_budget"].text
    assert "Nothing happens after your reply unless a task is scheduled" in text
