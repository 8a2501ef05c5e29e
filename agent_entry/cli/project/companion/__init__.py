"""Install the companion, our extension inside the host.

The companion tells a container what Mercury 0.9.0 does not, and keeps a record of each run.
"""

import hashlib
import json
import os
from pathlib import Path

from agent_entry.cli.project import environment, health, memory_log, recall, startup
from agent_entry.cli.project.config import read_text
from agent_entry.cli.project.database import EXCLUSIVE_KEYS
from agent_entry.cli.project.folder import publish
from agent_entry.cli.traces import records
from agent_entry.runtime.early_settings import NETWORK_ADDITION, PASSED_BY_COMPANION
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.payload import ALL_PERMISSIONS
from agent_entry.runtime.prompt.instructions import CHARACTER_HEADING
from agent_entry.runtime.record import history_db, history_store, run_record
from agent_entry.runtime.settings import Settings

_SOURCES = Path(__file__).parent / "extension"
# Constants that the extension and a preview share. `install` writes them into constants.ts.
_CONSTANTS = {
    "FORWARDED": PASSED_BY_COMPANION,
    "NETWORK_ADDITION": NETWORK_ADDITION,
    "MAX_BYTES": environment.MAX_VARIABLE_BYTES,
    "SPEAKERS_FOLDER": environment.SPEAKERS_FOLDER,
    "PASSED_CALLS": environment.PASSED_CALLS,
    "RECALL": recall.FOR_COMPANION,
    "NEVER_FOR_PROVIDERS": environment.NEVER_FOR_PROVIDERS,
    "STARTUP_FILE": startup.FILE,
    "LOADED_NAMES": startup.LOADED_NAMES,
    "PERMISSIONS": ALL_PERMISSIONS,
    "EXCLUSIVE_KEYS": EXCLUSIVE_KEYS,
    "CHARACTER_HEADING": CHARACTER_HEADING,
    "DEFAULT_MODEL": str(Settings.load({}).chain[0]),
    "RECORD_FILE": run_record.FILE,
    "RECORDS_FOLDER": records.FOLDER,
    "STATUS_FILE": health.FILE,
    "HISTORY": {
        "folder": history_db.FOLDER,
        "database": history_store.DATABASE,
        "seal": history_store.SEAL,
        "mostBytes": history_store.MOST_DATABASE_BYTES,
        "copies": memory_log.COPIES_FOLDER,
        "secret": memory_log.SECRET_FILE,
    },
}


def install(folder: Path) -> list[str]:
    """Write the companion's outdated files, and return their names.

    If any of them was edited or is not ours, nothing is written.
    """
    wanted = outdated_files(folder)
    for path in wanted:
        if os.path.lexists(path) and not _is_ours(path):
            raise EntryError(
                f"{path} was edited, or not written by agent-entry, so nothing was installed. "
                "Move it out of the way, and run this again."
            )
    for path, text in wanted.items():
        publish(path, text)
    return [path.name for path in wanted]


def outdated_files(folder: Path) -> dict[Path, str]:
    """Return the companion's missing or outdated files, each with the text it should have."""
    texts = {source.name: read_text(source) for source in _SOURCES.glob("*.ts")}
    texts["constants.ts"] = "".join(
        f"export const {name} = {json.dumps(value)};\n" for name, value in _CONSTANTS.items()
    )
    # The host loads index.ts, so write it last, once everything that it imports is there.
    names = sorted(texts, key=lambda name: (name == "index.ts", name))
    wanted = {folder / name: _signed(texts[name]) for name in names}
    return {path: text for path, text in wanted.items() if read_text(path) != text}


def _signed(body: str) -> str:
    """Prefix a checksum line, which tells an untouched file of any release from an edited one."""
    digest = hashlib.sha256(body.encode()).hexdigest()[:16]
    return f"// Written by `agent-entry install`, checksum {digest}\n{body}"


def _is_ours(path: Path) -> bool:
    text = read_text(path)
    return not path.is_symlink() and text == _signed(text.partition("\n")[2])
