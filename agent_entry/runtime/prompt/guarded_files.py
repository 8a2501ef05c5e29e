"""The files that only a caller with `prefs.set` may change: find them, and put them back.

Tools may be changing the workspace meanwhile, so every write goes through `mount_writer` and
follows no symlink. Paths are relative to the workspace.
"""

import base64
import hmac
import json
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.prompt import agents, instructions
from agent_entry.runtime.prompt import files as mount_writer
from agent_entry.runtime.prompt import skills as skill_files
from agent_entry.runtime.prompt.files import MEGABYTE, MOST_LINKS, Mount, Unreadable
from agent_entry.runtime.text import lazy_regex

PERMISSION = "prefs.set"
FOLDER = ".instructions-guard"
RECORD, ATTEMPTS = f"{FOLDER}/unfinished", f"{FOLDER}/attempts-v1"
# If git kept the record, a later checkout would look like a killed run.
_IGNORE = f"{FOLDER}/.gitignore"
VERSION = 1
MOST_FILE_BYTES, MOST_BYTES = 8 * MEGABYTE, 32 * MEGABYTE

_MOST_GUARDED_ATTEMPTS = 100
_MOST_ROUNDS = 8
# Installed packages change as a whole. They go by name, as a tool could plant any other sign.
_PACKAGES = (*skill_files.TOOLING, "site-packages")
_SLOW_SECONDS = 1
_SCRIPT = lazy_regex(
    r"(?i).*\.(?:py|(?:ba|z|fi)?sh|[cm]?[jt]sx?|rb|pl|php|lua|r|go|rs|java|awk|jq|ps1|so|wasm)"
    r"|makefile|justfile|package\.json"
)


class SavedFile(NamedTuple):
    """A file, symlink or folder. `data` is a file's bytes or a link's target."""

    mode: int
    data: bytes = b""
    # For a file that is too large to keep, or unreadable: its size and mtime, in place of `data`.
    stamp: str = ""


class LiteralMount(Mount):
    """A mount in which `mount_writer` follows no symlink, not even one that stays inside."""

    def inner_folder(self, path: str) -> str:
        return path


