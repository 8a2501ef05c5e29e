"""Find skill files by pi's rules, and build their catalogue.

A skill that is not listed, such as a misplaced one, gets an excluded layer with the reason.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import frontmatter, kinds, markup
from agent_entry.runtime.prompt.files import Mount, Unreadable
from agent_entry.runtime.prompt.layers import Layer, LayerKind
from agent_entry.runtime.prompt.markup import wrap
from agent_entry.runtime.text import lazy_regex, repair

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
_OF_OTHER_AGENTS = (".agents/skills", ".claude/skills")
CODE = lazy_regex(r"(```|~~~)[^\n]*+\n(?P<block>(?s:.*?))(?:\1|\Z)|`(?P<span>[^`\n]++)`")

FOLDER = ".pi/skills"
MAX_DEPTH = 16
# The search runs for every message, and a skill may contain a large tree of its own.
MAX_PASSED_OVER = 500

_MOVE_UP = "Move it up, beside the other skills."
_NESTED = Notice("It lies inside another skill.", _MOVE_UP, fault=True)
_TOO_DEEP = Notice(f"It lies over {MAX_DEPTH} folders deep.", _MOVE_UP, fault=True)
_HIDDEN = Notice("Its folder's name begins with a dot.", "Rename the folder.", fault=True)
_MISNAMED = Notice("Its name is not exactly SKILL.md.", "Rename it.", fault=True)
_DANGLING = Notice("It is a broken symlink.", "Put the skill itself there.", fault=True)
_UNSEARCHED = Notice(
    f"No skill is read from here, and the search for stray ones ended after {MAX_PASSED_OVER} "
    "folders.",
    "Keep large trees out of the skills' folders.",
)
_LOOKALIKES = ("skill.md", "skills.md", "skill.md.txt", "skill.md.md", "skill.txt")
_NEVER = ("node_modules", ".git")
TOOLING = (*_NEVER, ".venv", "venv", "__pycache__")

# Each path, with the reason if its location rules it out. A folder's path ends in a slash.
Found = Iterator[tuple[str, Notice | None]]


def skill_layers(global_dir: Mount, workspace: Mount) -> list[Layer]:
    catalogue = _Catalogue()
    for path, why in find_skills(global_dir, "skills", [FOLDER, *_OF_OTHER_AGENTS]):
        catalogue.add(global_dir, _global_kind(path), path, why)
    for path, why in find_skills(workspace, FOLDER, _OF_OTHER_AGENTS):
        catalogue.add(workspace, kinds.SKILL, path, why)
    return wrap(catalogue.layers, dropped=catalogue.dropped)


def needs(skill: Layer) -> list[str]:
    """Return the model capabilities that the skill's frontmatter requires."""
    if not any(f"{key}:" in skill.on_demand for key in _NEEDS_KEYS):
        return []
    document = frontmatter.parse(skill.on_demand)
    return [need.lower() for key in _NEEDS_KEYS for need in document.items(key)]


def _global_kind(path: str) -> LayerKind:
    root, name, *inside = path.split("/")
    if root != "skills" or not inside:
        return kinds.LOOSE_GLOBAL_SKILL
    return kinds.BUILT_IN_SKILL if name in BUILT_IN else kinds.GLOBAL_SKILL


@dataclass
class _Catalogue:
    layers: list[Layer] = field(default_factory=list)
    source_by_name: dict[str, str] = field(default_factory=dict)
    room: int = CATALOGUE_CHARS
    dropped: int = 0

    def add(self, mount: Mount, kind: LayerKind, path: str, why: Notice | None) -> None:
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
        self, layer: Layer, name: str, document: frontmatter.Frontmatter, places: dict[str, str]
    ) -> Layer:
        description = document.text("description")
        if not description:
            raise Unreadable("It has no description.", "Add one that says when to use the skill.")
        layer = replace(layer, text=_entry(name, description, places))
        if why := self._obstacle(name, document, layer):
            return layer.excluded(why)
        if len(description) > _DESCRIPTION_CHARS:
            cause = f"Its description is over {_DESCRIPTION_CHARS:,} characters."
            return layer.clipped(Notice(cause, "Move the detail to the body.", fault=True))
        return layer

    def _obstacle(
        self, name: str, document: frontmatter.Frontmatter, layer: Layer
    ) -> Notice | None:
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


def find_skills(mount: Mount, root: str, mistaken_roots: Iterable[str]) -> Found:
    search = _Search(mount)
    yield from search.walk(root)
    search.passed_over += ((folder, _MISPLACED) for folder in mistaken_roots)
    yield from search.strays()


class _Search:
    def __init__(self, mount: Mount) -> None:
        self._mount = mount
        self._seen: set[str] = set()
        self.passed_over: deque[tuple[str, Notice]] = deque()

    def walk(self, folder: str, depth: int = 0) -> Found:
        mount = self._mount
        try:
            names = self._unseen_names(folder)
        except Unreadable as error:
            if mount.exists(folder):
                yield f"{folder}/", error.why
            return
        if "SKILL.md" in names:
            yield f"{folder}/SKILL.md", None
            self._pass_over(folder, names, _NESTED)
            return
        self._pass_over(folder, [name for name in names if name[0] == "."], _HIDDEN)
        for name in (name for name in names if name[0] != "."):
            path = f"{folder}/{name}"
            if mount.is_folder(path) and depth < MAX_DEPTH:
                yield from self.walk(path, depth + 1)
            elif mount.is_folder(path):
                self.passed_over.append((path, _TOO_DEEP))
            elif depth == 0 and name.endswith(".md"):
                yield path, None
            elif name.lower() in _LOOKALIKES:
                yield path, _MISNAMED
            # A link to itself never held a skill.
            elif mount.dangles(path) and not mount.real_folder(path).endswith(f"/{path}"):
                yield f"{path}/", _DANGLING

    def strays(self) -> Found:
        """Yield the skills in the folders that `walk` skipped, each with the reason.

        Call this after `walk`, so that a folder that is also symlinked from a valid place is not
        reported.
        """
        for _ in range(MAX_PASSED_OVER):
            if not self.passed_over:
                return
            folder, why = self.passed_over.popleft()
            try:
                names = self._unseen_names(folder)
            except Unreadable:
                continue
            if "SKILL.md" in names:
                yield f"{folder}/SKILL.md", why
            self._pass_over(folder, names, why)
        if self.passed_over:
            yield f"{self.passed_over[0][0]}/", _UNSEARCHED

    def _unseen_names(self, folder: str) -> list[str]:
        if (real := self._mount.real_folder(folder)) in self._seen:
            return []
        self._seen.add(real)
        return [name for name in self._mount.names(folder) if name not in _NEVER]

    def _pass_over(self, folder: str, names: list[str], why: Notice) -> None:
        paths = (f"{folder}/{name}" for name in names if name not in TOOLING)
        self.passed_over += ((path, why) for path in paths if self._mount.is_folder(path))
