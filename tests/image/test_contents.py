"""What the image holds, and that start-up finds its caches."""

import os
import re

import pytest

from agent_entry import __version__
from agent_entry.cli.image.scripted import Step
from tests.support.bot import bash
from tests.support.container import REPOSITORY, ContainerBot, call, describe, shell

READ_ONLY = ("--read-only", "--tmpfs", "/tmp")


def test_grep_finds_the_wording_in_the_image(image):
    grep = ["--entrypoint", "grep", image, "-rc", "## Moderation", "/app/agent_entry"]
    counts = call("docker", "run", "--rm", *grep).stdout.splitlines()
    assert "/app/agent_entry/runtime/prompt/wording/platform/moderation.md:1" in counts


def test_the_labels_give_the_version_and_the_commit(image, checkout):
    labels = describe(image)["Config"]["Labels"]
    commit = checkout.git("rev-parse", "--short=12", "HEAD")
    assert labels["org.opencontainers.image.version"] == __version__
    assert labels["org.opencontainers.image.revision"] == commit


def test_each_promised_program_starts(image):
    programs = "agent-entry pi bwrap bash git curl jq rg fd ps pkill pip npm npx node bun bunx"
    script = f'for p in {programs}; do $p --version >/dev/null 2>&1 || echo "$p"; done'
    assert shell(image, script).split() == []


def test_a_command_finds_python_and_the_older_zones_and_can_open_its_own_output(bot):
    zones = "for z in US/Eastern Asia/Calcutta Europe/Paris Mars; do TZ=$z date -d @0 +%z; done"
    ran = bot.run(bash(f"{zones}; python -c 'print(6 * 7)' >/dev/stderr"), Step("Fine."))
    assert ran.tool_results[0].split() == ["-0500", "+0530", "+0100", "+0000", "42"]


def test_only_the_locked_packages_are_installed_and_none_is_for_the_commands(image):
    lock = (REPOSITORY / "container/requirements.lock").read_text()
    listing = shell(image, "pip list --format freeze --path /opt/agent-entry/lib")
    installed = {re.sub(r"[._](?=.*==)", "-", line.lower()) for line in listing.split()}
    assert installed == set(re.findall(r"^\S+==\S+", lock, re.MULTILINE))
    assert not [name for name in installed if name.startswith(("rich=", "docker="))]


def test_the_image_has_only_the_runtime_and_says_where_to_run_other_commands(image):
    listed = shell(image, "ls /app/agent_entry").split()
    assert set(listed) == {"__init__.py", "__pycache__", "runtime"}
    done = call("docker", "run", "--rm", image, "verify", check=False)
    assert done.returncode == 1
    assert "Run it outside the image" in done.stderr


def test_no_module_of_a_run_or_of_mrctl_is_compiled_at_start(image):
    script = """
        mkdir /tmp/space; export PI_BIN=/bin/true
        echo '{"prompt": "hi", "spaceWorkspace": "/tmp/space"}' |
          python3 -IS -v /usr/local/bin/agent-entry 2>&1 || true
        python3 -IS -v /usr/local/bin/mrctl 2>&1 || true
    """
    loaded = re.findall(r"^# code object from '?([^'\n]+)", shell(image, script, *READ_ONLY), re.M)
    for part in (
        "/usr/lib/python3",
        "/lib/pydantic/",
        "/agent_entry/runtime/loop/",
        "/agent_entry/runtime/mrctl/",
    ):
        assert any(part in file for file in loaded)
    assert [file for file in loaded if not file.endswith(".pyc")] == []


def test_node_accepts_the_baked_compile_cache(image):
    log = shell(image, "NODE_DEBUG_NATIVE=COMPILE_CACHE pi --version 2>&1", *READ_ONLY)
    verdicts = re.findall(
        r"cache for .*/dist/bundle/.* was (accepted|rejected|not initialized)", log
    )
    assert set(verdicts) == {"accepted"}, log[-2000:]


def test_a_run_uses_the_compiled_pi_and_the_path_has_the_stock_one(image):
    """Only a Bun takes this variable for an order to be one."""
    script = "export BUN_BE_BUN=1; /opt/pi/pi --version; pi --version"
    assert shell(image, script).split() == ["1.5.0", "1.11.0"]


def test_a_build_argument_selects_node(checkout, new_tag, tmp_path, needs_landlock):
    call(checkout.root / "build.sh", tag := new_tag(), env=os.environ | {"PI_RUNTIME": "node"})
    bot = ContainerBot(tmp_path, tag)
    with bot.cleanup:
        ran = bot.run(bash("readlink /opt/pi/pi"), Step("Fine."))
    assert (ran.reply, ran.tool_results) == ("Fine.", ["pi-node\n"])


def test_nothing_in_the_environment_home_or_working_directory_changes_the_launchers(image):
    script = """
        site=$(python3 -m site --user-site); mkdir -p "$site" /tmp/work; cd /tmp/work
        for f in "$site"/usercustomize.py sitecustomize.py agent_entry.py json.py; do
          echo 'print("CHANGED", flush=True)' >"$f"
        done
        export PYTHONPATH=/tmp/work
        python3 -c pass; echo ---; agent-entry --version; mrctl 2>&1 || true
    """
    plain_python, launchers = shell(image, script).split("---\n")
    assert "CHANGED" in plain_python
    assert launchers.splitlines() == [__version__, "error: API_URL not set"]


@pytest.mark.parametrize(
    ("arguments", "complaint"), [(["--fool"], "--fool is not an option"), (["a", "b"], "one tag")]
)
def test_build_refuses_wrong_usage(arguments, complaint):
    done = call(REPOSITORY / "build.sh", *arguments, check=False)
    assert done.returncode == 2
    assert complaint in done.stderr


def test_build_without_an_engine_says_so(engine, tmp_path):
    nowhere = os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    done = call(REPOSITORY / "build.sh", check=False, env=nowhere)
    assert done.returncode == 1
    assert "Start one, or set DOCKER_HOST" in done.stderr
