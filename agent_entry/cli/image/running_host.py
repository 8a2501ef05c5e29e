"""Ask a running Mercury host which image it starts."""

from http.client import HTTPException
from typing import Any
from urllib.request import ProxyHandler, build_opener

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.text import parse_json

_SECONDS = 10
_MOST_BYTES = 1 << 20


def derived_image(url: str) -> str | None:
    """Return the image that the host built for its extensions, or None if it reports none."""
    address = f"{url.rstrip('/')}/health"
    health = _fetch(address)
    if isinstance(health, dict) and health.get("status") == "warming":
        raise EntryError("The host is starting and may yet change its image. Try again shortly.")
    match health:
        case {"extImage": str() | None as name}:
            return name
    raise EntryError(f"{address} names no extImage. Check that --host is a Mercury host.")


def derived_repository(agent_id: str) -> str:
    """Return the name, without the tag, that a host gives to the images that it builds."""
    return f"mercury-agent-ext-{agent_id.lower()}" if agent_id else "mercury-agent-ext"


def _fetch(address: str) -> Any:
    try:
        # The host shares an engine with this machine, so no proxy lies between them.
        with build_opener(ProxyHandler({})).open(address, timeout=_SECONDS) as reply:
            return parse_json(reply.read(_MOST_BYTES).decode())
    except (OSError, HTTPException, ValueError) as error:
        raise EntryError(
            f"Cannot read {address}: {getattr(error, 'reason', error)}. "
            "Check --host, and that the host is running."
        ) from None
