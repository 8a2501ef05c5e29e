"""Find skill files by pi's rules, and also the misplaced ones that those rules skip."""

from collections import deque
from collections.abc import Iterator

from agent_entry.context.files import Mount, Unreadable
from agent_entry.notices import Notice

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


def find_skills(mount: Mount, root: str, mistaken_roots: dict[str, Notice]) -> Found:
    search = _Search(mount)
    yield from search.walk(root)
    search.passed_over += mistaken_roots.items()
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
