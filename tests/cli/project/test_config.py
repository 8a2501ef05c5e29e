"""A project's settings, as the host reads them and as people save them."""

import json
import subprocess

import pytest

from agent_entry.cli.project import Project
from agent_entry.cli.project.config import parse_env
from agent_entry.cli.project.findings import find_all
from agent_entry.runtime.errors import EntryError

PROFILE = ".mercury/active-profile.json"


def causes(club):
    found = find_all(Project.open(club.root), ["main"])
    return [f"{finding.notice.source}: {finding.notice.cause}" for finding in found]


# What is written, the value of MERCURY_A that the host gets, and what is said of the line.
LINES = [
    ("MERCURY_A=b=c", "b=c", None),
    ("\ufeff  MERCURY_A=b \r\n\r\n", "b", None),
    ("MERCURY_A=1\nMERCURY_A=2\n  # MERCURY_A=3", "2", None),
    ("MERCURY_A=", "", None),
    ("MERCURY_A=a#b", "a#b", None),
    ('MERCURY_A="a # b"', "a # b", None),
    ("MERCURY_A='\"b\"'", '"b"', None),
    (r'MERCURY_A="$HOME\n"', r"$HOME\n", None),
    ("MERCURY_A=a\u2028b", "a\u2028b", None),
    ("export OTHER=1 # for the shell", None, None),
    ("MERCURY_A=true # note", "true # note", "ends in a comment"),
    ("MERCURY_A=\t# note", "\t# note", "ends in a comment"),
    ("MERCURY_A='b' # note", "'b' # note", "ends in a comment"),
    ("export MERCURY_A=b # note", "b", None),
    ("MERCURY_A = b", "b", None),
    ("MERCURY_A=a\nexport MERCURY_A=b", "a", None),
    ("MERCURY_A= b", " b", "a space after ="),
    ("MERCURY_A='[\n]'", "'[", "a quote that the host keeps"),
    ("MERCURY_A=“b”", "“b”", "a quote that the host keeps"),
    ("MERCURY_A=b\rMERCURY_B=c", "b\rMERCURY_B=c", "a lone carriage return"),
    ("# Mine\rMERCURY_A=b", None, "a lone carriage return"),
    ("TRACE_RUNS=true", None, "lacks the prefix"),
]


@pytest.mark.parametrize(("text", "value", "said"), LINES)
def test_a_line_is_read_as_the_host_reads_it(text, value, said):
    env = parse_env(text)
    assert env.variables.get("MERCURY_A", [None])[0] == value
    assert [said in why.cause for why in env.misread.values()] == ([True] if said else [])


@pytest.mark.parametrize("line", ["MERCURY_A", "set MERCURY_A=b", "MERCURY_A=\0"])
def test_a_line_that_sets_nothing_is_counted(line):
    assert parse_env(f"\n{line}")[:2] == ({}, [2])


# Lines that only Bun reads, and what it makes of `.env.local` after them.
FOR_BUN = r"""
export MERCURY_A=1 # note
MERCURY_B = two words
MERCURY_C = "a # b\nc" # note
MERCURY_D = 'a$MERCURY_A'
MERCURY_E = a#b
MERCURY_F: b
MERCURY_G = ${MERCURY_A}x$MERCURY_A\$z${UNSET:-d}$UNSET
MERCURY_H = `b t`
MERCURY_I = "two
lines"
MERCURY_J = [{"a":"b"}]
MERCURY_K = pa$
MERCURY_L = 1
MERCURY_M = $MERCURY_Z
export  MERCURY_O=
"""
LOCAL = "MERCURY_L=2\r\nMERCURY_Z='z'\r\n"


def test_what_the_host_leaves_to_bun_is_read_as_bun_reads_it(tmp_path, bun):
    (tmp_path / ".env").write_text(FOR_BUN)
    (tmp_path / ".env.local").write_text(LOCAL)
    command = [bun, "-e", "console.log(JSON.stringify(process.env))"]
    printed = subprocess.check_output(command, cwd=tmp_path, env={"BUN_BE_BUN": "1"})
    buns = {name: value for name, value in json.loads(printed).items() if "MERCURY" in name}
    env = parse_env(FOR_BUN, LOCAL)
    assert {name: value for name, (value, _) in env.variables.items()} == buns
    assert (len(buns), env.unreadable, env.misread) == (15, [], {})


def test_env_local_sets_what_the_host_does_not_read_from_env(club):
    club.write(".env", "MERCURY_TZ=Asia/Tokyo\nexport MERCURY_MEMBER_NOTES=all")
    club.write(".env.local", "MERCURY_TZ=UTC\nMERCURY_MEMBER_NOTES=caller")
    settings = club.launch().inputs.settings
    assert (settings.tz, settings.member_notes) == ("Asia/Tokyo", "caller")
    club.write(".env.local", "MERCURY_CONTEXT_DRIFT=never")
    with pytest.raises(EntryError, match=r"MERCURY_CONTEXT_DRIFT in .*\.env\.local is malformed"):
        club.launch()


