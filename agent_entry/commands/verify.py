"""`agent-entry verify`: prove that an image holds this code and works."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from agent_entry.errors import UsageError
from agent_entry.image import IMAGE, manifest
from agent_entry.image.checks import check_image
from agent_entry.image.engine import open_image
from agent_entry.image.running_host import derived_image
from agent_entry.views.output import add_json_flag, inert, print_json
from agent_entry.views.terminal.checks import show
from agent_entry.views.terminal.screen import Screen

# No real heading here, or a search of the image would find it in this very file.
EXAMPLE = 'agent-entry verify mercury-agent:python --marker "words that you added"'


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "image",
        nargs="?",
        metavar="IMAGE",
        help=f"default: $MERCURY_AGENT_IMAGE, else {IMAGE}",
    )
    parser.add_argument(
        "--marker",
        action="append",
        default=[],
        metavar="TEXT",
        help="text that must be in the image's code or wording; may be repeated",
    )
    parser.add_argument(
        "--host", metavar="URL", help="check the derived image that this running host uses, if any"
    )
    parser.add_argument(
        "--privileged", action="store_true", help="start the container privileged, as some hosts do"
    )
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    if not all(marker.strip() for marker in arguments.marker):
        raise UsageError("A blank --marker would match any image. Give it some text.")
    configured = arguments.image or environ.get("MERCURY_AGENT_IMAGE") or IMAGE
    name, note = _choose(configured, arguments.host)
    _warn_of_another_copy()
    with open_image(name, environ, privileged=arguments.privileged) as image:
        checks = check_image(image, arguments.marker)
    ok = all(check.ok for check in checks)
    if arguments.json:
        rows = [asdict(check) for check in checks]
        print_json({"ok": ok, "image": name, "id": image.id, "note": note, "checks": rows})
    else:
        show(Screen(environ), image, note, checks)
    return 0 if ok else 1


def _warn_of_another_copy() -> None:
    """build.sh builds from the checkout, but `pip install .` leaves a copy that no edit reaches."""
    here = Path("agent_entry")
    if here.is_dir() and manifest.installed_files(here) != manifest.installed_files():
        warning = (
            f"The image is compared with {manifest.PACKAGE}, which differs from ./agent_entry. "
            "To compare it with this checkout, run `pip install .` first."
        )
        print(inert(warning), file=sys.stderr)


def _choose(configured: str, host: str | None) -> tuple[str, str | None]:
    """The image to check, and what the reader should know about that choice."""
    if host is None:
        return configured, None
    if derived := derived_image(host):
        return derived, (
            "The host uses this derived image. It takes up a rebuilt base only when it restarts."
        )
    return configured, (
        "The host uses its configured image, but does not tell its name. "
        f"This check assumes {configured}."
    )
