import json
import os

from tests.support.people import words
from tests.support.project import GLOBAL, MAIN, skill

SKILLS = f"{MAIN}/.pi/skills"
KEY = "MERCURY_AGENT_SECRETS="


def advice(club, kind="skill", command="check"):
    report = json.loads(club.command(command, "--json").stdout)
    return [one for one in report["advice"] if one["kind"] == kind]


def lines(club, **options):
    return {one["file"].split("/")[-2]: one["line"] for one in advice(club, **options)}


def set_up(club, *settings):
    club.write(".env", "".join(f"MERCURY_{line}\n" for line in settings))


def test_skills_of_every_kind_are_read_and_their_lines_end_the_advice(club):
    set_up(club, "AGENT_SECRETS=GROQ_API_KEY", "AGENT_NETWORK_NAS=10.0.0.9:1")
    club.write(f"{GLOBAL}/skills/draw/SKILL.md", skill("draw") + "Use $OPENAI_API_KEY.")
    club.write(".mercury/extensions/pace/skill/go.py", 'os.environ["XAI_API_KEY"]')
    club.write(f"{SKILLS}/nas/SKILL.md", skill("nas"))
    club.write(f"{SKILLS}/nas/bin/go", "#!/bin/sh\ncurl http://192.168.1.5:8123/api")
    found = {one["file"]: one["line"] for one in advice(club)}
    nas = "MERCURY_AGENT_NETWORK_NAS=10.0.0.9:1,192.168.1.5:8123"
    assert found == {
        f"{GLOBAL}/skills/draw/SKILL.md": f"{KEY}GROQ_API_KEY,OPENAI_API_KEY",
        ".mercury/extensions/pace/skill/SKILL.md": f"{KEY}GROQ_API_KEY,XAI_API_KEY",
        f"{SKILLS}/nas/SKILL.md": nas,
    }
    assert advice(club, command="install") == advice(club)
    shown = club.command("install", "--yes", env={"COLUMNS": 40}, code=0).stdout
    assert f"\n    {nas}\n" in shown
    assert "A member may have written this skill. If any command of any member" in words(shown)
    assert {one["file"]: one["line"] for one in advice(club)} == found  # Nothing was granted.
    set_up(club, "AGENT_SECRETS=XAI_API_KEY,OPENAI_API_KEY", nas.removeprefix("MERCURY_"))
    assert advice(club) == []
    set_up(club, "AGENT_SECRETS=shared", "AGENT_NETWORK=open")
    assert advice(club) == []


USES = {
    "curl http://me:hunter2@10.0.0.5/x": "10.0.0.5:80",
    "It is at 172.16.0.9.": "172.16.0.9",
    'HOST = "10.1.2.3"': "10.1.2.3",
    "ssh pi@100.64.0.7": "100.64.0.7",
    "`192.168.0.2`, 10.0.0.2:5432": "192.168.0.2,10.0.0.2:5432",
    "https://[fd00::5]/": "[fd00::5]:443",
    "http://NAS.local:5000": "nas.local:5000",
    "http://host.docker.internal:11434": "host.docker.internal:11434",
    "curl $HA_URL/api": "192.168.7.7:8123",
    "from openai import OpenAI": "OPENAI_API_KEY",
    "${GATEWAY_KEY}": "GATEWAY_KEY",
}
LOOK_ALIKES = """
http://127.0.0.1:9867 http://localhost:80 http://127.0.0.2 http://0.0.0.0:80 http://[::1]:80
Needs at least version 10.2.0.1, v10.1.2.3 or 10.0.19041.1
pip install cudnn==10.4.0.1; npm i a@10.1.2.3
Tested with 10.3.0.1
curl -A Chrome/100.64.0.1 https://8.8.8.8 http://169.254.169.254 http://10.0.0.1.example.com
Refuse any address in 192.168.0.0/16. Read settings.local, and http://10.0.0.1:99999
curl -H "Authorization: Bearer $API_SECRET" $API_URL http://host.docker.internal:8787/api
$BRAVE_API_KEY $MY_OPENAI_API_KEY $OPENAI_API_KEY_FILE $GEMINI_API_KEY $IO_DIR $MODEL_PROVIDERS
import anthropic
http://10.9.9.9:80 http://mail.lan:25 ping 10.9.9.9
"""


def test_uses_are_told_from_look_alikes(club):
    providers = 'MODEL_PROVIDERS={"g": {"apiKey": "$GATEWAY_KEY"}}'
    secrets = ("OPENAI_API_KEY=hunter2", "HA_URL=http://a:hunter2@192.168.7.7:8123")
    set_up(club, providers, *secrets, "AGENT_NETWORK_A=10.9.9.9:80")
    code = """m.env({ from: "MERCURY_GEMINI_API_KEY" });
    // m.env({ from: "MERCURY_OPENAI_API_KEY" });
    m.on("before_container", async () => ({ env: { AGENT_NETWORK_MAIL: "mail.lan:25" } }));"""
    club.write(".mercury/extensions/own/index.ts", code)
    for number, text in enumerate([*USES, LOOK_ALIKES]):
        club.write(f"{SKILLS}/s{number}/SKILL.md", skill(f"s{number}") + text)
        club.write(f"{SKILLS}/s{number}/data.json", '"http://10.8.8.8 $XAI_API_KEY"')
    found = {name: line.partition("=")[2] for name, line in lines(club).items()}
    assert found == {f"s{number}": entry for number, entry in enumerate(USES.values())}
    assert "hunter2" not in club.command("check").stdout


def test_a_members_files_neither_stop_the_search_nor_shape_the_line(club):
    home = club.write(f"{SKILLS}/a=b\nMERCURY_X/SKILL.md", skill("a") + "http://10.0.0.1").parent
    os.mkfifo(home / "waits.sh")
    (home / "out.sh").symlink_to(club.write("outside.sh", "http://10.0.0.2"))
    (home / "long.py").write_text("a." * 50_000 + "x://" * 50_000)
    assert list(lines(club).values()) == ["MERCURY_AGENT_NETWORK_A_B_MERCURY_X=10.0.0.1:80"]


def test_gvisor_is_warned_of_until_the_network_is_open(club):
    assert advice(club, "network", "install") == []
    set_up(club, "CONTAINER_RUNTIME=runsc")
    for command in ("check", "install"):
        (warning,) = advice(club, "network", command)
        assert "get mrctl and no other network" in warning["cause"]
    set_up(club, "CONTAINER_RUNTIME=runsc", warning["line"].removeprefix("MERCURY_"))
    assert advice(club, "network", "install") == []
    set_up(club, "PORT=1")
    club.write("mercury.yaml", "agent: {container_runtime: runsc}")
    assert [one["file"] for one in advice(club, "network", "install")] == ["mercury.yaml"]