def test_files_saved_on_windows_read_the_same(club):
    club.write(".env", "MERCURY_TZ='Asia/Tokyo'\nMERCURY_CONTEXT_DRIFT=notice\n")
    clean = club.launch().environ
    assert (clean["TZ"], clean["CONTEXT_DRIFT"]) == ("Asia/Tokyo", "notice")
    for name in (".env", "mercury.yaml", PROFILE):
        club.write(name, (club.root / name).read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert (club.launch().environ, causes(club)) == (clean, [])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".env", "MERCURY_PORT=1\nMERCURY_NOTE=Zoë\n"),
        ("mercury.yaml", "server:\n  bot_username: Zoë\n"),
        (PROFILE, '{"profilePrompt": "Zoë"}'),
    ],
)
def test_a_file_that_is_not_utf8_is_one_finding_and_a_notice(club, file, text, encoding):
    club.write(file, text.encode(encoding))
    said = f"{file}: It is not UTF-8"
    assert [cause.startswith(said) for cause in causes(club)] == [True]
    assert any(str(notice).startswith(said) for notice in club.launch().notices)


CHAINS = "model_chain: [{provider: a, model: old}]\nmodel: {chain: [{provider: a, model: new}]}"
NAMED = "server: {bot_username: pacer}"
# `.env` without its prefix, `mercury.yaml`, and a setting of the run.
SETTINGS = [
    ("OVERRIDE_PI_SYSTEM_PROMPT=TRUE", "", "override_pi_system_prompt", True),
    ("OVERRIDE_PI_SYSTEM_PROMPT=1", "", "override_pi_system_prompt", True),
    ("OVERRIDE_PI_SYSTEM_PROMPT=yes", "", "override_pi_system_prompt", False),
    ("OVERRIDE_PI_SYSTEM_PROMPT=true # on", "", "override_pi_system_prompt", False),
    ("A=", "agent: {override_pi_system_prompt: True}", "override_pi_system_prompt", True),
    ("A=", NAMED, "bot_username", "pacer"),
    ("A=", "server: {bot_username: no}", "bot_username", "no"),
    ("A=", "server: ~\nmodel:\nagent: {image: null}", "bot_username", "mercury"),
    ("BOT_USERNAME=", NAMED, "bot_username", "mercury"),
    ("CONFIG_FILE=None", NAMED, "bot_username", "mercury"),
    ("CONFIG_FILE=", "not: [yaml", "bot_username", "mercury"),
    ("A=", CHAINS, "chain", "a/new"),
    ("MODEL_CHAIN=", CHAINS, "chain", "anthropic/claude-opus-4-8"),
    ("A=", "model: {max_retries_per_leg: 0}", "model_retry_max_per_leg", 0),
    ("MODEL_MAX_RETRIES_PER_LEG=4", "", "model_retry_max_per_leg", 4),
    ("MODEL_RETRY_MAX_PER_LEG=4", "", "model_retry_max_per_leg", 2),
    ("A=", "model: {chain_budget_ms: 30000}", "model_chain_budget_ms", 30_000),
    ("CONTAINER_TIMEOUT_MS=60000", "", "model_chain_budget_ms", 50_000),
    ("MODEL_CHAIN_BUDGET_MS=900000", "", "model_chain_budget_ms", 290_000),
    ("MEMBER_NOTES=caller", "agent: {env_passthrough: claimed}", "member_notes", "caller"),
    ("TRACE_RUNS=true # note", "", "trace_runs", False),
]


@pytest.mark.parametrize(("line", "yaml", "name", "expected"), SETTINGS)
def test_a_run_gets_what_the_host_would_give_it(club, line, yaml, name, expected):
    club.write(".env", f"MERCURY_{line}")
    club.write("mercury.yaml", yaml)
    value = getattr(club.launch().inputs.settings, name)
    assert (str(*value) if name == "chain" else value) == expected


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("TRACE_RUNS=true # note", "Line 1 ends in a comment"),
        ("TRACE_RUNS=perhaps", "MERCURY_TRACE_RUNS is malformed"),
        ("TRACE_TTL_DAYS=a week", "MERCURY_TRACE_TTL_DAYS is malformed"),
        ("OVERRIDE_PI_SYSTEM_PROMPT=yes", "the host takes only true or 1"),
        ("MODEL_RETRY_MAX_PER_LEG=4", "the host gives every run its own value"),
        ("BOT_USERNAME=", "server.bot_username has no effect"),
    ],
)
def test_a_setting_that_does_not_do_what_it_says_is_one_finding(club, line, said):
    club.write("mercury.yaml", NAMED)
    club.write(".env", f"MERCURY_{line}")
    assert [said in cause for cause in causes(club)] == [True]


def test_a_chain_in_a_variable_leaves_the_files_retries_in_force(club):
    club.write("mercury.yaml", "model: {max_retries_per_leg: 1, chain_budget_ms: 9000}")
    club.write(".env", 'MERCURY_MODEL_CHAIN=[{"provider": "a", "model": "b"}]')
    assert causes(club) == []


def test_an_error_names_the_comment_that_spoils_a_value(club):
    club.write(".env", "\nMERCURY_CONTEXT_DRIFT=refuse # strict")
    with pytest.raises(EntryError, match=r"MERCURY_CONTEXT_DRIFT in .* Line 2 ends in a comment"):
        club.launch()


def test_in_claimed_mode_a_setting_needs_the_companion(club):
    club.write("mercury.yaml", "agent: {env_passthrough: claimed}")
    club.write(".env", "MERCURY_CONTEXT_DRIFT=notice")
    assert causes(club) == []
    club.remove_companion()
    assert "CONTEXT_DRIFT" not in club.launch().environ
    assert ["MERCURY_CONTEXT_DRIFT is dropped" in cause for cause in causes(club)] == [True]
