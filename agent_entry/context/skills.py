"""The catalogue of skills, with a reason for each one that is not listed."""

import re
from dataclasses import dataclass, field, replace

from agent_entry.context import frontmatter, kinds, markup
from agent_entry.context.block import Kind, Layer
from agent_entry.context.files import Mount, Unreadable
from agent_entry.context.skill_files import FOLDER, find_skills
from agent_entry.context.wrappers import wrap
from agent_entry.notices import Notice
from agent_entry.text import repair

CATALOGUE_CHARS = 500_000
# The folders that Mercury 0.9.0 itself puts in global/skills.
BUILT_IN = (
    *("config", "context", "conversation-recap", "media", "mutes", "permissions"),
    *("preferences", "recall", "roles", "spaces", "tasks"),
)

_DESCRIPTION_CHARS = 8_192
_NAME_CHARS = 200
_NEEDS_KEYS = ("requires", "capabilities")
_MISPLACED = Notice(
    "Skills are not read from there.", "Move it to a space's .pi/skills.", fault=True
)
_CODE = re.compile(r"(```|~~~)[^\n]*+\n(?P<block>(?s:.*?))(?:\1|\Z)|`(?P<span>[^`\n]++)`")
_COMMAND = re.compile(r"(?:^|[|;&]|\$\()[ \t$]*+([\w.-]++)(?=[ \t]|$)", re.MULTILINE)


def skill_layers(global_dir: Mount, workspace: Mount, denied: list[str]) -> list[Layer]:
    catalogue = _Catalogue(denied)
    for path, why in find_skills(global_dir, "skills", {".pi/skills": _MISPLACED}):
        catalogue.add(global_dir, _global_kind(path), path, why)
    for path, why in find_skills(workspace, FOLDER, {".agents/skills": _MISPLACED}):
        catalogue.add(workspace, kinds.SKILL, path, why)
    return wrap(catalogue.layers, dropped=catalogue.dropped)


def needs(skill: Layer) -> list[str]:
    """Return the model capabilities that the skill's frontmatter requires."""
    if not any(f"{key}:" in skill.on_demand for key in _NEEDS_KEYS):
        return []
    document = frontmatter.parse(skill.on_demand)
    return [need.lower() for key in _NEEDS_KEYS for need in document.items(key)]


def _global_kind(path: str) -> Kind:
    root, name, *inside = path.split("/")
    if root != "skills" or not inside:
        return kinds.LOOSE_GLOBAL_SKILL
    return kinds.BUILT_IN_SKILL if name in BUILT_IN else kinds.GLOBAL_SKILL


def _programs_run(text: str) -> set[str]:
    """Return the programs that start a command in the text's code blocks and code spans.

    A single word in backticks counts as a name, not a command.
    """
    code = (found["block"] or found["span"] or "" for found in _CODE.finditer(text))
    return {name for piece in code if len(piece.split()) > 1 for name in _COMMAND.findall(piece)}


@dataclass
class _Catalogue:
    denied: list[str]
    layers: list[Layer] = field(default_factory=list)
    source_by_name: dict[str, str] = field(default_factory=dict)
    room: int = CATALOGUE_CHARS
    dropped: int = 0

    def add(self, mount: Mount, kind: Kind, path: str, why: Notice | None) -> None:
        *_, folder, file_name = path.split("/")
        layer = Layer(f"skill.{repair(folder)}", kind, mount.source(path))
        if why:
            self.layers.append(layer.excluded(why))
            return
        try:
            file = mount.read_whole(path)
            layer = replace(
                layer, stamp=mount.stamp(path, file), flaws=file.flaws, on_demand=file.text
            )
            document = frontmatter.parse(file.text)
            name = markup.clip(document.text("name") or repair(folder), _NAME_CHARS)
            layer = replace(layer, id=f"skill.{name}")
            layer = self._listed(layer, name, document, _places(mount, path))
        except Unreadable as error:
            # A loose Markdown file, such as a README, may never have been meant as a skill.
            layer = layer.excluded(replace(error.why, fault=file_name == "SKILL.md"))
        self.layers.append(layer)

    def _listed(
        self, layer: Layer, name: str, document: frontmatter.Document, places: dict[str, str]
    ) -> Layer:
        description = document.text("description")
        if not description:
            raise Unreadable("It has no description.", "Add one that says when to use the skill.")
        layer = replace(layer, text=_entry(name, description, places))
        if why := self._obstacle(name, document, layer):
            return layer.excluded(why)
        named = {program for program in self.denied if program in layer.on_demand}
        if programs := sorted(named and named & _programs_run(layer.on_demand)):
            notice = Notice(
                f"The skill {name} names {', '.join(programs)}, which this caller may not run. "
                "Being listed does not make it usable.",
                code="skill_denied",
            )
            layer = replace(layer, notices=(notice,))
        if len(description) > _DESCRIPTION_CHARS:
            cause = f"Its description is over {_DESCRIPTION_CHARS:,} characters."
            return layer.clipped(Notice(cause, "Move the detail to the body.", fault=True))
        return layer

    def _obstacle(self, name: str, document: frontmatter.Document, layer: Layer) -> Notice | None:
        first = self.source_by_name.setdefault(name, layer.source)
        if first != layer.source:
            return Notice(f"{first} has the same name and comes first.", "Rename one.", fault=True)
        if document.text("disable_model_invocation").lower() == "true":
            return Notice(
                "It sets disable-model-invocation.", "Remove that field to have it listed."
            )
        self.room -= len(layer.text)
        if self.room < 0:
            self.dropped += 1
            cause = f"The list of skills is over {CATALOGUE_CHARS:,} characters."
            return Notice(cause, "Remove some skills.", fault=True)
        return None


def _places(mount: Mount, path: str) -> dict[str, str]:
    if copy := mount.stand_in(path):
        return {"location": copy, "paths_relative_to": mount.location(path.rpartition("/")[0])}
    return {"location": mount.location(path)}


def _entry(name: str, description: str, places: dict[str, str]) -> str:
    fields = {"name": name, "description": markup.clip(description, _DESCRIPTION_CHARS), **places}
    lines = [f"    {markup.element(tag, value)}" for tag, value in fields.items()]
    return "\n".join(["  <skill>", *lines, "  </skill>"])
