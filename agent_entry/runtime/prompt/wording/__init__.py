"""Load the text that we send to models from the Markdown files in this folder.

Most of that text lives here. A few short markers and tool errors are in the code.
"""

from functools import cache
from pathlib import Path
from string import Template


def say(file: str, /, **values: object) -> str:
    """Return a file's text with its `$variables` filled in. A missing value is an error."""
    return _template(file).substitute(values).strip()


def table(file: str) -> dict[str, str]:
    """Parse a file of `- name: text` lines into a dict."""
    entries = (line.removeprefix("- ").partition(": ") for line in say(file).split("\n"))
    return {name: text for name, _, text in entries}


def templates(folder: str) -> dict[str, str]:
    """Return the text of each file in a folder, by name, with its `$variables` still in it."""
    names = (path.stem for path in (Path(__file__).parent / folder).glob("*.md"))
    return {name: _template(f"{folder}/{name}").template for name in names}


def source(file: str) -> str:
    return f"agent_entry/runtime/prompt/wording/{file}.md"


@cache
def _template(file: str) -> Template:
    return Template((Path(__file__).parent / f"{file}.md").read_text(encoding="utf-8"))