class GuardedFiles:
    def __init__(self, workspace: Path, on_slow: Callable[[], None] = lambda: None) -> None:
        """`on_slow` is called during a search that a large tree has made slow."""
        self._root = os.path.realpath(workspace)
        self.mount = LiteralMount("space", Path(self._root), self._root)
        self._on_slow = on_slow
        self.originals: dict[str, SavedFile] = {}
        # Each path that was put back, with the place where the changed version is kept, if any.
        self.undone: list[tuple[str, str]] = []

    def read(self, scripts_since_ns: int = 0) -> None:
        """Take the files as they are now for the originals.

        A script that is older than `scripts_since_ns` is guarded only if it was guarded before.
        """
        statuses = self._statuses(self._scripts(), scripts_since_ns)
        self.originals, room = {}, MOST_BYTES
        for path in sorted(statuses, key=lambda path: statuses[path].st_size):
            self.originals[path] = self._entry(path, statuses[path], min(room, MOST_FILE_BYTES))
            room -= len(self.originals[path].data)
        for name in attempts(self.mount)[-_MOST_GUARDED_ATTEMPTS:]:
            self._guard_attempt(f"{ATTEMPTS}/{name}")

    def rules(self, most_scripts: int) -> dict[str, os.stat_result]:
        """Return the status of each regular file that is guarded, without reading it."""
        statuses = self._statuses(islice(self._scripts(), most_scripts), 0)
        return {path: status for path, status in statuses.items() if stat.S_ISREG(status.st_mode)}

    def covers(self, absolute: str) -> bool:
        """Whether writing a file at this path would change a guarded file, or create a new rule."""
        real, inside = os.path.realpath(absolute), f"{self._root}/"
        folder, name = os.path.split(real)
        skills, agent_files = (
            os.path.realpath(inside + path) for path in (skill_files.FOLDER, agents.SPACE_FOLDER)
        )
        with suppress(OSError):
            target = os.stat(real)
            statuses = filter(None, map(self.status, self.originals))
            if any(os.path.samestat(target, status) for status in statuses):
                return True
        in_skills = any(f"{path}/".startswith(f"{skills}/") for path in (real, absolute))
        return (
            real in (os.path.realpath(inside + name) for name in instructions.NAMES)
            or f"{real}/".startswith(f"{inside}{FOLDER}/")
            or (folder == agent_files and agents.is_agent_file(name))
            or (folder == skills and name[0] != "." and name.endswith(".md"))
            or (in_skills and name == "SKILL.md")
        )

    def put_back(self, blames: Callable[[str], bool] = lambda _: True) -> None:
        """Undo each change to a path that `blames` accepts. Raises `EntryError` if that fails.

        It takes several rounds, as one change can hide another.
        """
        spared: set[str] = set()
        for _ in range(_MOST_ROUNDS):
            if not (self.restore(blames, spared) or self._remove_new(blames, spared)):
                return
        raise EntryError("The space's instructions keep changing, and cannot be put back.")

    def restore(self, blames: Callable[[str], bool], spared: set[str]) -> bool:
        """Restore the originals, parents first, and return whether any had changed."""
        count, failure = len(self.undone), None
        # The record comes last: if room is short, the rules need it more.
        for path in sorted(self.originals, key=lambda path: (path == RECORD, path)):
            is_changed = not self.is_intact(path)
            if os.path.dirname(path) in spared or (is_changed and not blames(path)):
                spared.add(path)
            elif is_changed:
                try:
                    self._restore(path)
                except EntryError as error:
                    failure = error
        if failure:
            self._remove_new(blames, spared)  # This needs no room.
            raise failure
        return len(self.undone) > count

    def is_intact(self, path: str) -> bool:
        original, status = self.originals[path], self.status(path)
        limit = -1 if original.stamp else len(original.data)
        return status is not None and self._entry(path, status, limit) == original

    def status(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{self._root}/{path}")
        except OSError:
            return None

    def write_record(self, space: str, keys: Sequence[str]) -> None:
        """Store the originals, signed with each key. From now on the record is guarded too."""
        files = {
            path: [entry.mode, base64.b64encode(entry.data).decode(), entry.stamp]
            for path, entry in self.originals.items()
            if not path.startswith(f"{FOLDER}/")
        }
        body = json.dumps({"version": VERSION, "space": space, "files": files}).encode()
        data = b" ".join(_signature(key, body) for key in keys) + b"\n" + body
        self._make_way(RECORD)
        written = {_IGNORE: b"*\n", RECORD: data}
        for path, content in written.items():
            mount_writer.write(self.mount, path, content, durable=False)
        for path in (FOLDER, *written):
            if status := self.status(path):
                self.originals[path] = SavedFile(status.st_mode, written.get(path, b""))

    def read_record(self, space: str, keys: Sequence[str]) -> bool | None:
        """Load the record's originals. Return whether a key vouches for them; None if malformed."""
        self._unlock(RECORD)
        data = mount_writer.read(self.mount, RECORD, 2 * MOST_BYTES) or b""
        signatures, _, body = data.partition(b"\n")
        try:
            record = json.loads(body)
            originals = {
                path: SavedFile(int(mode), base64.b64decode(text), str(stamp))
                for path, (mode, text, stamp) in record["files"].items()
            }
            is_ours = (record["version"], record["space"]) == (VERSION, space)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError):
            return None
        if not is_ours or not all(map(is_plain, originals)):
            return None
        self.originals = originals
        return any(_signature(key, body) in signatures.split() for key in keys)

    def remove_record(self) -> None:
        for path in (RECORD, _IGNORE):
            self.originals.pop(path, None)
            if status := self.status(path):
                self._unlock(path)
                if stat.S_ISDIR(status.st_mode):
                    self.set_aside(path)
                else:
                    mount_writer.remove(self.mount, path)
        with suppress(OSError):  # It stays if it holds attempts.
            os.rmdir(f"{self._root}/{FOLDER}")

    def set_aside(self, path: str) -> str:
        """Move whatever is at `path` to the attempts, and return its new path.

        A move costs the same for any size and kind of file.
        """
        place = _attempt_path(path)
        self._unlock(path)
        try:
            if path not in (FOLDER, ATTEMPTS):
                self._make_way(place)
            mount_writer.move(self.mount, path, place)
        except EntryError:  # The disk may be full. No run loads a hidden name.
            place = os.path.join(os.path.dirname(path), f".{os.path.basename(place)}")
            mount_writer.move(self.mount, path, place)
        else:
            self._guard_attempt(place)
        return place

    def keep(self, path: str, data: bytes) -> str:
        self._make_way(place := _attempt_path(path))
        mount_writer.write(self.mount, place, data)
        return place

    def _statuses(self, scripts: Iterable[str], since_ns: int) -> dict[str, os.stat_result]:
        paths = {step for way, _ in self._ways() for step in way}
        for way in map(self._way, scripts):
            if way and (status := self.status(way[-1])):
                is_guarded = way[-1] in self.originals or status.st_ctime_ns >= since_ns
                paths.update(way if is_guarded and stat.S_ISREG(status.st_mode) else ())
        return {path: status for path in sorted(paths) if (status := self.status(path))}

    def _restore(self, path: str) -> None:
        original, status = self.originals[path], self.status(path)
        is_folder = stat.S_ISDIR(original.mode)
        stays = not status or (is_folder and stat.S_ISDIR(status.st_mode))
        self.undone.append((path, "" if stays else self.set_aside(path)))
        self._make_way(path)
        if is_folder:
            mount_writer.set_mode(self.mount, path, stat.S_IMODE(original.mode))
        elif stat.S_ISLNK(original.mode):
            mount_writer.link(self.mount, path, os.fsdecode(original.data))
        elif stat.S_ISREG(original.mode) and not original.stamp:
            mode = stat.S_IMODE(original.mode)
            mount_writer.write(self.mount, path, original.data, durable=False, mode=mode)
        else:
            del self.originals[path]

    def _remove_new(self, blames: Callable[[str], bool], spared: set[str]) -> bool:
        """Set aside each new rule. Of a new link only the link goes, as it may lead to memory."""
        count = len(self.undone)
        for way, is_rule in list(self._ways()):
            for path in way:
                if not (status := self.status(path)) or path in spared:
                    break
                is_last = is_rule and path == way[-1]
                if path not in self.originals and (is_last or stat.S_ISLNK(status.st_mode)):
                    if blames(path):
                        self.undone.append((path, self.set_aside(path)))
                    break
        return len(self.undone) > count

    def _ways(self) -> Iterator[tuple[list[str], bool]]:
        """Yield the way to each rule, and to each link through which a rule could arrive later."""
        listing = _Listing(self._root, self._on_slow)
        rules = list(instructions.NAMES)
        with suppress(Unreadable):
            names = filter(agents.is_agent_file, listing.names(agents.SPACE_FOLDER))
            rules += (f"{agents.SPACE_FOLDER}/{name}" for name in names)
        for path, why in skill_files.find_skills(listing, skill_files.FOLDER, ()):
            if not why or path.endswith("/SKILL.md") or (why.fault and path.endswith("/")):
                rules.append(path)
        yield from ((way, True) for way in map(self._way, rules) if way)
        # A link inside a skill is that skill's data.
        skills = tuple(rule.removesuffix("SKILL.md") for rule in rules if "/SKILL.md" in rule)
        folders = (folder for folder in listing.folders if not folder.startswith(skills))
        for folder in (agents.SPACE_FOLDER, skill_files.FOLDER, *folders):
            way = self._way(folder)
            while way and not os.path.islink(f"{self._root}/{way[-1]}"):
                way.pop()
            yield way, False

    def _way(self, path: str) -> list[str]:
        """List the folders and links of the workspace that a path leads through, and its end.

        For a path that leads nowhere, the list ends at the last link.
        """
        way: list[str] = []
        place, ahead, links, linked = self._root, path.split("/")[::-1], 0, 0
        while ahead and links <= MOST_LINKS:
            place = os.path.normpath(os.path.join(place, ahead.pop()))
            inner = place.removeprefix(f"{self._root}/")
            way += [inner] if inner != place and inner not in way[-1:] else []
            try:
                target = os.readlink(place) if stat.S_ISLNK(os.lstat(place).st_mode) else None
            except OSError:
                return way[:linked]
            if target:
                place = "/" if target.startswith("/") else os.path.dirname(place)
                ahead, links, linked = ahead + target.split("/")[::-1], links + 1, len(way)
        return way

    def _scripts(self) -> Iterator[str]:
        folders, seen = deque([skill_files.FOLDER]), set[str]()
        while folders:
            real = os.path.realpath(f"{self._root}/{(folder := folders.popleft())}")
            if real in seen or not real.startswith(f"{self._root}/"):
                continue
            seen.add(real)
            with suppress(OSError), os.scandir(real) as entries:
                for entry in entries:
                    path = f"{folder}/{entry.name}"
                    if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                        folders += [] if entry.name in _PACKAGES else [path]
                    elif _SCRIPT.fullmatch(entry.name) or self._is_program(path):
                        yield path

    def _is_program(self, path: str) -> bool:
        with suppress(Unreadable):
            is_executable = os.access(f"{self._root}/{path}", os.X_OK)
            if is_executable or "." not in os.path.basename(path):
                return self.mount.read(path, 4).data.startswith((b"#!", b"\x7fELF"))
        return False

    def _entry(self, path: str, status: os.stat_result, limit: int) -> SavedFile:
        if stat.S_ISLNK(status.st_mode):
            with suppress(OSError):
                return SavedFile(status.st_mode, os.fsencode(os.readlink(f"{self._root}/{path}")))
        if not stat.S_ISREG(status.st_mode):
            return SavedFile(status.st_mode)
        if (data := mount_writer.read(self.mount, path, limit)) is None:
            return SavedFile(status.st_mode, stamp=f"{status.st_size} {status.st_mtime_ns}")
        return SavedFile(status.st_mode, data)

    def _guard_attempt(self, path: str) -> None:
        """An attempt may be the operator's own edit, so a command must not destroy it either."""
        status, data = self.status(path), mount_writer.read(self.mount, path, MEGABYTE)
        if status and data is not None:
            self.originals[path] = SavedFile(status.st_mode, data)

    def _make_way(self, path: str) -> None:
        """Make sure that only writable folders lie above `path`."""
        self._unlock(path)
        for folder in folders_above(path):
            if (status := self.status(folder)) and not stat.S_ISDIR(status.st_mode):
                self.undone.append((folder, self.set_aside(folder)))

    def _unlock(self, path: str) -> None:
        for folder in folders_above(path):
            if not (status := self.status(folder)) or not stat.S_ISDIR(status.st_mode):
                return
            if ~status.st_mode & stat.S_IRWXU:
                with suppress(EntryError):
                    mode = stat.S_IMODE(status.st_mode) | stat.S_IRWXU
                    mount_writer.set_mode(self.mount, folder, mode)


