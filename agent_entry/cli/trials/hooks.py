"""All the ways in which a trial differs from a run."""

import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from agent_entry.cli.traces.recorded import layers_from
from agent_entry.cli.trials.copy import unshare
from agent_entry.cli.trials.places import Places
from agent_entry.cli.trials.situation import Output
from agent_entry.cli.trials.supervision import Supervisor
from agent_entry.runtime.loop.hooks import Hooks
from agent_entry.runtime.machine import Machine
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi.locate import find_pi
from agent_entry.runtime.prompt import kinds, wording
from agent_entry.runtime.prompt.agents import TOOL_NAME
from agent_entry.runtime.prompt.layers import Layer, without
from agent_entry.runtime.prompt.snapshot import Inputs

WRITING_TOOLS = ("edit", "write")
_FILE_TOOLS = ("read", "grep", "find", "ls", *WRITING_TOOLS)
TOOLS = ("bash", TOOL_NAME, *_FILE_TOOLS)


class Orders(BaseModel):
    places: Places
    now: datetime
    seconds_left: int
    commands: dict[str, Output] = {}
    # Patterns of layer ids.
    without: list[str] = []
    # Records of layers to send in place of today's.
    layers: list[dict[str, Any]] | None = None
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
            layers = layers_from(self.orders.layers)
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
        return str(find_pi(Machine.read(self._environ)).resolve().parent)
