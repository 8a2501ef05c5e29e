"""What each command line sends to the host, and which are refused before anything is sent."""

import pytest

from agent_entry.runtime.mrctl.commands import COMMANDS, STRICT
from tests.support.host_api import sample

ORDER = "tradestation order --account A1 --symbol MSFT --quantity 3 --action BUY"
ORDER_BODY = {
    "accountKey": "A1",
    "symbol": "MSFT",
    "quantity": "3",
    "tradeAction": "BUY",
    "orderType": "Market",
    "timeInForceDuration": "DAY",
    "route": "Intelligent",
}

# These print the host's reply as JSON.
REQUESTS = [
    ("whoami", "GET /whoami", None),
    ("tasks list", "GET /tasks", None),
    (
        "tasks create --prompt 'Say hi' --cron '0 9 * * *' --timezone Asia/Jerusalem",
        "POST /tasks",
        {"cron": "0 9 * * *", "prompt": "Say hi", "silent": False, "timezone": "Asia/Jerusalem"},
    ),
    (
        "tasks create --silent --at 2030-01-01T09:00Z --prompt --help",
        "POST /tasks",
        {"at": "2030-01-01T09:00Z", "prompt": "--help", "silent": True},
    ),
    ("tasks pause 7", "POST /tasks/7/pause", None),
    ("tasks resume 7", "POST /tasks/7/resume", None),
    ("tasks run 7", "POST /tasks/7/run", None),
    ("tasks delete 7", "DELETE /tasks/7", None),
    ("config get", "GET /config", None),
    ("config set prefix --bot", "PUT /config", {"key": "prefix", "value": "--bot"}),
    ("prefs list", "GET /prefs", None),
    ("prefs set git no --force -h", "PUT /prefs", {"key": "git", "value": "no --force -h"}),
    ("prefs delete units", "DELETE /prefs/units", None),
    ("roles list", "GET /roles", None),
    ("roles grant api:bob", "POST /roles", {"platformUserId": "api:bob", "role": "admin"}),
    ("roles grant --role coach -100", "POST /roles", {"platformUserId": "-100", "role": "coach"}),
    ("roles revoke api:דן", "DELETE /roles/api%3A%D7%93%D7%9F", None),
    ("permissions show", "GET /permissions", None),
    ("permissions show --role 'a&b'", "GET /permissions?role=a%26b", None),
    ("permissions set x ' a, ,b,'", "PUT /permissions", {"role": "x", "permissions": ["a", "b"]}),
    ("spaces name 'Run club'", "PUT /spaces/current/name", {"name": "Run club"}),
    ("spaces delete", "DELETE /spaces/current", None),
    ("conversations link 2", "POST /conversations/2/link", {"spaceId": "main"}),
    ("conversations link 2 edge", "POST /conversations/2/link", {"spaceId": "edge"}),
    ("conversations unlink 2", "POST /conversations/2/unlink", None),
    ("mute bob 1h", "POST /mutes", {"platformUserId": "bob", "duration": "1h", "confirm": False}),
    (
        "mute bob 1h --reason spam --confirm",
        "POST /mutes",
        {"platformUserId": "bob", "duration": "1h", "reason": "spam", "confirm": True},
    ),
    ("unmute api:bob", "DELETE /mutes/api%3Abob", None),
    ("mutes", "GET /mutes", None),
    ("stop", "POST /stop", None),
    ("compact", "POST /compact", None),
    ("clear", "POST /clear", None),
    ("character set Warm -- brief", "PUT /character", {"text": "Warm -- brief"}),
    ("character clear", "DELETE /character", None),
    ("capability rooms book '{\"n\": 2}'", "POST /capability/rooms/book", {"n": 2}),
    ("capability rooms book []", "POST /capability/rooms/book", []),
    *[
        (f"capability rooms list {nothing}", "POST /capability/rooms/list", None)
        for nothing in ("", "0", "false", "null", "'\"\"'")
    ],
    ("media clear", "POST /media/purge", {}),
    ("media clear --inbox", "POST /media/purge", {"inbox": True, "outbox": False}),
    (ORDER, "POST /tradestation/orders", ORDER_BODY),
    (
        f"{ORDER} --type StopLimit --duration GTD --route ARCA --limit-price 9.5 --stop-price 9 "
        "--expiration-date 2030-01-01 --confirm --pending-id p1",
        "POST /tradestation/orders",
        ORDER_BODY
        | {"orderType": "StopLimit", "timeInForceDuration": "GTD", "route": "ARCA"}
        | {"limitPrice": "9.5", "stopPrice": "9", "timeInForceExpirationDate": "2030-01-01"}
        | {"confirm": True, "pendingId": "p1"},
    ),
]


