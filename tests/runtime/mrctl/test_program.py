"""What holds for every command: environment, transport, usage and streams."""

import json
import os
import sys
import tempfile
import time

import pytest

from tests.support.bot import ASCII_LOCALE
from tests.support.host_api import StandInHost, sample

REQUIRED = ["API_URL", "CALLER_ID", "SPACE_ID"]


@pytest.fixture
def socket_path():
    # pytest's own directories can exceed the length limit of a socket path.
    with tempfile.TemporaryDirectory() as directory:
        yield f"{directory}/api.sock"


@pytest.mark.parametrize("first", range(3))
def test_required_variables_are_checked_in_order_even_for_help(mrctl, first):
    result = mrctl("help", **dict.fromkeys(REQUIRED[first:]))
    assert (result.returncode, result.stderr) == (1, f"error: {REQUIRED[first]} not set\n")


@pytest.mark.program
def test_identity_and_credentials_travel_in_headers(mrctl, host):
    mrctl("whoami", API_SECRET="s3cret", CALLER_TOKEN="t0ken")
    expected = {
        "x-mercury-caller": "api:alice",
        "x-mercury-space": "main",
        "content-type": "application/json",
        "authorization": "Bearer s3cret",
        "x-mercury-token": "t0ken",
    }
    assert expected.items() <= host.requests[0].headers.items()


def test_empty_credentials_are_left_out(mrctl, host):
    mrctl("whoami", API_SECRET="", CALLER_TOKEN="")
    assert not {"authorization", "x-mercury-token"} & host.requests[0].headers.keys()


@pytest.mark.program
def test_the_unix_socket_replaces_tcp(mrctl, host, socket_path):
    with StandInHost({"GET /api/whoami": sample("whoami-member")}, socket_path):
        result = mrctl("whoami", API_SOCKET=socket_path)
    assert (json.loads(result.stdout), host.requests) == (sample("whoami-member"), [])


def test_a_missing_socket_does_not_fall_back_to_tcp(mrctl, host, socket_path, way):
    result = mrctl("whoami", API_SOCKET=socket_path)
    assert (result.returncode, host.requests) == (1, [])
    status = "502 — " if way == "relay" else ""
    assert result.stderr.startswith(f"error: {status}the host at {socket_path} cannot be reached")


@pytest.mark.program
def test_a_refusal_shows_the_status_and_the_hosts_reason(mrctl, host):
    host.routes["*"] = (403, sample("roles-member-403"))
    result = mrctl("roles list")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "error: 403 — Forbidden: requires 'roles.list' permission\n"


@pytest.mark.program
def test_a_silent_host_meets_the_time_limit(mrctl, host):
    host.routes["*"] = lambda stream: time.sleep(10)
    result = mrctl("whoami", MRCTL_TIMEOUT="0.2")
    assert result.returncode == 1
    assert "did not answer within 0.2 s" in result.stderr


@pytest.mark.parametrize("value", ["soon", "0", "nan", "inf"])
def test_a_senseless_time_limit_is_refused(mrctl, value):
    assert mrctl("whoami", MRCTL_TIMEOUT=value).stderr.startswith("error: MRCTL_TIMEOUT must")


@pytest.mark.parametrize(
    "line",
    [
        *["", "help", "--help", "-h", "tts", "tts sing", "tasks -h"],
        *["tasks", "config", "prefs", "roles", "permissions", "spaces", "character"],
        *["spaces delete --help", "character set --help", "mute bob 1h -h"],
    ],
)
def test_usage_goes_to_stderr_and_nothing_is_sent(mrctl, host, line):
    result = mrctl(line)
    assert (result.returncode, result.stdout, host.requests) == (1, "", [])
    assert "  mrctl mute USER DURATION [--reason TEXT] [--confirm]\n" in result.stderr


def test_the_package_runs_as_a_module(mrctl):
    result = mrctl("dance", program=[sys.executable, "-m", "agent_entry.runtime.mrctl"])
    assert (result.returncode, result.stderr) == (1, "error: Unknown command: dance\n")


@pytest.mark.program
def test_text_is_utf8_in_an_ascii_locale(mrctl, host):
    host.routes["*"] = {"value": "שלום"}
    result = mrctl("prefs set hi שלום", CALLER_ID="api:דנה", **ASCII_LOCALE)
    (request,) = host.requests
    assert (request.body["value"], request.headers["x-mercury-caller"]) == ("שלום", "api:דנה")
    assert "שלום" in result.stdout


@pytest.mark.program
def test_bytes_that_are_not_utf8_are_replaced_in_arguments(mrctl, host):
    mrctl("prefs set hi", b"caf\xe9")
    assert host.requests[0].body["value"] == "caf\ufffd"


@pytest.mark.program
def test_a_lone_surrogate_in_a_reply_stays_valid_json(mrctl, host):
    host.routes["*"] = {"name": "cut \ud83d"}
    assert json.loads(mrctl("whoami").stdout) == {"name": "cut \ud83d"}


@pytest.mark.program
def test_a_closed_pipe_is_no_failure(mrctl):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = mrctl("whoami", stdout=pipe)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_closed_stdout_is_a_plain_error(mrctl):
    result = mrctl("-c 'mrctl whoami >&-'", program=["sh"])
    assert result.returncode == 1
    assert result.stderr == "error: the request succeeded, but stdout failed: Bad file descriptor\n"
