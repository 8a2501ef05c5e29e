"""`inbox/` and `outbox/`: keep them safe for the host, and know which files it will send."""

import os
import posixpath
import re
import stat
import time
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.sandbox.processes import Jobs, Processes
from agent_entry.runtime.text import lazy_regex, repair

_MOST_BYTES = 25 * 1024 * 1024
_MOST_BYTES_ON_DISCORD = 20 * 1024 * 1024
# The least time for which files are watched after the last tool call, if a job is still running.
_WATCH_SECONDS = 0.4
_HOUR_NS = 3600 * 10**9
# A link with no scheme or host name, to the kind of file that a reply brings.
_FILE = lazy_regex(
    r"(?:(?:\.{0,2}|[^./:]+)/[^:]*|[^/:]+)\.(?:pdf|csv|txt|md|json|ics|zip|docx|xlsx|pptx"
    r"|png|jpe?g|gif|svg|webp|mp[34]|ogg|wav)",
    re.IGNORECASE,
)
_NOT_FILES = {stat.S_IFDIR: "folder", stat.S_IFLNK: "symlink"}


def remove_links(workspace: Path) -> list[Notice]:
    """Remove `inbox` or `outbox` if it is a symlink, and return a notice for each one removed.

    The host would follow the symlink, and attach or delete its own files.
    """
    # The agent may have locked the folder, which does not stop a host that runs as root.
    if not os.access(workspace, os.R_OK | os.W_OK | os.X_OK):
        with suppress(OSError):
            workspace.chmod(workspace.stat().st_mode | stat.S_IRWXU)
    notices = []
    for box in filter(os.path.islink, (workspace / "inbox", workspace / "outbox")):
        try:
            box.unlink(missing_ok=True)
        except OSError as error:
            if not box.is_symlink():  # A running tool has replaced it.
                continue
            raise EntryError(
                f"{box} is a link, and cannot be removed ({error.strerror}). Remove it by hand."
            ) from None
        notices.append(
            Notice(
                f"{box.name} was a link, and is removed: "
                "through it the host would attach or delete its own files.",
                code="symlink_removed",
            )
        )
    return notices


