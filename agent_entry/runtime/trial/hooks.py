"""The paths that the model sees, and where they are in a scratch copy.

A copy mirrors a container's file tree: /spaces/main is at ROOT/spaces/main. It holds only the
mounts, and every symlink in it points inside it. So a path that begins with ROOT and has no `..`
cannot escape, whichever other spellings of the path pi tries.
"""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel

from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.loop.hooks import Hooks
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi.locate import find_pi
from agent_entry.runtime.prompt import kinds, wording
from agent_entry.runtime.prompt.agents import TOOL_NAME
from agent_entry.runtime.prompt.files import tool_path
from agent_entry.runtime.prompt.layers import Layer, without
from agent_entry.runtime.prompt.snapshot import Inputs
from agent_entry.runtime.trial.supervision import Supervisor

HOME = "/home/mercury"


class Places(NamedTuple):
    workspace: str
    global_dir: str
    docs: str | None
    # Where pi's preamble says that pi is installed. None keeps this machine's path.
    pi: str | None

    def allow(self, root: str, path: str, *, writing: bool) -> str | None:
        """Return the path to give pi in place of the model's, or None if it is out of bounds."""
        try:
            absolute = tool_path(path, self.workspace, HOME)
            real = os.path.realpath(root + absolute)
        except ValueError:  # A NUL, or a malformed URL.
            return None
        folders = [self.workspace] if writing else [self.workspace, self.global_dir, self.docs]
        if not any(f"{real}/".startswith(f"{root}{folder}/") for folder in folders if folder):
            return None
        # A plain relative path stays, as a subagent may have a working directory of its own.
        plain = path in (".", absolute.removeprefix(f"{self.workspace}/"))
        return path if plain and re.match(r"[\w.]", path) else root + absolute


# JOINED: All the ways in which a trial differs from a run.


WRITING_TOOLS = ("edit", "write")
_FILE_TOOLS = ("read", "grep", "find", "ls", *WRITING_TOOLS)
TOOLS = ("bash", TOOL_NAME, *_FILE_TOOLS)


class Output(NamedTuple):
    """The result to give a shell command in place of running it."""

    output: str
    failed: bool


class Orders(BaseModel):
    places: Places
    now: datetime
    seconds_left: int
    commands: dict[str, Output] = {}
    # Patterns of layer ids.
    without: list[str] = []
    # Layers to send in place of today's.
    layers: list[Layer] | None = None
    # The copy's root. Empty with `shell`: the copy is then the container, which confines tools.
    root: str = ""
    shell: bool = False
    dry: bool = False
    # Use the project's whole model chain and its retries, not only the first model.
    fallbacks: bool = False


def matches(layer_id: str, pattern: str) -> bool:
    """Match a layer id against a glob. An id matches itself even if it has glob characters."""
    return layer_id == pattern or fnmatchcase(layer_id, pattern)


def not_run() -> Notice:
    return Notice(wording.say("trial/not_run"), code="trial_not_run")


def outside(places: Places) -> Notice:
    text = wording.say("trial/outside", workspace=places.workspace, global_dir=places.global_dir)
    return Notice(text, code="trial_outside")


def unshare(workspace: str, name: str) -> None:
    """Replace each hard-linked file called `name` with a private copy, before a tool writes to it.

    Files are matched by name, because a subagent's relative path may start in any folder.
    """
    for path in (os.path.join(at, name) for at, _, names in os.walk(workspace) if name in names):
        if os.path.isfile(real := os.path.realpath(path)) and os.stat(real).st_nlink > 1:
            os.replace(shutil.copy2(real, f"{real}.{os.urandom(4).hex()}"), real)


class TrialHooks(Hooks):
    remembers_outages = False

    def __init__(self, orders: Orders, environ: Mapping[str, str]) -> None:
        self.orders = orders
        self._places, self._environ = orders.places, environ
        self.waits_out_rate_limits = not orders.fallbacks
        self.runs_commands = orders.shell
        self.supervisor: Supervisor | None = None
        # Unmasked, unlike in a trace: the layers sent to the last model, and each shell command.
        self.sent: list[Layer] = []
        self.commands: list[str] = []

    def inputs(self, inputs: Inputs) -> Inputs:
        return replace(
            inputs,
            global_dir=replace(inputs.global_dir, shown=self._places.global_dir),
            workspace=replace(inputs.workspace, shown=self._places.workspace),
            docs=self._places.docs,
        )

    def clock(self, now: datetime, seconds_left: float) -> tuple[datetime, float]:
        return self.orders.now, self.orders.seconds_left

    def layers(self, layers: list[Layer], subagent: str | None) -> list[Layer]:
        if self.orders.layers is not None and subagent is None:
            layers = self.orders.layers
        else:
            layers = [self._as_in_image(b) if b.kind.name == kinds.PI.name else b for b in layers]
        patterns = self.orders.without
        unwanted = (b for b in layers if b.sent and b.kind.name != kinds.MESSAGE.name)
        layers = without(
            layers, {b.id for b in unwanted if any(matches(b.id, p) for p in patterns)}
        )
        if subagent is None:
            self.sent = layers
        return layers

    def before_request(self, cost: float) -> None:
        if self.supervisor:
            self.supervisor.ask(cost)

    def tool_call(
        self, name: str, arguments: dict[str, Any]
    ) -> dict[str, Any] | tuple[Notice, bool]:
        if name == "bash":
            self.commands.append(command := arguments["command"].strip())
            if known := self.orders.commands.get(command):
                return Notice(known.output), known.failed
        if self.orders.shell or name == TOOL_NAME:  # A subagent's own calls come here too.
            return arguments
        if name not in _FILE_TOOLS:
            return not_run(), True
        wanted = arguments.get("path") or "."
        path = self._places.allow(self.orders.root, wanted, writing=name in WRITING_TOOLS)
        if path is None:
            return outside(self._places), True
        if name in WRITING_TOOLS:
            unshare(self.orders.root + self._places.workspace, os.path.basename(path))
        return arguments | {"path": path}

    def tool_result(self, name: str, text: str) -> str:
        return text.replace(self.orders.root, "")

    def _as_in_image(self, layer: Layer) -> Layer:
        text = layer.text.replace(self.orders.root, "")
        if self._places.pi:
            text = text.replace(f"{self._pi_home}/", f"{self._places.pi}/")
        return replace(layer, text=text)

    @cached_property
    def _pi_home(self) -> str:
        return str(find_pi(EarlySettings(self._environ)).resolve().parent)
