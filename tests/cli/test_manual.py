"""The manual, typed into a copy of the example project. docs/contributing has the conventions."""

import os
import re
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

from agent_entry.cli.main import COMMANDS
from tests.support.bot import PROGRAMS, REPOSITORY, write
from tests.support.people import call, call_json, widest, words
from tests.support.trials import rehearse

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
FOR_USERS = [page for page in PAGES if page.parent.name != "contributing"]

_PART = re.compile(
    r"(?P<needs><!-- needs: [^\n]+ -->\n)?```(?P<kind>\w+)\n(?P<body>.*?)```|`(?P<inline>[^`]+)`",
    re.DOTALL,
)
# Inline commands that have a placeholder or need Docker. `setup` has tests of its own.
_NOT_RUNNABLE = re.compile(r" \[?[A-Z]+\b|^agent-entry (verify|setup)")


def name(page):
    return str(page.relative_to(REPOSITORY))


def parts(page):
    """Each block or inline command, as (kind, text, whether it can be run here)."""
    for found in _PART.finditer(page.read_text()):
        if found["kind"]:
            yield found["kind"], found["body"], not found["needs"]
        elif found["inline"].startswith("agent-entry ") and found["inline"].split()[1] in COMMANDS:
            yield "sh", found["inline"], not _NOT_RUNNABLE.search(found["inline"])


def commands(kind, text):
    """Each command, with the lines that it is said to print."""
    if kind == "console":
        return [step.splitlines() for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
    # Running the tests from a test would never end.
    lines = text.splitlines() if kind == "sh" else []
    return [[line] for line in lines if not line.startswith("make ")]


@pytest.fixture(scope="session")
def example(tmp_path_factory, pi):
    folder = tmp_path_factory.mktemp("manual") / "club"
    call_json("demo", "--keep", folder, env={"PI_BIN": pi})
    return folder


class Reader:
    """Someone at a terminal in ~/my-bot."""

    def __init__(self, example, home, pi, rehearses_blame=True):
        self.rehearses_blame = rehearses_blame
        self.cwd = shutil.copytree(example, home / "my-bot")
        self.env = {"PI_BIN": str(pi), "HOME": str(home), "PATH": f"{PROGRAMS}:{os.defpath}"}

    def follow(self, kind, text):
        if kind == "dotenv":
            write(self.cwd / ".env", (self.cwd / ".env").read_text() + text)
            self.type("agent-entry check")
        elif kind == "yaml" and (named := re.match(r"# (\S+\.yaml)\n", text)):
            write(self.cwd / named[1], text)
        for command, *expected in commands(kind, text):
            self.type(command, *expected)

    def type(self, command, *expected):
        done = self._run(command)
        said = f"$ {command}\n{done.stdout}{done.stderr}"
        assert done.returncode in ((0, 1) if expected else (0,)), said
        lines = map(words, done.stdout.splitlines())
        assert all(words(line) in lines for line in expected), said
        assert "--prompt" in command or widest(done.stdout) <= 80, said

    def _run(self, command):
        program, *arguments = shlex.split(command, comments=True)
        if program == "agent-entry" and "&&" not in arguments:  # Saves Python's start.
            arguments = [re.sub("^~", self.env["HOME"], one) for one in arguments]
            if arguments[0] == "blame" and self.rehearses_blame:
                return rehearse(*arguments, env=self.env, cwd=self.cwd)
            return call(*arguments, env=self.env, cwd=self.cwd, code=None)
        script = f'{command}\nstatus=$?; pwd > "$HOME/cwd"; exit $status'
        done = subprocess.run(
            ["sh", "-c", script],
            env=self.env,
            cwd=self.cwd,
            input="",
            capture_output=True,
            text=True,
        )
        self.cwd = Path(Path(self.env["HOME"], "cwd").read_text().strip())
        return done


def runnable(page):
    steps = [(kind, text) for kind, text, can_run in parts(page) if can_run]
    return steps if any(kind == "dotenv" or commands(kind, text) for kind, text in steps) else []


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(runnable, FOR_USERS)), ids=name)
def test_a_page_can_be_followed_with_no_host_or_key(example, tmp_path, pi, page):
    # A blame starts pi some forty times, so only the README's does.
    reader = Reader(example, tmp_path, pi, rehearses_blame=page != PAGES[0])
    for step in runnable(page):
        reader.follow(*step)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("sh", "agent-entry check --space nowhere"),
        ("sh", "false && true"),
        ("console", "$ agent-entry check\nNo findings in 3 spaces."),
        ("dotenv", "MERCURY_AGENT_NETWORK=https://example.com\n"),
    ],
)
def test_a_wrong_page_would_be_noticed(example, tmp_path, pi, kind, text):
    with pytest.raises(AssertionError):
        Reader(example, tmp_path, pi).follow(kind, text)


@cache
def help_of(*command):
    return call(*command, "--help").stdout


def test_the_commands_that_cannot_be_run_here_have_real_flags():
    texts = (text for page in PAGES for _, text, can_run in parts(page) if not can_run)
    typed = re.findall(r"agent-entry ((?:traces |memory )?[a-z]+)([^#\n]*)", "\n".join(texts))
    assert len(typed) > 15
    for command, rest in typed:
        for flag in re.findall(r"--[a-z-]+", rest):
            assert re.search(rf"{flag}\b", help_of(*command.split())), (command, flag)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", _PART.sub(r"\g<inline>", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    linked = {page: [] for page in PAGES}
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked[page].append(target := (page.parent / path).resolve() if path else page)
            assert target.exists(), (name(page), path)
            assert not anchor or anchor in anchors(target), (name(page), path, anchor)
    assert set(PAGES[1:]) <= set(linked[PAGES[0]])


def test_the_recommended_settings_are_those_that_install_prints(club):
    recommended = "\n".join(call_json("install", cwd=club.root)["recommended"]) + "\n"
    for page in (REPOSITORY / "README.md", REPOSITORY / "docs/guides/switch.md"):
        assert [text for kind, text, _ in parts(page) if kind == "dotenv"] == [recommended]


def test_the_guides_stay_short_and_users_read_layer_and_model():
    guides = [REPOSITORY / "docs/concepts.md", *(REPOSITORY / "docs/guides").iterdir()]
    assert 1000 < sum(len(page.read_text().split()) for page in guides) < 8000
    jargon = re.compile(r"\b(?:a|each|the|one) (?:block|leg)\b", re.IGNORECASE)
    using = [page.name for page in FOR_USERS if jargon.search(page.read_text())]
    assert using == ["formats.md", "inspect.md"]  # Where they explain the names of fields.