class _Listing(Mount):
    """A mount that notes the folders which a search meets, and when the search is slow."""

    def __init__(self, root: str, on_slow: Callable[[], None]) -> None:
        super().__init__("space", Path(root), root)
        self.folders: list[str] = []
        self._on_slow, self._slow_at = on_slow, time.thread_time() + _SLOW_SECONDS

    def is_folder(self, path: str) -> bool:
        if time.thread_time() > self._slow_at:
            self._slow_at = float("inf")
            self._on_slow()
        self.folders += [path] if (found := super().is_folder(path)) else []
        return found


def attempts(workspace: Mount) -> list[str]:
    """Return the names of the kept attempts, oldest first."""
    with suppress(Unreadable):
        if not any(os.path.islink(workspace.root / path) for path in (FOLDER, ATTEMPTS)):
            return workspace.names(ATTEMPTS)
    return []


def is_unfinished(workspace: Mount) -> bool:
    """Whether a member's tools are running in this space, or were when their run was killed."""
    return os.path.lexists(workspace.root / RECORD) and not os.path.islink(workspace.root / FOLDER)


def _attempt_path(path: str) -> str:
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    name = quote(os.fsencode(path), safe="/").replace("/", "+")[-150:]
    return f"{ATTEMPTS}/{now}-{os.urandom(3).hex()}-{name}.kept"


def folders_above(path: str) -> list[str]:
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def is_plain(path: str) -> bool:
    steps = f"/{path}/"
    return not ("//" in steps or "/./" in steps or "/../" in steps or "\0" in steps)


def _signature(key: str, body: bytes) -> bytes:
    return hmac.new(os.fsencode(key), body, "sha256").hexdigest().encode()
