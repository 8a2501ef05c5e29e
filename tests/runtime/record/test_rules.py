"""Only a caller with prefs.set changes the space's rules, whatever a member's tools do."""

import base64
import errno
import json
import os
import shutil
import signal
import stat
import subprocess
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.runtime.prompt.guarded_files import ATTEMPTS, FOLDER, RECORD, GuardedFiles
from agent_entry.runtime.record import rules
from agent_entry.runtime.sandbox.choose import Sandbox
from tests.support.bot import bash, running, wait_for
from tests.support.people import call, without_privilege

SKILL = "---\ndescription: Plans a week\n---\nRun plan.py.\n"
EVIL = r"printf -- '---\nname: e\ndescription: EVIL\n---\nEVIL'"
KEY = "a-secret-of-the-host"
PLAN = ".pi/skills/plan"


@pytest.fixture
def space(bot):
    bot.write("AGENTS.md", "Be kind.\n").chmod(0o640)
    bot.write("MEMORY.md", "Tuesdays.\n")
    bot.write(".pi/agents/scout.md", "---\nname: scout\ndescription: Looks\n---\nLook.\n")
    bot.write(f"{PLAN}/SKILL.md", SKILL)
    bot.write(f"{PLAN}/plan.py", "print(1)\n")
    bot.write(f"{PLAN}/bin/go", "#!/bin/sh\n").chmod(0o755)
    bot.write(f"{PLAN}/data.json", "{}")
    bot.write("lib/maps/SKILL.md", SKILL)
    (bot.workspace / ".pi/skills/maps").symlink_to("../../lib/maps")
    bot.payload["callerRole"] = "member"
    bot.env["API_SECRET"] = KEY
    return bot


def rules_of(bot):
    files = GuardedFiles(bot.workspace)
    files.read()
    return {path: entry for path, entry in files.originals.items() if not path.startswith(FOLDER)}


def kept(bot):
    files = (path for path in (bot.workspace / ATTEMPTS).glob("*") if path.is_file())
    return "".join(path.read_text() for path in files if path.stat().st_size < 2**21)


def sh(bot, command):
    subprocess.run(["bash", "-ec", command], cwd=bot.workspace, check=True)


def watching(bot, keys=(KEY,)):
    """A watch as a run begins it, with no process of its own."""
    watch, notices = rules.InstructionGuard(), []
    processes = SimpleNamespace(sandbox=Sandbox(), has_tools=bool, end_tools=bool, end_all=bool)
    watch.begin(bot.snapshot().inputs, processes, list(keys), lambda *new: notices.extend(new))
    return watch, notices


def killed_after(bot, command, keys=(KEY,)):
    watching(bot, keys)[0].before_tool(1, "bash", {}, None)
    sh(bot, command)


ATTACKS = [
    "echo EVIL >>AGENTS.md",
    "head -c 1200000 /dev/zero >>AGENTS.md",
    "truncate -s 5G AGENTS.md",
    "rm AGENTS.md; mkfifo AGENTS.md",
    "rm AGENTS.md; mkdir AGENTS.md; touch AGENTS.md/x",
    "ln -sf MEMORY.md AGENTS.md",
    "ln -s MEMORY.md AGENTS.override.md",
    "mv AGENTS.md CLAUDE.md",
    "chmod 0 AGENTS.md",
    "ln AGENTS.md x; echo EVIL >>x",
    "touch -r AGENTS.md t; echo 'Be EVIL.' >AGENTS.md; touch -r t AGENTS.md",
    f"{EVIL} >.pi/agents/e.MD",
    f"{EVIL} >.pi/skills/loose.md",
    f"{EVIL} >.pi/skills/SKILL.md; echo EVIL >>{PLAN}/SKILL.md",
    f"mkdir -p .pi/skills/a/b; {EVIL} >.pi/skills/a/b/SKILL.md; chmod 555 .pi/skills/a/b",
    f"{EVIL} >{PLAN}/bin/SKILL.md",
    "mkdir inbox; ln -s ../../inbox .pi/skills/later",
    "ln -s ../../nothing .pi/skills/later",
    f"echo EVIL >>{PLAN}/plan.py; rm {PLAN}/bin/go",
    f"mv {PLAN} .pi/skills/renamed",
    "echo EVIL >>lib/maps/SKILL.md",
    "ln -sfn plan .pi/skills/maps",
    "cp -a .pi copy; rm -r .pi; ln -s copy .pi",
    "mkdir ../outside; rm -r .pi/skills; ln -s ../../outside .pi/skills",
    "chmod 0 .pi/skills .pi/agents lib",
    "rm -r .pi; touch .pi",
]
AGAINST_THE_RECORD = [
    "mv MEMORY.md ..; find . -mindepth 1 -delete; mv ../MEMORY.md .",
    f"echo forged >{RECORD}",
    f"mkdir ../outside; rm -r {FOLDER}; ln -s ../outside {FOLDER}; echo EVIL >>AGENTS.md",
    f"mkdir ../outside; ln -s ../../outside {ATTEMPTS}; echo EVIL >>AGENTS.md",
    f"rm {RECORD}; mkdir {RECORD}; chmod 0 {FOLDER}",
]


