"""All the ways in which a trial differs from a run.

A trial runs on a scratch copy that mirrors a container's file tree: /spaces/main is at
ROOT/spaces/main. The copy holds only the mounts, and every symlink in it points inside it. So a
path that begins with ROOT and has no `..` cannot escape, whichever other spellings of it pi tries.
"""

import os
import re
import shutil
from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from agent_entry.runtime import matching
from agent_entry.runtime.loop.hooks import Hooks
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import kinds, wording
from agent_entry.runtime.prompt.agents import TOOL_NAME
from agent_entry.runtime.prompt.files import Mount, tool_path
from agent_entry.runtime.prompt.layers import Layer, without
from agent_entry.runtime.prompt.snapshot import Inputs

HOME = "/home/mercury"
WRITING_TOOLS = ("edit", "write")
_FILE_TOOLS = ("read", "grep", "find", "ls", *WRITING_TOOLS)
TOOLS = ("bash", TOOL_NAME, *_FILE_TOOLS)
# The codes of the results that are given in place of running a tool.
NOT_RUN, OUTSIDE = "trial_not_run", "trial_outside"
# As in JavaScript, a slash inside is escaped. So a command such as `/bin/ls /tmp/` is no pattern.
_PATTERN = re.compile(r"/((?:\\.|[^/\\])+)/(i?)", re.DOTALL)


class Paths(NamedTuple):
    """The paths that the model sees."""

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


class Output(NamedTuple):
    """The result to give a shell command in place of running it."""

    output: str
    failed: bool


class Overrides(BaseModel, frozen=True):
    """What a run without the host is told, beside its variables, payload and mounts."""

    paths: Paths
    now: datetime
    seconds_left: int
    commands: dict[str, Output] = {}
    # Patterns of layer ids.
    without: list[str] = []
    # Layers to send in place of today's.
    layers: list[Layer] | None = None
    # Run shell commands. The copy is then in a container, which confines the tools.
    shell: bool = False
    # Use the project's whole model chain and its retries, not only the first model.
    fallbacks: bool = False
    # The sources to report, so that a report names what to edit: of files, by the path that the
    # model sees; of layers that come from no file, by id; and of the caller's permissions.
    file_sources: dict[str, str] = {}
    layer_sources: dict[str, str] = {}
    permissions_source: str = ""

    def output_of(self, command: str) -> Output | None:
        """Return the output that is given for this exact command, or else by the first pattern."""
        if (command := command.strip()) in self.commands:
            return self.commands[command]
        for key, output in self.commands.items():
            if (regex := command_pattern(key)) and matching.search(regex, command):
                return output
        return None

    def apply(self, inputs: Inputs) -> Inputs:
        """Return the inputs with the paths that the model sees, and the sources to report."""
        caller, roster = inputs.caller, inputs.roster
        if self.permissions_source:
            caller = replace(caller, permissions_source=self.permissions_source)
        if roster.source:
            roster = replace(roster, source=self.layer_sources.get("members", roster.source))
        return replace(
            inputs,
            payload=inputs.payload.model_copy(update={"space_workspace": self.paths.workspace}),
            caller=caller,
            roster=roster,
            global_dir=self.name_mount(inputs.global_dir, self.paths.global_dir),
            workspace=self.name_mount(inputs.workspace, self.paths.workspace),
            docs=self.paths.docs,
        )

    def name_mount(self, mount: Mount, shown: str) -> Mount:
        """Return the mount as the model sees it at `shown`, with the sources of its files."""
        sources = {
            at[len(shown) + 1 :]: source
            for at, source in ({shown: shown} | self.file_sources).items()
            if f"{at}/".startswith(f"{shown}/")
        }
        return replace(mount, shown=shown, sources=sources)


def command_pattern(key: str) -> str | None:
    """Return the regex of a key of `commands` that is written `/regex/` or `/regex/i`."""
    found = _PATTERN.fullmatch(key.strip())
    return found and f"(?s{found[2]}){found[1]}"


