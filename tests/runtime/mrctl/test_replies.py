"""What each command prints."""

import pytest

from tests.support.host_api import SAMPLES, sample

ORDER = "tradestation order --account A1 --symbol MSFT --quantity 3 --action BUY"
CONVERSATIONS = "1\ttelegram\ttelegram:1001\t→ main\n2\ttelegram\ttelegram:1002\t(unlinked)\n"


@pytest.mark.parametrize(
    ("line", "route", "name", "output"),
    [
        ("config get context.mode", "/config", "config", "context\n"),
        ("prefs get units", "/prefs/units", "prefs-get", "km & min/km, <never> miles\n"),
        ("spaces list", "/spaces", "spaces", "main\tmain\nedge\tEdge\n"),
        ("spaces name", "/spaces/current", "spaces-current", "main\n"),
        ("conversations", "/conversations", "conversations", CONVERSATIONS),
        ("conversations list", "/conversations", "conversations", CONVERSATIONS),
        ("character get", "/character", "character", "Warm and brief. No emoji.\n"),
        ("character get", "/character", "character-unset", "(not set)\n"),
        ("recall plan", "/messages/search", "recall-empty", "(no matches)\n"),
        (
            "recall plan",
            "/messages/search",
            "recall",
            "[2026-12-25T08:42:03.012Z] user: Here is my plan, שלום\n",
        ),
    ],
)
def test_a_recorded_reply_is_shown_as_text(mrctl, host, line, route, name, output):
    host.routes[f"GET /api{route}"] = sample(name)
    result = mrctl(line, TZ="Asia/Tokyo")
    assert (result.returncode, result.stdout, result.stderr) == (0, output, "")


@pytest.mark.parametrize(
    ("line", "reply", "output"),
    [
        ("spaces list", {"spaces": [{"id": "a", "name": "A", "tags": "x,y"}]}, "a\tA [x,y]\n"),
        ("spaces list", {"spaces": []}, ""),
        (
            "conversations",
            {"conversations": [{"id": 1, "platform": "slack", "observedTitle": "Club"}]},
            "1\tslack\tClub\t(unlinked)\n",
        ),
        (ORDER, {"warning": True, "message": "Sure?"}, "Sure?\n"),
        (
            ORDER,
            {"warning": True, "message": "Sure?", "pendingId": "p;1"},
            "Sure?\n\nTo confirm, repeat the command with: --confirm --pending-id 'p;1'\n",
        ),
    ],
)
def test_optional_parts_of_a_reply_shape_the_text(mrctl, host, line, reply, output):
    host.routes["*"] = reply
    result = mrctl(line)
    assert (result.returncode, result.stdout) == (0, output)


@pytest.mark.parametrize("name", ["recall", "config", "disk", "roles"])
def test_json_is_printed_exactly_as_recorded(mrctl, host, name):
    host.routes["*"] = sample(name)
    assert mrctl("whoami").stdout == (SAMPLES / f"{name}.json").read_text(encoding="utf-8")


def test_an_unset_config_key_is_an_error(mrctl, host):
    host.routes["*"] = sample("config")
    result = mrctl("config get colour")
    assert (result.returncode, result.stderr) == (1, "error: Config key not set: colour\n")


@pytest.mark.parametrize("line", ["spaces list", "recall x", "prefs get x", "config get x"])
@pytest.mark.parametrize("reply", [None, {"spaces": [1], "value": 1, "config": []}])
def test_a_reply_of_another_shape_is_a_plain_error(mrctl, host, line, reply):
    host.routes["*"] = reply
    result = mrctl(line)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.endswith("has an unexpected shape\n")


@pytest.mark.parametrize("reason", ["", ' --reason "it\'s spam"'])
def test_a_mute_warning_says_how_to_confirm(mrctl, host, reason):
    host.routes["*"] = warning = sample("mute-warning")
    result = mrctl(f"mute api:bob 10m{reason}")
    hint = f"To confirm, run: mrctl mute api:bob 10m{reason} --confirm"
    assert (result.returncode, result.stdout) == (0, f"{warning['message']}\n\n{hint}\n")


@pytest.mark.parametrize("text", ["$(echo a) `echo b` $PATH", "a\"; echo 'b", "a\\", "~ *\n#!"])
def test_the_suggested_confirmation_survives_a_shell(mrctl, host, text):
    host.routes["*"] = sample("mute-warning")
    suggestion = mrctl("mute", text, text, "--reason", text).stdout.partition("run: ")[2]
    mrctl("-c", suggestion, program=["sh"])
    first, second = host.requests
    assert second.body == first.body | {"confirm": True}
