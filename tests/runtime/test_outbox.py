"""No file with a known secret is left where the host would send it."""

import base64
import json
import os
import time

import pytest

from agent_entry.cli.image.scripted import Step
from agent_entry.runtime.attachments import Outbox
from agent_entry.runtime.record.redact import Redactor
from tests.support.bot import bash, write

TOKEN, COOKIE = "tok-3f9a1c7e5b2d4086", "c00kie8d1f4a7b9e2c6035"
STATE = {"a.example": {"cookies": [{"value": COOKIE}, {"value": "America/New_York"}]}}
SESSIONS = base64.b64encode(json.dumps(STATE).encode()).decode()
VARIABLES = {
    "BRAVE_API_KEY": TOKEN,
    "MERCURY_BROWSER_SESSIONS": SESSIONS,
    "DATABASE_URL": "postgres://postgres:postgres@db/x",
    "SORT_KEY": "alphabetical",
    "SESSION_NAME": "tuesday-intervals",
}


def sent(workspace):
    return sorted(name for name in os.listdir(workspace / "outbox") if name[0] != ".")


def test_secrets_are_withheld_and_lookalikes_are_sent(tmp_path):
    write(tmp_path / "outbox/old", TOKEN)
    os.utime(write(tmp_path / "outbox/dated", TOKEN), (time.time() + 99,) * 2)
    outbox = Outbox(tmp_path, "/spaces/main")
    bad = {
        "end": b"\xff" * (25 * 2**20 - len(TOKEN)) + TOKEN.encode(),
        "le": TOKEN.encode("utf-16"),
        "be": TOKEN.encode("utf-16-be"),
        "sessions": SESSIONS,
        "cookie": f"Cookie: sid={COOKIE}",
        f"{TOKEN}.txt": "",
    }
    good = {
        "near": f"BRAVE_API_KEY={TOKEN[:-1]}7",
        "words": "alphabetical tuesday-intervals America/New_York",
        "compose": "postgres://postgres:postgres@localhost",
        "empty": "",
    }
    for name, content in (bad | good).items():
        write(tmp_path / "outbox" / name, content)
    os.mkfifo(tmp_path / "outbox/pipe")
    hidden = outbox.withhold(Redactor(VARIABLES).is_in)
    assert sorted(hidden) == sorted([*bad, "dated"])
    assert sent(tmp_path) == sorted([*good, "old", "pipe"])
    assert (tmp_path / "outbox" / hidden["sessions"]).read_text() == SESSIONS


@pytest.mark.parametrize("last", [Step("Here."), Step("No.", status=400)], ids=["ok", "failed"])
def test_a_run_withholds_the_file_and_says_so(bot, last):
    job = "(while :; do env >>outbox/k.txt; sleep .1; done) &>/dev/null &"
    ran = bot.run(bash(f"echo 5k >outbox/plan; env >outbox/k.txt; {job}"), last, **VARIABLES)
    assert sent(bot.workspace) == ["plan"]
    assert "outbox/.withheld-" in ran.notices
    assert ran.result["ok"] == (last.status == 200)
    if ran.result["ok"]:
        assert ran.reply == "Here.\n\n[k.txt was not sent, because it holds a secret.]"
