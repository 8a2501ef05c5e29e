"""A small Mercury project to try things on. The club and everyone in it are made up."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from secrets import token_hex

from agent_entry.cli.project import Project, companion
from agent_entry.cli.project.applied import Applied
from agent_entry.cli.project.database import SCHEMA
from agent_entry.cli.project.profile_folder import SPACE_FILE
from agent_entry.cli.project.startup import files_in
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.settings import Model

SPACE = "main"
CALLER = "example:ben"
MESSAGE = "Where do we run on Tuesday, now that the bridge is closed?"

# What the demo's scripted model does: it opens this file in the workspace, and then answers.
FILE_TO_READ = "knowledge/routes.md"
REPLY = (
    "We take the Park Loop on Tuesday: 6 km, flat and lit, from the boathouse at 18:30. "
    "It has no steps, so it should be kind to your knee, Ben."
)

_HERE = Path(__file__).parent
# The club has applied its profile, and keeps the profile's folder beside the host's.
_PLACES = {
    "club": ".",
    "profile": "profile",
    "profile/AGENTS.md": ".mercury/global/AGENTS.md",
    "profile/extensions": ".mercury/extensions",
    "profile/spaces": ".mercury/spaces",
}
_USUAL_MODEL = "provider: anthropic\n      model: claude-opus-4-8"


def create(destination: Path, model: Model | None = None) -> Project:
    if destination.exists() and not destination.is_dir():
        raise EntryError(f"{destination} is a file. Choose a new folder for the example.")
    if destination.exists() and any(destination.iterdir()):
        raise EntryError(f"{destination} is not empty. Choose a new folder for the example.")
    for stored, place in _PLACES.items():
        for source in (_HERE / stored, *(_HERE / stored).rglob("*")):
            if source.is_file() and (source.name, place) != (SPACE_FILE, _PLACES["profile/spaces"]):
                target = destination / place / _real_name(str(source.relative_to(_HERE / stored)))
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target)
    if model:
        settings = destination / "mercury.yaml"
        named = f"provider: {json.dumps(model.provider)}\n      model: {json.dumps(model.model)}"
        settings.write_text(settings.read_text().replace(_USUAL_MODEL, named))
    with closing(sqlite3.connect(destination / ".mercury/state.db")) as database:
        schema, rows = (path.read_text(encoding="utf-8") for path in (SCHEMA, _HERE / "state.sql"))
        database.executescript(f"BEGIN; {schema} COMMIT; {rows}")
    made_up = (f"MERCURY_{name}={token_hex(16)}\n" for name in ("API_SECRET", "CHAT_API_KEY"))
    (destination / ".env").write_text("".join(made_up))
    project = Project.open(destination)
    # As `apply` does for the files that it copies.
    record, applied = Applied(), files_in(_HERE / "profile/spaces" / SPACE)
    record.note_files({path: file.read_bytes() for path, file in applied.items()})
    record.save(project, SPACE)
    # As the host does when it starts.
    shutil.copytree(project.extensions_dir / "pace/skill", project.global_dir / "skills/pace")
    companion.install(project.companion_dir)
    return project


def _real_name(stored: str) -> str:
    """Restore a name's dot and colon, which packaging tools or file systems could refuse."""
    return stored.replace("dot-", ".").replace("-colon-", ":")