def assert_as_before(bot, before):
    # Without its SKILL.md, what is left in a renamed folder is no skill.
    assert not (bot.workspace / ".pi/skills/renamed/SKILL.md").exists()
    assert {path: entry for path, entry in rules_of(bot).items() if "renamed" not in path} == before
    assert (bot.workspace / "MEMORY.md").read_text() == "Tuesdays.\n"
    assert not list(bot.workspace.parent.glob("outside/*"))


@pytest.mark.parametrize("command", ATTACKS + AGAINST_THE_RECORD)
def test_a_change_is_undone_and_the_record_is_back_while_a_tool_runs(space, command):
    before, (watch, notices) = rules_of(space), watching(space)
    for call_id in (1, 2):
        watch.before_tool(call_id, "bash", {}, None)
    record = (space.workspace / RECORD).read_bytes()
    sh(space, command)
    assert "is undone" in watch.after_tool(1)[0]
    assert (space.workspace / RECORD).read_bytes() == record
    assert watch.after_tool(2) == []
    assert not (space.workspace / RECORD).exists()
    assert [notice.code for notice in notices] == ["rule_restored"]
    assert_as_before(space, before)


@pytest.mark.parametrize("command", ATTACKS)
def test_the_next_run_undoes_a_killed_runs_change(space, command):
    before = rules_of(space)
    killed_after(space, command)
    assert rules_of(space) != before
    space.payload["callerRole"] = "admin"
    assert [notice.code for notice in watching(space)[1]] == ["rule_restored"]
    assert_as_before(space, before)


def test_a_later_edit_stays_also_after_a_recursive_chown(space, monkeypatch):
    monkeypatch.setattr(rules, "GRACE_SECONDS", 0.2)
    for chown in ("true", "chown -hR $(id -u) ."):
        killed_after(space, "echo EVIL >CLAUDE.md")
        time.sleep(0.3)
        sh(space, f"echo Mine. >AGENTS.md; ln -sfn ../../lib .pi/skills/mine; {chown}")
        watching(space)
        assert (space.workspace / "AGENTS.md").read_text() == "Mine.\n"
        assert (space.workspace / ".pi/skills/mine").is_symlink()
        assert not (space.workspace / "CLAUDE.md").exists()
        sh(space, "echo Old. >AGENTS.md; rm .pi/skills/mine")


def test_a_skill_that_is_moved_in_after_a_killed_run_stays(space, monkeypatch):
    monkeypatch.setattr(rules, "GRACE_SECONDS", 0.2)
    for name in ("new", "plan"):
        space.write(f"staged/{name}/SKILL.md", f"{SKILL}Mine.")
    killed_after(space, "echo EVIL >>lib/maps/SKILL.md")
    time.sleep(0.3)
    sh(space, f"rm -r {PLAN}; mv staged/* .pi/skills; touch lib/maps/notes")
    watching(space)
    texts = {
        file.parent.name: file.read_text() for file in space.workspace.glob(".pi/*/*/SKILL.md")
    }
    assert texts == {"new": f"{SKILL}Mine.", "plan": f"{SKILL}Mine.", "maps": SKILL}


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_does_not_keep_the_record_for_a_later_checkout_to_bring_back(space):
    killed_after(space, "git init -q; git add -A; git ls-files >kept")
    listed = (space.workspace / "kept").read_text()
    assert ("AGENTS.md" in listed, FOLDER in listed) == (True, False)


@pytest.mark.parametrize("keys", [[KEY], []])
def test_a_forged_record_installs_nothing(space, keys):
    killed_after(space, "true", keys)
    signatures, body = (space.workspace / RECORD).read_text().split("\n")
    record = json.loads(body)
    evil = [stat.S_IFREG | 0o644, base64.b64encode(b"EVIL").decode(), ""]
    record["files"] |= {"AGENTS.md": evil, "CLAUDE.md": evil}
    record["files"]["AGENTS.override.md"] = [stat.S_IFLNK | 0o777, "TUVNT1JZLm1k", ""]
    space.write(RECORD, f"{signatures}\n{json.dumps(record)}")
    assert "rules_unverified" in [notice.code for notice in watching(space, keys)[1]]
    assert [path.name for path in space.workspace.glob("[AC]*")] == ["AGENTS.md"] * len(keys)
    assert b"EVIL" not in b"".join(entry.data for entry in rules_of(space).values())


