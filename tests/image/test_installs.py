"""The agent installs packages of its own. Both are made here, so no registry is asked."""

import json
import zipfile

import pytest

from agent_entry.cli.image.scripted import Step
from tests.support.container import PROFILES, derive, sandbox_of

WHEEL = "pace-1-py3-none-any.whl"
WHEEL_FILES = {
    "pace.py": "def main(): print(__file__)",
    "pace-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: pace\nVersion: 1\n",
    "pace-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "pace-1.dist-info/entry_points.txt": "[console_scripts]\npace = pace:main\n",
    "pace-1.dist-info/RECORD": "",
}
NPM_FILES = {
    "package.json": json.dumps({"name": "lap", "version": "1.0.0", "bin": "lap.js"}),
    "lap.js": "#!/usr/bin/env node\nconsole.log(__filename)",
}
# By the folder under ~/.local from which the installed program should say that it runs.
INSTALLS = {
    "lib/python3": f"pip install --no-index {WHEEL} >&2 && pace",
    "lib/node_modules": "npm install -g --offline --install-links ./lap >&2 && lap",
    "venv": f"python3 -m venv ~/.local/venv && ~/.local/venv/bin/pip install --no-index {WHEEL} >&2"
    " && ~/.local/venv/bin/pace",
}


@pytest.fixture(scope="module")
def with_program(image, new_tag):
    """A program in HOME, as Bun installs them. Denying it leaves Landlock least to grant."""
    return derive(image, new_tag(), "RUN cp /bin/true /home/mercury/.bun/bin/napkin")


@pytest.mark.parametrize("profile", PROFILES)
def test_pip_npm_and_venv_install_into_home_beside_a_denied_program(bot, profile, with_program):
    bot.image = with_program
    installs = dict(INSTALLS)
    if profile == "locked-down":  # HOME is under /tmp there.
        bot.tmpfs["/tmp"] = "exec"
    if profile != "default":  # A venv is slow, and needs no more of a sandbox than pip does.
        del installs["venv"]
    with zipfile.ZipFile(bot.workspace / WHEEL, "w") as wheel:
        for name, content in WHEEL_FILES.items():
            wheel.writestr(name, content)
    for name, content in NPM_FILES.items():
        bot.write(f"lap/{name}", content)
    commands = ("echo ~", "~mercury/.bun/bin/napkin", *installs.values())
    calls = Step(tools=[("bash", {"command": command}) for command in commands])
    ran = bot.run(calls, Step("Installed."), MERCURY_DENIED_CLIS="napkin")
    home, refusal, *outputs = map(str.strip, ran.tool_results)
    assert sandbox_of(ran) == bot.sandbox
    assert "Permission denied" in refusal
    for output, folder in zip(outputs, installs, strict=True):
        assert output.splitlines()[-1].startswith(f"{home}/.local/{folder}"), output