@pytest.mark.parametrize(("line", "route", "body"), REQUESTS, ids=[row[0] for row in REQUESTS])
def test_a_command_makes_its_one_request_and_prints_the_reply(mrctl, host, line, route, body):
    result = mrctl(line)
    method, path = route.split()
    assert [(r.method, r.path, r.body) for r in host.requests] == [(method, f"/api{path}", body)]
    assert (result.returncode, result.stdout, result.stderr) == (0, '{\n  "ok": true\n}\n', "")


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("conversations list --unlinked", "/conversations?linked=false"),
        ("conversations --unlinked", "/conversations?linked=false"),
        ("recall my plan", "/messages/search?q=my%20plan&limit=20"),
        ("recall --force 'a&b' --limit 5 late", "/messages/search?q=--force%20a%26b&limit=5"),
    ],
)
def test_filters_reach_the_host_as_a_query(mrctl, host, line, path):
    host.routes["*"] = sample("conversations") | sample("recall")
    assert mrctl(line).returncode == 0
    assert host.requests[0].path == f"/api{path}"


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("tasks delete ../spaces/current", "/tasks/..%2Fspaces%2Fcurrent"),
        ("tasks pause '7/run?'", "/tasks/7%2Frun%3F/pause"),
        ("capability %2e%2e 'stop#'", "/capability/%252e%252e/stop%23"),
        ("conversations unlink '{id}\\'", "/conversations/%7Bid%7D%5C/unlink"),
    ],
)
def test_an_id_cannot_change_the_route(mrctl, host, line, path):
    mrctl(line)
    assert host.requests[0].path == f"/api{path}"


def test_a_character_file_wins_over_words(mrctl, host, tmp_path):
    (tmp_path / "draft.md").write_text("חם\nand brief\n", encoding="utf-8")
    mrctl("character set unused --file draft.md")
    assert host.requests[0].body == {"text": "חם\nand brief\n"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_character_file_is_read_as_windows_saves_it(mrctl, host, tmp_path, encoding):
    (tmp_path / "draft.md").write_bytes("חם\r\nand brief".encode(encoding))
    assert mrctl("character set --file draft.md").stderr == ""
    assert host.requests[0].body == {"text": "חם\nand brief"}


def test_a_character_file_in_an_old_encoding_draws_a_warning(mrctl, tmp_path):
    (tmp_path / "draft.md").write_bytes("café au lait".encode("cp1252"))
    assert "draft.md is not UTF-8" in mrctl("character set --file draft.md").stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dance", "Unknown command: dance"),
        ("tasks dance", "Unknown tasks subcommand: dance"),
        ("conversations dance", "Unknown conversations subcommand: dance"),
        ("media", "Missing required argument: subcommand"),
        ("tasks pause", "Missing required argument: id"),
        ("tasks pause ''", "Missing required argument: id"),
        ("tasks create --cron x", "Missing required argument: --prompt"),
        ("tasks create --prompt x", "Missing required argument: --cron or --at"),
        ("tasks create --prompt x --cron y --at z", "Give --cron or --at, not both"),
        ("config set key", "Missing required argument: value"),
        ("prefs set units", "Missing value"),
        ("roles grant bob --role", "Missing required argument: --role"),
        ("roles grant bob --role ''", "Missing required argument: --role"),
        ("mute bob", "Missing required argument: duration"),
        ("recall --limit 5 plan", "Missing required argument: query"),
        ("character set", "Missing required argument: text or --file"),
        ("character set --file gone", "Cannot read gone: No such file or directory"),
        ("character set --file /dev/zero", "/dev/zero is larger than 1 MiB"),
        (
            "character set --file /dev/null",
            "/dev/null is empty. To remove the character, run `mrctl character clear`",
        ),
        ("capability a b nope", "Invalid JSON: Expecting value: line 1 column 1 (char 0)"),
        ("capability a b NaN", "the request body cannot be written as JSON"),
        ("capability .. stop", "Invalid identifier: .."),
        ("prefs delete .", "Invalid identifier: ."),
        ("tts synthesize --text hi", "Missing required argument: --out"),
        ("tradestation order --account A1", "Missing required argument: --symbol"),
    ],
)
def test_a_faulty_command_line_fails_before_any_request(mrctl, host, line, message):
    result = mrctl(line)
    assert (result.returncode, result.stdout, host.requests) == (1, "", [])
    assert result.stderr.splitlines()[-1] == f"error: {message}"


@pytest.mark.parametrize(
    ("extra", "warning"),
    [
        ("--loud", "unknown flag --loud"),
        ("--role other", "repeated flag --role"),
        ("please", "extra word 'please'"),
    ],
)
def test_what_a_harmless_command_ignores_draws_a_warning(mrctl, host, extra, warning):
    result = mrctl(f"permissions show --role coach {extra}")
    assert (result.returncode, result.stderr) == (0, f"warning: ignoring {warning}\n")
    assert host.requests[0].path == "/api/permissions?role=coach"


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("roles grant bob member", "extra word 'member'"),
        ("roles grant bob -r member", "extra word '-r'"),
        ("roles grant bob --role admin --role member", "repeated flag --role"),
        ("roles revoke bob coach", "extra word 'coach'"),
        ("permissions set member prompt, stop", "extra word 'stop'"),
        ("config set trigger.patterns @Bot, Bot", "extra word 'Bot'"),
        ("mute bob 1 h", "extra word 'h'"),
        ("unmute bob --in 1h", "unknown flag --in"),
        ("conversations link 2 --space edge", "unknown flag --space"),
        ("conversations unlink 2 3", "extra word '3'"),
        ("spaces delete old-space", "extra word 'old-space'"),
        ("spaces delete ''", "extra word ''"),
        ("media clear inbox", "extra word 'inbox'"),
        ("media clear --inbox=true", "unknown flag --inbox=true"),
        ("tasks delete 7 --dry-run", "unknown flag --dry-run"),
        ("prefs delete my units", "extra word 'units'"),
        ("character clear main", "extra word 'main'"),
        ("clear outbox", "extra word 'outbox'"),
        ("compact --keep 5", "unknown flag --keep"),
    ],
)
def test_what_deletes_or_changes_rights_is_not_sent_half_understood(mrctl, host, line, fault):
    result = mrctl(line)
    assert (result.returncode, host.requests) == (1, [])
    assert result.stderr.startswith(f"error: {fault}, so nothing was done. Usage: mrctl {line[:4]}")


