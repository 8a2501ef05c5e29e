"""A run's watch on its workspace without the run, and what the history then holds."""

import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace
from itertools import count
from types import SimpleNamespace
from weakref import proxy

from agent_entry.runtime.prompt.files import Mount
from agent_entry.runtime.record.history import History
from agent_entry.runtime.record.history_db import FOLDER, Author
from agent_entry.runtime.record.history_store import DATABASE
from agent_entry.runtime.record.watcher import Watcher
from agent_entry.runtime.sandbox.choose import Sandbox
from tests.support.bot import write
from tests.support.project import MAIN

_NUMBERS = count(1)


def opened(workspace):
    history = History(Mount("space", workspace, str(workspace)))
    history.catch_up()
    return history


def changes(workspace):
    """Each change's path, caller, and texts before and after."""
    contents = opened(workspace).contents
    return [
        (one.path, one.author.caller, contents.text(one.before), contents.text(one.after))
        for one in contents.changes
    ]


def packed(workspace, word):
    """The bytes that the database has for each text with this word."""
    contents = opened(workspace).contents
    with closing(sqlite3.connect(workspace / FOLDER / DATABASE)) as database:
        rows = database.execute("SELECT * FROM texts").fetchall()
    return [data for sha256, data in rows if word in contents.text(sha256)]


def edit(club, text, caller="example:ben", path="MEMORY.md", name=None):
    """Change a file of the example as a run would, and return the version. None removes it."""
    history, file = opened(club.root / MAIN), club.root / MAIN / path
    file.unlink() if text is None else write(file, text)
    history.look(Author(f"run-{next(_NUMBERS)}", caller, name or caller.partition(":")[2].title()))
    history.save()
    return history.contents.changes[-1].version


class Run:
    """As a context manager it ends properly, unless it was killed."""

    def __init__(self, inputs, caller="api:bob", *, is_admin=False):
        self.name, self.notices, self.watcher = f"run-{next(_NUMBERS)}", [], Watcher()
        self.root, permissions = inputs.workspace.root, ("prefs.set",) if is_admin else ()
        inputs = replace(inputs, caller=replace(inputs.caller, id=caller, permissions=permissions))
        self.has_job, this = False, proxy(self)
        processes = SimpleNamespace(
            sandbox=Sandbox(),
            has_tools=lambda: this.has_job,
            end_tools=bool,
            hold_commands=lambda: True,
            release_commands=bool,
            end_all=lambda: setattr(this, "has_job", False),
        )
        self.watcher.begin(
            inputs, processes, self.name, lambda *new, to=self.notices: to.extend(new)
        )

    @property
    def codes(self):
        return [notice.code for notice in self.notices]

    def permit(self, call):
        assert not self.watcher.before_tool(call, "bash", {}, None)
        self.watcher.prepare()

    def start(self, work):
        """Do a tool's work, a shell command or a function, but do not end the call."""
        self.permit(1)
        if callable(work):
            work()
        else:
            subprocess.run(["bash", "-c", work], cwd=self.root, capture_output=True)

    def tool(self, work):
        self.start(work)
        return self.watcher.after_tool(1)

    def kill(self):
        self.watcher = None  # Its lock goes with it.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.watcher:
            self.watcher.end()
