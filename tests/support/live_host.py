"""A stand-in host that changes a project's database through its API, by Mercury 0.9.0's rules."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from subprocess import PIPE
from urllib.parse import unquote

from agent_entry.cli.project import Project
from agent_entry.runtime.payload import ALL_PERMISSIONS
from tests.support.host_api import StandInHost

_CONFIG = {
    "context.mode": "context|clear",
    "context.window_size": r"\d+",
    "trigger.match": "prefix|mention|always",
    "agent-entry.persona_exclusive": "true|false",
}
# The host knows each zone under one name only.
_ZONES = ("UTC", "Europe/London", "Asia/Tokyo", "Asia/Calcutta")
_HOLD = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1])
input(f"{database.execute('SELECT count(*) FROM spaces').fetchall()}\\n")
"""


def add_task_columns(club):
    """The example's database has only the columns that every command needs."""
    with closing(sqlite3.connect(club.database)) as database, database:
        present = {row[1] for row in database.execute("PRAGMA table_info(tasks)")}
        for column in ("cron", "at", "timezone", "silent"):
            if column not in present:
                database.execute(f"ALTER TABLE tasks ADD {column}")


class Refusal(Exception):
    pass


def _require(condition, message, status=400):
    if not condition:
        raise Refusal(status, {"error": message})


class LiveHost(StandInHost):
    """Puts its port into the project's `.env`.

    The first request like `fails_at`, such as "PUT /api/prefs", gets a 500. With
    `fails_after_acting`, it is carried out and the connection is then closed.
    """

    def __init__(self, club):
        super().__init__({})
        self.club, self.fails_at, self.fails_after_acting = club, None, False
        self._last_id = 100

    def __enter__(self):
        super().__enter__()
        add_task_columns(self.club)
        settings = (self.club.root / ".env").read_text()
        self.club.write(".env", f"{settings}MERCURY_PORT={self.url.rpartition(':')[2]}\n")
        self._secret = Project.open(self.club.root).config.get("API_SECRET")
        # As the real host does. The lock of a connection in this process would not show here.
        self._holder = subprocess.Popen(
            [sys.executable, "-IS", "-c", _HOLD, self.club.database], stdin=PIPE, stdout=PIPE
        )
        self._holder.stdout.readline()
        return self

    def __exit__(self, *_):
        self._holder.communicate(b"\n")
        super().__exit__()

    def answer(self, request):
        self.requests.append(request)
        if fails := f"{request.method} {request.path}" == self.fails_at:
            self.fails_at = None
        if fails and not self.fails_after_acting:
            return 500, {"error": "Internal error"}
        try:
            with closing(sqlite3.connect(self.club.database)) as self._database, self._database:
                self._database.row_factory = sqlite3.Row
                reply = self._route(request) or {}
        except Refusal as refusal:
            return refusal.args
        return (lambda _: None) if fails else reply

    def _sql(self, statement, *values):
        return [dict(row) for row in self._database.execute(statement, values)]

    def _route(self, request):
        headers, body = request.headers, request.body
        _require(headers.get("authorization") == f"Bearer {self._secret}", "Unauthorized", 401)
        route = [request.method, *map(unquote, request.path.split("/")[2:])]
        if route[:3] == ["PUT", "console", "spaces"] and route[4:] == ["config"]:
            _require(self._sql("SELECT 1 FROM spaces WHERE id = ?", route[3]), "Not found", 404)
            return self._configure(route[3], body["key"], body["value"], "dashboard")
        caller, space = headers.get("x-mercury-caller"), headers.get("x-mercury-space")
        _require(caller and re.fullmatch("[a-z0-9-]+", space), "Missing identity")
        self._sql("INSERT OR IGNORE INTO spaces (id) VALUES (?)", space)
        self._database.commit()
        project = Project.open(self.club.root)
        role = project.space(space).role(caller, project.admins)
        permissions = project.space(space).permissions(role, project.profile)[0]
        needed = "tasks.create" if route == ["POST", "tasks"] else "config.set"
        _require(needed in permissions, f"Forbidden: requires '{needed}' permission", 403)
        if route[1] == "tasks":
            return self._tasks(route, body, space, caller)
        return self._settings(route, body, space, caller)

    def _settings(self, route, body, space, caller):
        match route:
            case "GET", "spaces", "current":
                return {"space": {"id": space}}
            case "PUT", "config":
                _require(body["key"] in _CONFIG, f"Invalid config key {body['key']}")
                _require(re.fullmatch(_CONFIG[body["key"]], body["value"]), "Invalid value")
                self._configure(space, body["key"], body["value"], caller)
            case "PUT", "permissions":
                _require({*body["permissions"]} <= {*ALL_PERMISSIONS}, "Invalid permissions")
                key = f"role.{body['role']}.permissions"
                self._configure(space, key, ",".join(body["permissions"]), caller)
            case "PUT", "prefs":
                key, value = body["key"], body["value"]
                _require(re.fullmatch("[a-z0-9][a-z0-9._-]{0,63}", key), "Invalid key")
                _require(len(value) <= 500, "The value is too long")
                self._sql("REPLACE INTO space_preferences VALUES (?, ?, ?)", space, key, value)
                stored = self._sql("SELECT 1 FROM space_preferences WHERE space_id = ?", space)
                _require(len(stored) <= 50, "Too many preferences")
            case "DELETE", "prefs", key:
                query = "DELETE FROM space_preferences WHERE space_id = ? AND key = ? RETURNING 1"
                _require(self._sql(query, space, key), "Not found", 404)
            case "POST", "roles":
                self._set_role(space, body["platformUserId"], body["role"])
            case "DELETE", "roles", user:
                self._set_role(space, user, "member")
            case _:
                _require(False, "Not found", 404)
        return None

    def _tasks(self, route, body, space, caller):
        own = "WHERE space_id = ? AND id = ? RETURNING 1"
        match route:
            case "GET", _:
                return {"tasks": self._sql("SELECT * FROM tasks WHERE space_id = ?", space)}
            case "POST", _:
                self._create_task(body, space, caller)
            case "POST", _, task, "pause" | "resume" as verb:
                query = f"UPDATE tasks SET active = ? {own}"
                _require(self._sql(query, verb == "resume", space, task), "Not found", 404)
            case "DELETE", _, task:
                _require(self._sql(f"DELETE FROM tasks {own}", space, task), "Not found", 404)
            case _:
                _require(False, "Not found", 404)
        return None

    def _create_task(self, body, space, caller):
        cron, at, zone = body.get("cron"), body.get("at"), body.get("timezone")
        _require(body["prompt"] and bool(cron) != bool(at), "Give a prompt, and cron or at")
        _require(not cron or " 30 2 " not in cron, "Invalid cron expression")
        _require(not at or datetime.fromisoformat(at) > datetime.now(UTC), "at is in the past")
        _require(zone in (None, *_ZONES), f"Invalid timezone: {zone}")
        self._last_id += 1
        self._sql(
            "INSERT INTO tasks (id, space_id, prompt, created_by, active, cron, at, timezone,"
            " silent) VALUES (?, ?, ?, ?, 1, ?, ?, ?, ?)",
            *(self._last_id, space, body["prompt"], caller, cron, at, zone, body["silent"]),
        )

    def _configure(self, space, key, value, by):
        self._sql("REPLACE INTO space_config VALUES (?, ?, ?, ?)", space, key, value, by)

    def _set_role(self, space, user, role):
        self._sql(
            "INSERT INTO space_roles (space_id, platform_user_id, role) VALUES (?, ?, ?)"
            " ON CONFLICT DO UPDATE SET role = excluded.role",
            *(space, user, role),
        )
