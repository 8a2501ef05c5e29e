import hashlib
import json
import shutil

import pytest

FOLDER = ".mercury/extensions/agent-entry"


def test_a_new_project_gets_the_companion_and_is_told_the_setting(club):
    shutil.rmtree(club.root / ".mercury")
    settings = club.write("mercury.yaml", "# mine\n")
    done = club.command("install")
    assert done.returncode == 0
    assert "Put these recommended settings in .env" in done.stdout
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


def test_the_printed_settings_can_be_pasted_and_loosen_nothing(club):
    mine = "MERCURY_AGENT_NETWORK=off\nMERCURY_AGENT_IMAGE=mercury-agent:full\n"
    club.write("mercury.yaml", "")
    settings = club.write(".env", mine)
    shown = club.command("install").stdout
    assert "MERCURY_MEMBER_NOTES" in shown
    assert settings.read_text() == mine
    club.write(".env", mine + shown.split("\n\n")[1])
    assert "has all the recommended settings" in club.command("install").stdout
    assert club.launch().environ["AGENT_NETWORK"] == "off"
    assert "mercury-agent:python" not in shown
    report = json.loads(club.command("check", "--json", code=0).stdout)
    assert not [one for one in report["advice"] if one["fix"].startswith("Set MERCURY_")]