def test_every_command_that_sends_delete_is_strict():
    deleting = {command.name for command in COMMANDS if str(command.route).startswith("DELETE")}
    assert "unmute" in deleting
    assert deleting <= STRICT <= {command.name for command in COMMANDS}


def test_a_value_joined_by_an_equals_sign_is_refused(mrctl, host):
    done = mrctl("roles", "grant", "bob", "--role=member")
    assert done.stderr == "error: Put a space, not =, between --role and its value\n"
    assert (done.returncode, host.requests) == (1, [])


@pytest.mark.parametrize(
    ("flags", "zone", "sent"),
    [
        (
            "--at 2099-01-05T17:00 --timezone Europe/Paris",
            "Asia/Tokyo",
            "2099-01-05T17:00:00+01:00",
        ),
        ("--at '2099-07-05 17:00' --timezone Europe/Paris", None, "2099-07-05T17:00:00+02:00"),
        ("--at 2099-01-05T17:00", "Asia/Calcutta", "2099-01-05T17:00:00+05:30"),
        ("--at 2099-01-05", "Asia/Tokyo", "2099-01-05T00:00:00+09:00"),
        ("--at 2099-01-05T17:00", None, "2099-01-05T17:00:00"),
        ("--at 2099-01-05T17:00", "UTC", "2099-01-05T17:00:00+00:00"),
        ("--at 2099-01-05T17:00-05:00 --timezone Asia/Tokyo", None, "2099-01-05T17:00-05:00"),
        ("--at 'Jan 5 2099 17:00 GMT+2'", "Asia/Tokyo", "Jan 5 2099 17:00 GMT+2"),
    ],
)
def test_a_tasks_time_is_sent_with_its_offset(mrctl, host, flags, zone, sent):
    assert mrctl(f"tasks create --prompt Hi {flags}", TZ=zone).returncode == 0
    assert host.requests[0].body["at"] == sent


@pytest.mark.parametrize(
    ("flags", "said"),
    [("--at 'Jan 5 2099 17:00'", "ISO time"), ("--at 2099-01-05T17:00 --timezone Mars", "Mars is")],
)
def test_a_time_whose_offset_cannot_be_known_is_not_sent(mrctl, host, flags, said):
    assert said in mrctl(f"tasks create --prompt Hi {flags}").stderr
    assert host.requests == []


@pytest.mark.parametrize(
    ("flags", "variables", "zone"),
    [
        ("", {"TZ": "Asia/Tokyo", "DEFAULT_TIMEZONE": "Europe/Paris"}, "Asia/Tokyo"),
        ("", {"TZ": ":America/Lima", "TZ_IS_FALLBACK": "1"}, "America/Lima"),
        ("--timezone Europe/Paris", {"TZ": "Asia/Tokyo"}, "Europe/Paris"),
        ("", {"TZ": "UTC"}, "UTC"),
        ("", {}, None),
    ],
)
def test_a_cron_task_is_sent_with_the_bots_zone(mrctl, host, flags, variables, zone):
    mrctl(f"tasks create --prompt Hi --cron '0 9 * * *' {flags}", **variables)
    assert [request.body.get("timezone") for request in host.requests] == [zone]


@pytest.mark.parametrize(
    ("given", "refusal", "tried"),
    [
        ("US/Eastern", "Invalid timezone", ["US/Eastern", "America/New_York"]),
        ("Asia/Kolkata", "Invalid timezone", ["Asia/Kolkata", "Asia/Calcutta"]),
        ("Mars", "Invalid timezone", ["Mars"]),
        ("US/Eastern", "Invalid cron expression", ["US/Eastern"]),
    ],
)
def test_a_zone_that_the_host_refuses_is_tried_by_its_other_names(
    mrctl, host, given, refusal, tried
):
    def answer(request):
        host.requests.append(request)
        is_known = request.body["timezone"] in ("America/New_York", "Asia/Calcutta")
        return {"ok": True} if is_known else (400, {"error": refusal})

    host.answer = answer
    done = mrctl("tasks create --prompt Hi --cron '0 9 * * *'", TZ=given)
    assert [request.body["timezone"] for request in host.requests] == tried
    assert done.stderr == ("" if tried[1:] else f"error: 400 — {refusal}\n")