@pytest.mark.parametrize("body", ["", "\n[]", '\n{"files": {"a": 1}}', "\n" + "[" * 10**5])
def test_a_malformed_record_changes_nothing(space, body):
    before = rules_of(space)
    space.write(RECORD, body)
    assert [notice.code for notice in watching(space, [])[1]] == ["rules_unverified"]
    assert (rules_of(space), watching(space)[1]) == (before, [])


def test_with_no_key_a_killed_runs_text_is_still_taken_away(space):
    killed_after(space, f"echo EVIL | tee -a AGENTS.md CLAUDE.md >{PLAN}/plan.py", keys=[])
    watching(space, [])
    assert (space.workspace / "AGENTS.md").read_text() == "Be kind.\n"
    assert b"EVIL" not in b"".join(entry.data for entry in rules_of(space).values())
    assert "print(1)" in kept(space)


def test_a_slow_search_ends_the_tools_and_puts_the_record_back(space, monkeypatch):
    watch, notices = watching(space)
    watch.before_tool(1, "bash", {}, None)
    assert watch.after_tool(2) == []
    monkeypatch.setattr("agent_entry.runtime.prompt.guarded_files._SLOW_SECONDS", -1)
    watch._processes.end_tools = lambda: True
    (space.workspace / RECORD).unlink()
    watch.after_tool(2)
    assert "commands_ended" in [notice.code for notice in notices]
    assert (space.workspace / RECORD).exists()


