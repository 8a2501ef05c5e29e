"""A copy of the example project, to change and to point the real program at."""

import json
import shutil
import sqlite3
from contextlib import closing

from agent_entry.cli.project import Project, example
from agent_entry.cli.project.database import HOST_VERSION
from agent_entry.cli.project.run_spec import build_spec
from agent_entry.cli.project.run_vars import Variables
from tests.support.bot import write
from tests.support.people import call

GLOBAL = ".mercury/global"
MAIN = ".mercury/spaces/main"


def skill(name, description="Use it when asked."):
    return f"---\nname: {name}\ndescription: {description}\n---\nDo it.\n"


class Club:
    def __init__(self, root):
        self.root = example.create(root).root
        self.database = self.root / ".mercury/state.db"

    def write(self, path, content):
        return write(self.root / path, content)

    def sql(self, statement, *rows):
        with closing(sqlite3.connect(self.database)) as database, database:
            database.executemany(statement, rows or [()])

    def configure(self, key, value, by="test"):
        self.sql("REPLACE INTO space_config VALUES ('main', ?, ?, ?)", (key, value, by))

    def remove_companion(self):
        shutil.rmtree(self.root / ".mercury/extensions/agent-entry")

    def files(self):
        """Enough to notice any file or folder that was added, removed or written."""
        return {
            path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
            for path in self.root.rglob("*")
        }

    def command(self, *arguments, **options):
        """Run in the project's folder, with no pi to be found."""
        env = {"PI_BIN": "/no/pi", "HOME": self.root.parent}
        return call(*arguments, **{"cwd": self.root, "env": env, "code": None} | options)

    def findings(self, *arguments):
        done = self.command("check", "--json", *arguments)
        assert done.stdout, done.stderr
        findings = json.loads(done.stdout)["findings"]
        assert done.returncode == (1 if findings else 0)
        assert all(finding["file"] and finding["cause"] and finding["fix"] for finding in findings)
        return findings

    def launch(self, space=example.SPACE, model=None, host_version=HOST_VERSION, **variables):
        project, given = Project.open(self.root), Variables(space=space, **variables)
        return build_spec(project, given, model=model, host_version=host_version)

    def lend_to(self, bot):
        """Have the bot answer the example's message from this project's folders."""
        launch = self.launch(caller=example.CALLER, message=example.MESSAGE)
        bot.env |= {"PI_CODING_AGENT_DIR": self.root / GLOBAL}
        bot.payload = launch.payload | {"spaceWorkspace": str(self.root / MAIN)}
        return launch
