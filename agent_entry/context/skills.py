"""The catalogue of skills, found by pi's rules, with a reason for each one that is not listed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from agent_entry.context import frontmatter, kinds, markup
from agent_entry.context.block import Block, Kind, Why
from agent_entry.context.files import Mount, Unreadable
from agent_entry.context.wrappers import wrap
from agent_entry.text import repair

CATALOGUE_CHARS = 500_000

_DESCRIPTION_CHARS = 8_192
_NAME_CHARS = 200
_MAX_DEPTH = 16
_NESTED = Why("It lies inside another skill.", "Move it up, beside that skill.", fault=True)
_HIDDEN = Why("Its folder's name begins with a dot.", "Rename the folder.", fault=True)
_MISNAMED = Why("Its name is not exactly SKILL.md.", "Rename it.", fault=True)


def skill_blocks(global_dir: Mount, workspace: Mount, denied: list[str]) -> list[Block]:
    catalogue = _Catalogue(denied)
    for mount, kind, root, mistaken_roots in (
        (global_dir, kinds.GLOBAL_SKILL, "skills", [".pi/skills"]),
        (workspace, kinds.SKILL, ".pi/skills", [".agents/skills"]),
    ):
        seen: set[str] = set()
        for path, why in _walk(mount, root, seen):
            catalogue.add(mount, kind, path, why)
        misplaced = Why("Skills are not read from there.", f"Move it to {root}.", fault=True)
        for folder in mistaken_roots:
            for path, _ in _walk(mount, folder, seen):
                catalogue.add(mount, kind, path, misplaced)
    return wrap(catalogue.blocks, dropped=catalogue.dropped)


def _walk(
    mount: Mount, folder: str, seen: set[str], depth: int = 0
) -> Iterator[tuple[str, Why | None]]:
    """Each skill file, with the reason if its place rules it out."""
    if (real := mount.real_folder(folder)) in seen or depth > _MAX_DEPTH:
        return
    seen.add(real)
    try:
        names = [name for name in mount.names(folder) if name not in ("node_modules", ".git")]
    except Unreadable as error:
        if mount.exists(folder):
            yield f"{folder}/", error.why
        return
    if "SKILL.md" in names:
        yield f"{folder}/SKILL.md", None
        yield from _ruled_out(mount, folder, names, _NESTED)
        return
    yield from _ruled_out(mount, folder, [name for name in names if name[0] == "."], _HIDDEN)
    for name in (name for name in names if name[0] != "."):
        path = f"{folder}/{name}"
        if mount.is_folder(path):
            yield from _walk(mount, path, seen, depth + 1)
        elif depth == 0 and name.endswith(".md"):
            yield path, None
        elif name.lower() in ("skill.md", "skills.md", "skill.md.txt"):
            yield path, _MISNAMED


def _ruled_out(mount: Mount, folder: str, names: list[str], why: Why) -> list[tuple[str, Why]]:
    paths = (f"{folder}/{name}/SKILL.md" for name in names)
    return [(path, why) for path in paths if mount.exists(path)]


@dataclass
class _Catalogue:
    denied: list[str]
    blocks: list[Block] = field(default_factory=list)
    source_by_name: dict[str, str] = field(default_factory=dict)
    room: int = CATALOGUE_CHARS
    dropped: int = 0

    def add(self, mount: Mount, kind: Kind, path: str, why: Why | None) -> None:
        *_, folder, file_name = path.split("/")
        block = Block(f"skill.{repair(folder)}", kind, mount.source(path))
        if why:
            self.blocks.append(block.excluded(why))
            return
        try:
            file = mount.read_whole(path)
            block = replace(
                block, stamp=mount.stamp(path, file), flaws=file.flaws, on_demand=file.text
            )
            document = frontmatter.parse(file.text)
            name = markup.clip(document.text("name") or repair(folder), _NAME_CHARS)
            block = replace(block, id=f"skill.{name}")
            block = self._listed(block, name, document, mount.location(path))
        except Unreadable as error:
            # A loose Markdown file, such as a README, may never have been meant as a skill.
            block = block.excluded(error.why._replace(fault=file_name == "SKILL.md"))
        self.blocks.append(block)

    def _listed(
        self, block: Block, name: str, document: frontmatter.Document, location: str
    ) -> Block:
        description = document.text("description")
        if not description:
            raise Unreadable("It has no description.", "Add one that says when to use the skill.")
        block = replace(block, text=_entry(name, description, location))
        if why := self._obstacle(name, document, block):
            return block.excluded(why)
        notices = tuple(
            f"The skill {name} names {program}, which this caller may not run. "
            "Being listed does not make it usable."
            for program in self.denied
            if re.search(rf"(?<![\w-]){re.escape(program)}(?![\w-])", block.on_demand)
        )
        block = replace(block, notices=notices)
        if len(description) > _DESCRIPTION_CHARS:
            cause = f"Its description is over {_DESCRIPTION_CHARS:,} characters."
            return block.clipped(Why(cause, "Move the detail to the body.", fault=True))
        return block

    def _obstacle(self, name: str, document: frontmatter.Document, block: Block) -> Why | None:
        first = self.source_by_name.setdefault(name, block.source)
        if first != block.source:
            return Why(f"{first} has the same name and comes first.", "Rename one.", fault=True)
        if document.text("disable_model_invocation").lower() == "true":
            return Why("It sets disable-model-invocation.", "Remove that field to have it listed.")
        self.room -= len(block.text)
        if self.room < 0:
            self.dropped += 1
            cause = f"The list of skills is over {CATALOGUE_CHARS:,} characters."
            return Why(cause, "Remove some skills.", fault=True)
        return None


def _entry(name: str, description: str, location: str) -> str:
    fields = {
        "name": name,
        "description": markup.clip(description, _DESCRIPTION_CHARS),
        "location": location,
    }
    lines = [f"    {markup.element(tag, value)}" for tag, value in fields.items()]
    return "\n".join(["  <skill>", *lines, "  </skill>"])