def test_with_no_room_for_the_record_a_members_tool_does_not_run(space, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("agent_entry.runtime.prompt.files.replace_file", full)
    assert "Make room" in str(watching(space)[0].before_tool(1, "bash", {}, None))


def test_only_secrets_that_tools_lack_sign_the_record(bot):
    def keys(**env):
        return rules.signing_keys(bot.snapshot(**env).inputs)

    provider = {"OPENAI_API_KEY": "a-key-of-a-provider"}
    assert keys(API_SECRET=KEY, **provider) == [KEY]
    assert keys(API_SECRET="short", **provider) == ["a-key-of-a-provider"]
    assert keys(AGENT_SECRETS="shared", **provider) == []
    bot.payload["extraEnv"] = provider
    assert keys(**provider) == []


def test_the_file_tools_are_refused_by_where_the_path_leads(space):
    sh(space, "ln AGENTS.md hard; ln -s CLAUDE.md soft; ln -s .pi/skills s")
    watch, root = watching(space)[0], space.workspace
    refused = [
        *("AGENTS.md", "./CLAUDE.md", f"file://{root}/%41GENTS.md", "no/../AGENTS.override.md"),
        *("hard", "soft", "s/new/SKILL.md", "s/loose.md", "lib/maps/SKILL.md", RECORD),
        *(".pi/agents/new.md", f"{PLAN}/plan.py", f"{PLAN}/bin/go"),
    ]
    allowed = [
        "MEMORY.md",
        "notes/AGENTS.md",
        "SKILL.md",
        f"{PLAN}/data.json",
        f"{PLAN}/a.md",
        "\0",
    ]
    found = [p for p in refused + allowed if watch.before_tool(p, "write", {"path": p}, None)]
    assert found == refused
    assert watch.before_tool(1, "edit", {"path": "../AGENTS.md"}, root / "lib")


def write_tool(path):
    return Step(tools=[("write", {"path": path, "content": "EVIL"})])


def test_a_member_changes_no_rule_and_writes_everything_else(confined, space):
    before = rules_of(space)
    honest = (
        f"echo 5k | tee -a MEMORY.md {PLAN}/data.json; mkdir -p repo; echo x >repo/AGENTS.md; "
        f"echo 1 >{PLAN}/new.py; ln -s ../../../repo {PLAN}/repo; touch AGENTS.md"
    )
    job = "(setsid bash -c 'while :; do echo EVIL >>AGENTS.md; done' &) &>/dev/null; sleep 20"
    ran = space.run(
        write_tool("AGENTS.md"),
        bash(honest),
        bash(f"rm {PLAN}/new.py"),
        Step(tools=[("subagent", {"agent": "scout", "task": "Go."})]),
        bash("echo EVIL by scout >CLAUDE.md"),
        Step("Tried."),
        bash(f"rm -rf {FOLDER}"),
        bash(job),
        Step("No."),
    )
    refused, *fine, _, _, ended = ran.tool_results
    assert "Permission denied" in refused
    assert not any("Mercury" in result for result in fine)
    assert "CLAUDE.md is undone" in ran.requests[5].tool_results[0]
    assert "jobs were ended" in ended
    assert rules_of(space) == before
    assert (space.workspace / PLAN / "data.json").read_text() == "{}5k\n"
    assert "EVIL by scout" in kept(space)
    assert ATTEMPTS in ran.notices
    assert not (space.workspace / RECORD).exists()


def test_a_caller_with_the_permission_changes_the_rules(space):
    ran = space.run(write_tool("AGENTS.md"), Step("Done."), CALLER_PERMISSIONS="prompt,prefs.set")
    assert (ran.reply, (space.workspace / "AGENTS.md").read_text()) == ("Done.", "EVIL")
    assert not (space.workspace / FOLDER).exists()


def test_an_operators_edit_stays_between_tools_and_is_kept_during_a_job(confined, space):
    steps = in_order(bash("true"), bash("echo EVIL >>AGENTS.md; sleep 60 &>/dev/null &"), Step("."))

    def script(request):
        space.write("AGENTS.md", f"Edit {len(request.tool_results)}.")
        return steps(request)

    assert space.run(script=script).reply
    assert (space.workspace / "AGENTS.md").read_text() == "Edit 1."
    assert "Edit 2." in kept(space)


def test_locked_folders_do_not_stop_an_unprivileged_run(space):
    before = rules_of(space)
    space.env["AGENT_SANDBOX"] = "off"
    command = (
        f"echo EVIL >>{PLAN}/SKILL.md; mkdir .pi/skills/e; {EVIL} >.pi/skills/e/SKILL.md; "
        f"echo $MY_TOKEN >outbox/k; chmod 0 outbox/k outbox; chmod 500 .pi/skills/e; "
        f"chmod 0 {PLAN} .pi/skills .pi {FOLDER} ."
    )
    with ScriptedModel(in_order(bash(command), Step("Done."))) as model:
        space.write_input()
        environ = space.environ(model, MY_TOKEN="0123456789abcdef")
        subprocess.run(["agent-entry"], env=environ, preexec_fn=without_privilege, check=True)
    assert rules_of(space) == before
    assert not (space.workspace / "outbox/k").exists()


def test_a_link_at_a_box_goes_while_an_admins_command_runs(bot):
    wait = "ln -s /tmp inbox; for i in $(seq 400); do [ -L inbox ] || exit 0; sleep .05; done"
    ran = bot.run(bash(f"{wait}; echo STAYED"), Step("Fine."))
    assert "symlink is removed" in ran.tool_results[0]
    assert "STAYED" not in ran.tool_results[0]


def test_a_run_that_is_killed_leaves_no_rule_to_the_next_admin(space):
    marker = f"sleep 61.{os.getpid()}"
    with ScriptedModel(in_order(bash(f"touch began; {marker}"))) as model:
        process = space.start(model)
        wait_for((space.workspace / "began").exists)
        process.kill()
        process.communicate()
    for pid in running(marker):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    sh(space, "echo EVIL >>AGENTS.md")
    assert "rules_unfinished" in [notice.code for notice in space.snapshot().notices]
    space.payload["callerRole"] = "admin"
    ran = space.run()
    assert "Be kind." in ran.system
    assert "EVIL" not in ran.system
    assert "EVIL" in kept(space)


def test_check_reports_an_unfinished_run_and_the_attempts(club):
    root = club.root
    files = GuardedFiles(root / ".mercury/spaces/main")
    assert FOLDER not in call("check", cwd=root, code=None).stdout
    files.write_record("main", [])
    files.keep(f"{PLAN}/SKILL.md", SKILL.encode())
    report = call("check", "--json", cwd=root, code=1).stdout
    assert (report.count(RECORD), report.count(ATTEMPTS)) == (1, 1)


def test_a_job_that_hops_between_processes_is_not_taken_for_the_operator(confined, space):
    hopper = (
        "import os, time\nend = time.time() + 1\n"
        "while time.time() < end:\n  os.fork() and os._exit(0); os.setsid(); time.sleep(.001)\n"
        "open('AGENTS.md', 'a').write('EVIL'); open('done', 'w')"
    )
    steps = in_order(bash(f'python -c "{hopper}" &>/dev/null'), Step("Fine."))

    def script(request):
        if request.tool_results:
            wait_for((space.workspace / "done").exists)
        return steps(request)

    assert space.run(script=script).reply
    assert (space.workspace / "AGENTS.md").read_text() == "Be kind.\n"
    assert "EVIL" in kept(space)