class Outbox:
    """Tracks which files in `outbox/` the host will attach to the reply.

    The host attaches the regular files at the top of `outbox/` that were modified during the run,
    and silently skips the rest. This code runs outside the sandbox, so it follows no symlink.
    """

    def __init__(self, workspace: Path, shown: str, caller_id: str = "") -> None:
        """Record what `outbox/` holds now. `shown` is the workspace's path as the model sees it."""
        self._workspace, self._shown = workspace, shown
        self.platform = caller_id.partition(":")[0]
        self._began_ns = time.time_ns()
        with suppress(OSError):
            (workspace / "outbox").mkdir()
        self._before = self._after_call = self._listing()
        self._call_ended = 0.0
        self._jobs: Callable[[], Jobs | None] = lambda: None
        # Each file as a job left it when it was killed.
        self._interrupted: dict[str, os.stat_result] = {}

    def watch(self, processes: Processes) -> None:
        """Follow the background jobs, which are killed when the model has answered."""
        self._jobs, processes.on_jobs_killed = processes.jobs, self._note_killed

    def note_call_ended(self) -> None:
        """From now until the next tool call, only a job can change a file."""
        self._after_call, self._call_ended = self._listing(), time.monotonic()

    def awaits_a_job(self) -> bool:
        """Whether a running job is writing a file here, or may be about to."""
        if not (jobs := self._jobs()):
            return False
        if b"outbox" in jobs.command_lines or self._in_progress(jobs):
            return True
        if self.to_send():  # A job may open its file only to append a line.
            time.sleep(max(0, self._call_ended + _WATCH_SECONDS - time.monotonic()))
        return bool(self._in_progress(jobs))

    def unfinished(self) -> list[str]:
        """Return the files to be sent whose job was killed, and that nothing has written since."""
        now = self._listing()
        return [
            repair(name)
            for name in (self.to_send() if self._interrupted else ())
            if _is_unchanged(self._interrupted.get(name), now[name])
        ]

    def _note_killed(self, jobs: Jobs) -> None:
        self._interrupted |= self._in_progress(jobs)

    def _in_progress(self, jobs: Jobs) -> dict[str, os.stat_result]:
        """Return the files that a job has open, or that have grown since the last tool call."""
        sizes = {name: status.st_size for name, status in self._after_call.items()}
        return {
            name: status
            for name, status in self._listing().items()
            if not name.startswith(".")
            and (
                (status.st_dev, status.st_ino) in jobs.writing or status.st_size != sizes.get(name)
            )
        }

    def _listing(self) -> dict[str, os.stat_result]:
        with suppress(OSError), self._open() as folder:
            return _entries(folder)
        return {}

    def obstacles(self, links: Sequence[str]) -> dict[str, str]:
        """Return a reason code, by name, for each new or linked file that the host will skip.

        `links` are the targets of the links in the reply.
        """
        entries = self.refresh()
        found = {
            name: reason
            for name, reason in (entries or {}).items()
            if reason not in ("", "old", "hidden")
        }
        composed = {unicodedata.normalize("NFC", name): name for name in entries or ()}
        for path in filter(None, (self._linked(link, composed) for link in dict.fromkeys(links))):
            folder, name = posixpath.split(path)
            if name not in (entries or ()):
                name = composed.get(unicodedata.normalize("NFC", name), name)
            reason = entries.get(name) if entries is not None else "locked"
            # A link to the original is as good as one to its copy.
            if reason == "" or name in found or folder.removeprefix("outbox/") in found:
                continue
            exists = os.path.lexists(self._workspace / path)
            found[name] = (folder == "outbox" and reason) or ("outside" if exists else "missing")
        if entries is None and os.path.lexists(self._workspace / "outbox"):
            found = found or {"outbox": "locked"}
        return {repair(name): reason for name, reason in found.items()}

    def to_send(self) -> list[str]:
        """Return the names of the files that the host will attach."""
        return [name for name, reason in (self.refresh() or {}).items() if not reason]

    def attach(self, name: str, text: str) -> str | None:
        """Add a file, and return its name, which differs if `name` is taken. None on failure."""
        with suppress(OSError), self._open() as folder:
            name = f"{os.urandom(3).hex()}-{name}" if name in os.listdir(folder) else name
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
            try:
                with open(descriptor, "w", encoding="utf-8", errors="replace") as file:
                    file.write(text)
            except OSError:
                os.unlink(name, dir_fd=folder)
                raise
            return name
        return None

    def refresh(self) -> dict[str, str] | None:
        """Update the mtime of new files that kept an old one, so that the host attaches them.

        Return a reason code for each entry, which is empty if the host will attach it. Return None
        if the folder cannot be opened.
        """
        try:
            with self._open() as folder:
                entries = _entries(folder)
                return {name: self._ready(folder, name, entries[name]) for name in sorted(entries)}
        except OSError:
            return None

    def withhold(self, has_secret: Callable[[bytes], bool]) -> dict[str, str]:
        """Hide each file with a secret from the host, and return the hidden names by the old ones.

        Call this once no tool is running. The host may run as root, and so read what is locked.
        """
        box, hidden = self._workspace / "outbox", {}
        if box.is_symlink() or not box.is_dir():
            return {}
        try:
            _unlock(box, stat.S_IRWXU)
            with self._open() as folder:
                entries = _entries(folder)
            for name, status in sorted(entries.items()):
                is_old = _is_unchanged(self._before.get(name), status)
                is_sent = not is_old or status.st_mtime_ns >= self._began_ns
                is_plain = stat.S_ISREG(status.st_mode) and status.st_size <= _MOST_BYTES
                if is_sent and is_plain and not name.startswith("."):
                    _unlock(box / name, stat.S_IRUSR)
                    if has_secret(os.fsencode(name)) or has_secret((box / name).read_bytes()):
                        hidden[repair(name)] = place = f".withheld-{os.urandom(6).hex()}"
                        os.rename(box / name, box / place)
        except OSError as error:
            raise EntryError(
                f"{box} cannot be checked for secrets ({error.strerror}). Check its owner and mode."
            ) from None
        return hidden

    def _ready(self, folder: int, name: str, status: os.stat_result) -> str:
        if _is_unchanged(self._before.get(name), status):
            return "old"
        if name.startswith("."):
            return "hidden"
        if not stat.S_ISREG(status.st_mode):
            return _NOT_FILES.get(stat.S_IFMT(status.st_mode), "special")
        if status.st_size > _MOST_BYTES:
            return "large"
        try:
            if self.platform == "discord" and status.st_size > _MOST_BYTES_ON_DISCORD:
                # The host skips an old file. With this one, Discord would get no file at all.
                long_ago = (self._began_ns - _HOUR_NS,) * 2
                os.utime(name, ns=long_ago, dir_fd=folder, follow_symlinks=False)
                return "large_for_discord"
            if status.st_mtime_ns < self._began_ns:  # Moved here, or copied with its mtime.
                os.utime(name, dir_fd=folder, follow_symlinks=False)
        except OSError:
            return "locked"
        return ""

    def _linked(self, link: str, names: Collection[str]) -> str | None:
        """Return the path that a link means, or None if it is not a file link.

        `#`, `?` and `%` may be a URL's syntax or part of a name, so the reading that exists wins.
        `names` are those in the outbox, in Unicode's composed form.
        """
        as_url = unquote(re.split("[#?]", link)[0])
        for path in filter(None, map(self._in_workspace, (link, unquote(link), as_url))):
            name = unicodedata.normalize("NFC", posixpath.basename(path))
            if name in names or os.path.lexists(self._workspace / path):
                return path
        missing = self._in_workspace(as_url)
        return self._in_workspace(unquote(link)) if missing and _FILE.fullmatch(link) else missing

    def _in_workspace(self, link: str) -> str | None:
        """Return the link's path relative to the workspace, or None if it is not a file link."""
        path, is_local = re.subn(r"^(?:sandbox|file|attachment):(?://)?", "", link)
        path = posixpath.relpath(posixpath.join(self._shown, path or "."), self._shown)
        if path == ".":
            return None
        if (
            is_local
            or link.startswith(f"{self._shown}/")
            or path.startswith("outbox/")
            or _FILE.fullmatch(link)
        ):
            return path
        # Any other link may be to a web page, an anchor or a bot command, so the file must exist.
        return (
            path if not path.startswith("../") and os.path.isfile(self._workspace / path) else None
        )

    @contextmanager
    def _open(self) -> Iterator[int]:
        folder = os.open(self._workspace / "outbox", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            yield folder
        finally:
            os.close(folder)


def _unlock(path: Path, bits: int) -> None:
    if ~(mode := path.stat().st_mode) & bits:
        path.chmod(mode | bits)


def _entries(folder: int) -> dict[str, os.stat_result]:
    found = {}
    for name in os.listdir(folder):
        with suppress(FileNotFoundError):
            found[name] = os.stat(name, dir_fd=folder, follow_symlinks=False)
    return found


def _is_unchanged(before: os.stat_result | None, now: os.stat_result) -> bool:
    """Return whether an entry is the same as before the run.

    Only the ctime reveals a copy that preserved the mtime. A chmod also moves the ctime, so the
    ctime is ignored if the mode changed.
    """
    if not before or (before.st_ino, before.st_mtime_ns) != (now.st_ino, now.st_mtime_ns):
        return False
    return before.st_ctime_ns == now.st_ctime_ns or before.st_mode != now.st_mode
