"""An image derived as the host derives one for its extensions' programs."""

import pytest

from agent_entry.cli.image.scripted import Step
from tests.support.bot import AGENT_ENTRY, bash
from tests.support.container import call, derive, sandbox_of, shell

INSTALLS = (
    "apt-get update && apt-get install --yes --no-install-recommends bc",
    # This pydantic would break the entrypoint, if it could reach it.
    "pip install --break-system-packages tabulate==0.9.0 pydantic==1.10.22",
    "npm install -g semver@7.6.3",
    "bun add -g json5@2.2.3",
)
# For each program: what can run its file directly, and words of its --help.
PROGRAMS = {
    "bc": ("$(ls /lib*/ld-linux* | head -1)", "--mathlib"),
    "tabulate": ("python3", "Pretty-print tabular data"),
    "semver": ("node", "--increment"),
    "json5": ("node", "--validate"),
}
SPELLINGS = (
    "{name} --help",
    "{path} --help",
    "$(realpath {path}) --help",
    "env X=1 {name} --help",
    "echo '{name} --help' >{name}.sh && sh {name}.sh",
    """python3 -c 'import subprocess; subprocess.run(["{name}", "--help"])'""",
    "ln -sf {path} alias-{name} && ./alias-{name} --help",
    "{runner} $(realpath {path}) --help",
)
under_both_sandboxes = pytest.mark.parametrize("profile", ["default", "privileged"])


@pytest.fixture(scope="module")
def derived(image, new_tag):
    steps = [f"RUN {command}" for command in (*INSTALLS, "chown -R mercury:mercury /home/mercury")]
    return derive(image, new_tag(), "USER root", *steps, "USER mercury")


@pytest.fixture(scope="module")
def paths(derived):
    return dict(zip(PROGRAMS, shell(derived, f"which {' '.join(PROGRAMS)}").split(), strict=True))


@pytest.fixture
def bot(bot, derived):
    bot.image = derived
    bot.write_global("agents/helper.md", "---\nname: helper\ndescription: Helps\n---\nHelp.")
    return bot


def try_spellings(bot, paths, spellings=SPELLINGS, **env):
    """Each program and command with its output, from the agent itself and from a subagent."""
    commands = [
        (name, spelling.format(name=name, path=paths[name], runner=runner))
        for name, (runner, _) in PROGRAMS.items()
        for spelling in spellings
    ]
    delegated = [(name, f"{name} --help") for name in PROGRAMS]
    ran = bot.run(
        Step(tools=[("bash", {"command": command}) for _, command in commands]),
        Step(tools=[("subagent", {"agent": "helper", "task": "Try them."})]),
        Step(tools=[("bash", {"command": command}) for _, command in delegated]),
        Step("Tried."),
        **env,
    )
    assert (ran.reply, sandbox_of(ran)) == ("Tried.", bot.sandbox)
    outputs = ran.requests[1].tool_results + ran.requests[3].tool_results
    return [(*tried, output) for tried, output in zip(commands + delegated, outputs, strict=True)]


def test_bun_installs_under_home_and_pip_and_npm_for_the_system(derived, paths):
    assert paths["json5"] == "/home/mercury/.bun/bin/json5"
    assert [paths[name] for name in ("tabulate", "semver")] == [
        "/usr/local/bin/tabulate",
        "/usr/local/bin/semver",
    ]
    assert shell(derived, "python3 -c 'import pydantic; print(pydantic.VERSION)'") == "1.10.22\n"


def test_npx_and_require_find_what_npm_installed(derived):
    script = """npx --offline semver 1.2.3; node -p 'require("semver").major("4.5.6")'"""
    assert shell(derived, script).split() == ["1.2.3", "4"]


# One sandbox is enough to show that each spelling is a way to start the program.
@pytest.mark.parametrize(
    ("profile", "spellings"), [("default", SPELLINGS), ("privileged", SPELLINGS[:1])]
)
def test_the_installed_programs_run(bot, paths, spellings):
    for name, command, output in try_spellings(bot, paths, spellings):
        assert PROGRAMS[name][1] in output, command


@under_both_sandboxes
def test_denied_programs_fail_in_every_spelling(bot, paths):
    denied = ",".join(PROGRAMS)
    for name, command, output in try_spellings(bot, paths, MERCURY_DENIED_CLIS=denied):
        assert PROGRAMS[name][1] not in output, command
        assert "permission denied" in output.lower(), command


@under_both_sandboxes
def test_denying_a_program_under_home_leaves_all_else_usable(bot, paths):
    bot.write("notes.txt", "json5 is mentioned\n")
    ran = bot.run(
        bash(f"cat {paths['json5']}"),
        bash("grep -E 'other|json5' notes.txt"),
        bash("echo '6 * 7' | bc; semver 1.2.3; bun -e 'console.log(`bun`)'"),
        bash("echo kept >~/.cache/file && cat ~/.cache/file"),
        Step("Done."),
        MERCURY_DENIED_CLIS="json5",
    )
    refused, *allowed = map(str.strip, ran.tool_results)
    assert "Permission denied" in refused
    assert allowed == ["json5 is mentioned", "42\n1.2.3\nbun", "kept"]


def test_verify_accepts_the_derived_image(derived, needs_landlock):
    done = call(AGENT_ENTRY, "verify", derived, check=False)
    assert done.returncode == 0, done.stdout