def matches(layer_id: str, pattern: str) -> bool:
    """Match a layer id against a glob. An id matches itself even if it has glob characters."""
    return layer_id == pattern or fnmatchcase(layer_id, pattern)


class TrialHooks(Hooks):
    remembers_outages = keeps_history = False

    def __init__(self, overrides: Overrides, root: str, pi: Path | None) -> None:
        """`root` is the copy's root, or empty in a container. `pi` is this machine's own pi."""
        self._overrides, self._root, self._pi = overrides, root, pi
        self.waits_out_rate_limits = not overrides.fallbacks
        self.runs_commands = overrides.shell
        # The layers for the model that answered, or that was tried last.
        self.sent: list[Layer] = []

    def inputs(self, inputs: Inputs) -> Inputs:
        return self._overrides.apply(inputs)

    def clock(self, now: datetime, seconds_left: float) -> tuple[datetime, float]:
        return self._overrides.now, self._overrides.seconds_left

    def layers(self, layers: list[Layer], subagent: str | None) -> list[Layer]:
        if self._overrides.layers is not None and subagent is None:
            layers = self._overrides.layers
        else:
            layers = list(map(self._as_reported, layers))
        unwanted = {
            layer.id
            for layer in layers
            if layer.kind.name != kinds.MESSAGE.name
            and any(matches(layer.id, pattern) for pattern in self._overrides.without)
        }
        layers = without(layers, unwanted)
        if subagent is None:
            self.sent = layers
        return layers

    def tool_call(
        self, name: str, arguments: dict[str, Any]
    ) -> dict[str, Any] | tuple[Notice, bool]:
        overrides, paths = self._overrides, self._overrides.paths
        if name == "bash" and (known := overrides.output_of(arguments["command"])):
            return Notice(known.output), known.failed
        if overrides.shell or name == TOOL_NAME:  # A subagent's own calls come here too.
            return arguments
        if name not in _FILE_TOOLS:
            return Notice(wording.say("trial/not_run"), code=NOT_RUN), True
        path = paths.allow(self._root, arguments.get("path") or ".", writing=name in WRITING_TOOLS)
        if path is None:
            text = wording.say(
                "trial/outside", workspace=paths.workspace, global_dir=paths.global_dir
            )
            return Notice(text, code=OUTSIDE), True
        if name in WRITING_TOOLS:
            _unshare(self._root + paths.workspace, os.path.basename(path))
        return arguments | {"path": path}

    def tool_result(self, name: str, text: str) -> str:
        return self._with_container_paths(text, is_prompt=False)

    def _as_reported(self, layer: Layer) -> Layer:
        if layer.kind.name == kinds.PI.name:
            return replace(layer, text=self._with_container_paths(layer.text, is_prompt=True))
        # The roster names its own source, which it has only if it is complete.
        source = layer.id != "members" and self._overrides.layer_sources.get(layer.id)
        return replace(layer, source=source) if source else layer

    def _with_container_paths(self, text: str, *, is_prompt: bool) -> str:
        """Rewrite this machine's paths in a text of pi's to those that the model sees.

        No other path is rewritten anywhere. pi cannot be told to show other paths than its real
        ones, and it puts them in its part of the prompt and in its tools' results.
        """
        if is_prompt and self._pi and self._overrides.paths.pi:
            text = text.replace(f"{self._pi.resolve().parent}/", f"{self._overrides.paths.pi}/")
        return text.replace(self._root, "")


def _unshare(workspace: str, name: str) -> None:
    """Replace each hard-linked file called `name` with a private copy, before a tool writes to it.

    Files are matched by name, because a subagent's relative path may start in any folder.
    """
    for path in (os.path.join(at, name) for at, _, names in os.walk(workspace) if name in names):
        if os.path.isfile(real := os.path.realpath(path)) and os.stat(real).st_nlink > 1:
            os.replace(shutil.copy2(real, f"{real}.{os.urandom(4).hex()}"), real)
