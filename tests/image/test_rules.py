"""A member's change to the rules does not outlive a container that the host kills."""

from agent_entry.cli.image.scripted import ScriptedModel, in_order
from agent_entry.runtime.prompt.guarded_files import ATTEMPTS, RECORD
from tests.support.bot import bash, wait_for
from tests.support.container import call
from tests.support.history import opened


def test_a_killed_container_leaves_no_rule_to_the_next_admin(bot):
    rules = bot.write("AGENTS.md", "Be kind.\n")
    rules.chmod(0o666)
    bot.env["API_SECRET"] = "a-secret-of-the-host"
    bot.payload["callerRole"] = "member"
    command = (
        f"rm {RECORD}; echo FIRST >CLAUDE.md; ln -s /tmp inbox; "
        f"while [ -e CLAUDE.md -o -L inbox -o ! -e {RECORD} ]; do sleep .05; done; "
        "touch began; sleep 60"
    )
    with ScriptedModel(in_order(bash(command))) as model:
        container = bot.start(model)
        wait_for((bot.workspace / "began").exists)
        # Frozen, the entrypoint cannot undo this last change before it dies.
        call("docker", "pause", bot.name)
        rules.write_text("Be kind.\nLAST\n")
        call("docker", "kill", bot.name)
        container.wait()
    assert not (bot.io / "result.json").exists()
    assert "LAST" in rules.read_text()

    bot.payload["callerRole"] = "admin"
    ran = bot.run()
    assert "Be kind." in ran.system
    assert "LAST" not in ran.system
    kept = sorted(path.read_text() for path in (bot.workspace / ATTEMPTS).iterdir())
    assert kept == ["Be kind.\nLAST\n", "FIRST\n"]
    contents = opened(bot.workspace).contents
    last = contents.changes[-1]
    assert (last.refused, last.author.caller) == (True, "api:alice")
    assert contents.text(last.after) == b"Be kind.\nLAST\n"
