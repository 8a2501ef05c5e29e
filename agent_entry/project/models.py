"""The models that the host gives a run, what each can do, and how long they may be tried."""

from pathlib import Path

from pydantic import ValidationError

from agent_entry.notices import Notice
from agent_entry.project.config import look_up, read_yaml
from agent_entry.project.folder import Folder
from agent_entry.project.space import Space
from agent_entry.settings import Capabilities, Leg, describe

_DEFAULT_TIMEOUT_MS = 300_000
_SPARE_MS = 10_000


def configured_legs(folder: Folder) -> list[Leg]:
    config = folder.config
    legs = folder.settings("MODEL_CHAIN", "MODEL_PROVIDER", "MODEL").chain
    provider, model = (config.get(f"MODEL_FALLBACK{end}").strip() for end in ("_PROVIDER", ""))
    if provider and model and not config.get("MODEL_CHAIN"):
        legs.append(Leg(provider=provider, model=model))
    return legs


def file_of(folder: Folder) -> Path:
    """Return the settings file that names the models."""
    named = filter(None, map(folder.config.find, ("MODEL_CHAIN", "MODEL", "MODEL_FALLBACK")))
    return next((value.file for value in named), folder.config.env_file)


def legs_of(folder: Folder, space: Space) -> tuple[list[Leg], list[Notice]]:
    """Return a space's models, with a notice if its `model.active` is ignored."""
    legs, active = configured_legs(folder), space.setting("model.active").strip()
    chosen = [leg for leg in legs if f"{leg.provider}:{leg.model}" == active]
    if chosen or not active:
        return chosen[:1] or legs, []
    return legs, [
        Notice(
            f"model.active is '{active}', which is not in the model chain, so it is ignored.",
            code="model_ignored",
        )
    ]


def capabilities_of(folder: Folder, legs: list[Leg]) -> list[Capabilities]:
    if value := folder.config.find("MODEL_CAPABILITIES"):
        try:
            return [Capabilities.model_validate_json(value.text)] * len(legs)
        except ValidationError as error:
            raise value.malformed(describe(error)[1]) from None
    path = folder.capabilities_file
    document = read_yaml(path)

    def has(leg: Leg, name: str) -> bool:
        return str(look_up(document, ["models", leg.model, name], path)).lower() != "false"

    return [Capabilities(**{n: has(leg, n) for n in Capabilities.model_fields}) for leg in legs]


def shortened_budget_ms(folder: Folder) -> int | None:
    """Return the chain's time budget if the host shortens it, or else None.

    The host caps the budget so that it ends before the container's timeout.
    """
    settings = folder.settings("MODEL_CHAIN_BUDGET_MS", "CONTAINER_TIMEOUT_MS")
    most = max(0, (settings.container_timeout_ms or _DEFAULT_TIMEOUT_MS) - _SPARE_MS)
    return most if most < settings.model_chain_budget_ms else None
