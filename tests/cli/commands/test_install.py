import hashlib
import json
import os
import pty
import re
import shutil
import struct
import subprocess
from select import select

import pytest

from agent_entry.cli.project.config import Config
from tests.support.bot import AGENT_ENTRY
from tests.support.people import without_privilege, words

FOLDER = ".mercury/extensions/agent-entry"
ALL = ["AGENT_IMAGE", "OVERRIDE_PI_SYSTEM_PROMPT", "PROMPT_ORDER", "API_SECRET", "CHAT_API_KEY"]
PASSWORD = "[0-9a-f]{64}"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")


@pytest.fixture
def env(club):
    """The .env of a project that has set nothing yet."""
    club.write("mercury.yaml", "")
    return club.write(".env", "MERCURY_PORT=1\n")


def install(club, *flags):
    return json.loads(club.command("install", "--json", *flags, code=0).stdout)


def answering(club, answer, meanwhile=lambda: None):
    """Run the real program on a terminal. Return its status, and what it showed before asking."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([AGENT_ENTRY, "install"], cwd=club.root, env={}, **streams) as process:
        try:
            shown = b""
            while not shown.endswith(b"[y/N] "):
                assert select([ours], [], [], 60)[0], shown
                shown += os.read(ours, 65536)
            meanwhile()
            os.write(ours, answer)
            return process.wait(60), words(shown.decode())
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_a_new_project_gets_the_companion_and_is_told_the_setting(club):
    shutil.rmtree(club.root / ".mercury")
    settings = club.write("mercury.yaml", "# mine\n")
    done = club.command("install")
    assert done.returncode == 0
    assert "Nothing was added to .env" in done.stdout
    assert "\n  MERCURY_AGENT_IMAGE=mercury-agent:python\n" in done.stdout
    assert "export default" in (club.root / FOLDER / "index.ts").read_text()
    assert settings.read_text() == "# mine\n"


def test_installing_again_writes_nothing(club):
    before = club.files()
    assert "up to date" in club.command("install").stdout
    assert club.files() == before


def test_an_untouched_file_of_another_release_is_replaced(club):
    path = club.root / FOLDER / "index.ts"
    current, old = path.read_text(), "export default () => {};\n"
    checksum = hashlib.sha256(old.encode()).hexdigest()[:16]
    path.write_text(f"// Written by `agent-entry install`, checksum {checksum}\n{old}")
    assert json.loads(club.command("install", "--json").stdout)["written"] == ["index.ts"]
    assert path.read_text() == current


@pytest.mark.parametrize("text", ["export default () => {};", "", "{ours}// my change\n"])
def test_someone_elses_work_stops_the_whole_install(club, text):
    path = club.root / FOLDER / "index.ts"
    path.write_text(text.replace("{ours}", path.read_text()))
    (club.root / FOLDER / "host.ts").unlink()
    before = club.files()
    done = club.command("install")
    assert done.returncode == 1
    assert f"{FOLDER}/index.ts was edited, or not written by agent-entry" in done.stderr
    assert club.files() == before


def test_with_no_terminal_it_only_prints_lines_that_are_safe_to_paste(club, env):
    mine = "MERCURY_AGENT_IMAGE=mercury-agent:full\n"
    env.write_text(mine)
    shown = club.command("install", stdin=b"y\n", code=0).stdout
    assert (install(club)["added"], env.read_text()) == ([], mine)
    assert "# MERCURY_API_SECRET=<a new random password>" in shown
    env.write_text(mine + shown.split("\n\n")[2])
    report = install(club)
    assert (report["missing"], report["missing_passwords"]) == ([], ALL[3:])
    assert Config.read(club.root).get("AGENT_IMAGE") == "mercury-agent:full"


@pytest.mark.parametrize("answer", [b"\n", b"yes, but\n", b"\x04"])
def test_only_yes_is_yes(club, env, answer):
    assert answering(club, answer)[0] == 0
    assert env.read_text() == "MERCURY_PORT=1\n"


def test_it_explains_then_asks_and_keeps_an_edit_made_meanwhile(club, env):
    edit = "MERCURY_PORT=2\nMERCURY_API_SECRET=mine\n"
    code, shown = answering(club, b"Y\n", lambda: env.write_text(edit))
    assert code == 0
    for said in ("/dashboard/login?token=", "`mercury chat` stops", "PROMPT_ORDER=cache", "chmod"):
        assert said in shown
    assert env.read_text().startswith(edit)
    config = Config.read(club.root)
    assert config.get("API_SECRET") == "mine"
    assert re.fullmatch(PASSWORD, config.get("CHAT_API_KEY"))


SAVED = {
    "empty": (b"", b"\n"),
    "no final newline": (b"MERCURY_PORT=1", b"\n"),
    "CRLF and a BOM": (b"\xef\xbb\xbf# mine\r\nMERCURY_PORT=1", b"\r\n"),
    "Latin-1": (b"# caf\xe9\n", b"\n"),
    "blank": (b"MERCURY_API_SECRET=\nMERCURY_AGENT_IMAGE=''\n#MERCURY_PROMPT_ORDER=x", b"\n"),
    "open quote": (b'A="b\nC=d\\', b"\n"),
    "stock": (b"MERCURY_AGENT_IMAGE=ghcr.io/a/mercury-agent:latest\n", b"\n"),
    "stock, last": (b"MERCURY_AGENT_IMAGE=mine\nMERCURY_AGENT_IMAGE=mercury-agent\n", b"\n"),
    "stock, exported": (b"export MERCURY_AGENT_IMAGE=mercury-agent:latest\n", b"\n"),
}


@pytest.mark.parametrize(("old", "end"), SAVED.values(), ids=SAVED)
def test_the_lines_are_appended_once_and_no_password_is_shown(club, env, old, end):
    env.write_bytes(old)
    done = club.command("install", "--yes", code=0)
    new, config = env.read_bytes(), Config.read(club.root)
    assert new.startswith(old)
    assert set(re.findall(rb"\r?\n", new[len(old) :])) == {end}
    assert [config.get(name) for name in ALL[:3]] == ["mercury-agent:python", "true", "cache"]
    passwords = {config.get(name) for name in ALL[3:]}
    assert [bool(re.fullmatch(PASSWORD, one)) for one in passwords] == [True, True]
    assert not re.search(PASSWORD, done.stdout + done.stderr)
    before = club.files()
    assert (install(club, "--yes")["added"], club.files()) == ([], before)


def test_the_operators_choices_stay_wherever_they_are_made(club, env):
    mine = "export MERCURY_API_SECRET=hunter2\nMERCURY_PROMPT_ORDER = default\n"
    env.write_text(mine)
    club.write(".env.local", "MERCURY_CHAT_API_KEY=hunter2")
    club.write("mercury.yaml", "agent: {image: my-agent:latest, override_pi_system_prompt: false}")
    shown = words(club.command("install", "--yes", code=0).stdout)
    assert env.read_text() == mine
    assert "agent.image names another image" in shown
    assert "hunter2" not in shown


def test_the_stock_image_in_the_yaml_is_overridden_and_a_malformed_value_is_named(club, env):
    club.write("mercury.yaml", "agent: {image: mercury-agent:latest}")
    env.write_text("MERCURY_PROMPT_ORDER=fast\n")
    report = install(club, "--yes")
    assert (report["selected"], "PROMPT_ORDER" in report["added"]) == (True, False)
    malformed, overridden = report["advice"]
    assert "MERCURY_PROMPT_ORDER in .env" in malformed["cause"]
    assert overridden["file"] == "mercury.yaml"


def test_a_link_and_a_mode_are_kept_and_a_new_file_is_private(club, env):
    real = env.rename(club.root.parent / "settings")
    real.chmod(0o640)
    env.symlink_to("../settings")
    assert install(club, "--yes")["added"] == ALL
    assert (env.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    env.unlink()
    assert install(club, "--yes")["added"] == ALL
    assert env.stat().st_mode & 0o777 == 0o600


def test_an_access_list_is_kept(club, env):
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(env, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no access lists")
    assert install(club, "--yes")["added"] == ALL
    assert os.getxattr(env, "system.posix_acl_access") == acl


@as_root
def test_after_sudo_the_hosts_user_still_owns_the_file(club, env):
    os.chown(env, 1234, 2345)
    install(club, "--yes")
    assert (env.stat().st_uid, env.stat().st_gid) == (1234, 2345)
    env.unlink()
    os.chown(club.root, 3456, 3456)
    install(club, "--yes")
    assert env.stat().st_uid == 3456


def test_a_file_that_the_host_could_not_read_or_that_cannot_be_replaced_is_left(club, env):
    club.root.chmod(0o555)
    done = club.command("install", "--yes", code=1, preexec_fn=without_privilege)
    assert ("so it is unchanged" in done.stderr, env.read_text()) == (True, "MERCURY_PORT=1\n")
    club.root.chmod(0o755)
    club.remove_companion()
    env.write_text("MERCURY_PORT=1\r\n", encoding="utf-16")
    before = club.files()
    assert "Save it as UTF-8" in club.command("install", "--yes", code=1).stderr
    assert club.files() == before
    assert "not UTF-8" in install(club)["advice"][0]["cause"]
    env.write_bytes(b"# mine\rMERCURY_API_SECRET=mine\r")
    assert "lone carriage return" in club.command("install", "--yes", code=1).stderr
    env.unlink()
    os.mkfifo(env)
    assert "not a regular file" in club.command("install", "--yes", code=1).stderr
    assert env.is_fifo()
