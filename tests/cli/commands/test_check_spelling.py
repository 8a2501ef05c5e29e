"""What `check` says of a misspelt setting, and of a project without the companion."""

import pytest

from agent_entry.runtime.early_settings import PASSED_BY_COMPANION, VARIABLES
from tests.support.people import words
from tests.support.project import MAIN, skill

MISSES = {
    "MERCURY_AGENT_NETWROK": "AGENT_NETWORK",
    "MERCURY_AGENT_NETWROK_NAS": "AGENT_NETWORK_NAS",
    "MERCURY_AGENT_SECRET": "AGENT_SECRETS",
    "MERCURY_MAX_RUN_COST": "MAX_RUN_COST_USD",
    "MERCURY_MAX_DAILY_COST_USD": "MAX_DAY_COST_USD",
    "MERCURY_ALERTS_SPACE": "ALERT_SPACE",
    "MERCURY_trace_runs": "TRACE_RUNS",
    "MERCURI_AGENT_SANDBOX": "AGENT_SANDBOX",
}
OWN = (
    *("MERCURY_TRACE_ID", "MERCURY_DOCS_URL", "MERCURY_MEMBER_NAMES", "MERCURY_ALERT_EMAIL"),
    *("MERCURY_AGENT_ID", "MERCURY_AGENT_NAME", "MERCURY_TX", "MERCURY_MODEL_FALLBACK_PROVIDER"),
    *("MERCURY_AGENT_NETWORK_nas", "MERCURY_OPENAI_API_KEY", "MY_AGENT_NETWORK", "AGENT_SECRET"),
    "MERCURY_AGENT_WORK_DIR",
)


def causes(club, *names):
    club.write(".env", "".join(f"{name}=hunter2.test\n" for name in names))
    return [one["cause"] for one in club.findings() if "close to" in one["cause"]]


def test_a_near_miss_is_found_and_the_operators_own_variables_are_left_alone(club):
    assert causes(club, *MISSES, *OWN) == [
        f"{name} is not a setting, but it is close to MERCURY_{meant}."
        for name, meant in MISSES.items()
    ]


def test_every_setting_is_covered_and_none_is_taken_for_another(club):
    names = [name for name in PASSED_BY_COMPANION if len(name) > 2]
    found = causes(club, *(f"MERCURY_{name}X" for name in names))
    assert [cause.rpartition(" MERCURY_")[2] for cause in found] == [f"{name}." for name in names]
    club.write(".env", "".join(f"MERCURY_{name}=\n" for name in VARIABLES))
    assert "close to" not in words(club.command("check").stdout)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (f"{MAIN}/.pi/skills/poll/SKILL.md", skill("poll") + "Read $MEMBER_VOTES."),
        (".mercury/extensions/poll/lib/a.ts", "process.env.MERCURY_MEMBER_VOTES"),
    ],
)
def test_a_variable_that_something_uses_is_no_near_miss(club, file, text):
    assert causes(club, "MERCURY_MEMBER_VOTES")
    club.write(file, text)
    assert not causes(club, "MERCURY_MEMBER_VOTES")


def test_a_missing_companion_is_named_with_its_cost(club):
    club.write(".env", "MERCURY_MAX_DAY_COST_USD=5")
    assert "is missing" not in club.command("check", code=0).stdout
    club.remove_companion()
    shown = words(club.command("check", code=1).stdout)
    assert "The companion is missing. Without it, no run is recorded" in shown
    assert "Its clock is in UTC" in shown
    assert "MERCURY_MAX_DAY_COST_USD has no effect without the companion" in shown


@pytest.mark.parametrize(
    ("lines", "zone"),
    [
        ("", "UTC"),
        ("DEFAULT_TIMEZONE=Asia/Tokyo", "Asia/Tokyo"),
        ("DEFAULT_TIMEZONE=Asia/Tokyo CONTAINER_ENV_PASSTHROUGH=claimed", "UTC"),
        ("TZ=Asia/Tokyo", "Asia/Tokyo"),
    ],
)
def test_without_the_companion_a_preview_has_what_the_run_gets(club, lines, zone):
    assert club.launch().environ["DEFAULT_TIMEZONE"] == "Europe/London"
    club.remove_companion()
    club.write(".env", "".join(f"MERCURY_{line}\n" for line in lines.split()))
    settings = club.launch(task=1).inputs.settings
    assert (settings.tz or settings.default_timezone or "UTC") == zone
    assert (settings.space_members, settings.scheduled_task) == (None, "")
    assert ("clock is in UTC" in words(club.command("check").stdout)) == (zone == "UTC")
