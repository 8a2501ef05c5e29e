"""The models that the host gives a run, what each can do, and how long they may be tried."""

from pathlib import Path

from pydantic import ValidationError

from agent_entry.cli.project.config import look_up, read_yaml
from agent_entry.cli.project.folder import Folder
from agent_entry.cli.project.space import Space
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.settings import Capabilities, Model, describe

_DEFAULT_TIMEOUT_MS = 300_000
_SPARE_MS = 10_000


def configured_models(folder: Folder) -> list[Model]:
    config = folder.config
    models = folder.settings("MODEL_CHAIN", "MODEL_PROVIDER", "MODEL").chain
    provider, model = (config.get(f"MODEL_FALLBACK{end}").strip() for end in ("_PROVIDER", ""))
    if provider and model and not config.get("MODEL_CHAIN"):
        models.append(Model(provider=provider, model=model))
    return models


def file_of(folder: Folder) -> Path:
    """Return the settings file that names the models."""
    named = filter(None, map(folder.config.find, ("MODEL_CHAIN", "MODEL", "MODEL_FALLBACK")))
    return next((value.file for value in named), folder.config.env_file)


def models_of(folder: Folder, space: Space) -> tuple[list[Model], list[Notice]]:
    """Return a space's models, with a notice if its `model.active` is ignored."""
    models, active = configured_models(folder), space.setting("model.active").strip()
    chosen = [model for model in models if f"{model.provider}:{model.model}" == active]
    if chosen or not active:
        return chosen[:1] or models, []
    return models, [
        Notice(
            f"model.active is '{active}', which is not in the model chain, so it is ignored.",
            code="model_ignored",
        )
    ]


def capabilities_of(folder: Folder, models: list[Model]) -> list[Capabilities]:
    if value := folder.config.find("MODEL_CAPABILITIES"):
        try:
            return [Capabilities.model_validate_json(value.text)] * len(models)
        except ValidationError as error:
            raise value.malformed(describe(error)[1]) from None
    path = folder.capabilities_file
    document = read_yaml(path)

    def has(model: Model, name: str) -> bool:
        return str(look_up(document, ["models", model.model, name], path)).lower() != "false"

    return [
        Capabilities(**{n: has(model, n) for n in Capabilities.model_fields}) for model in models
    ]


def shortened_budget_ms(folder: Folder) -> int | None:
    """Return the chain's time budget if the host shortens it, or else None.

    The host caps the budget so that it ends before the container's timeout.
    """
    settings = folder.settings("MODEL_CHAIN_BUDGET_MS", "CONTAINER_TIMEOUT_MS")
    most = max(0, (settings.container_timeout_ms or _DEFAULT_TIMEOUT_MS) - _SPARE_MS)
    return most if most < settings.model_chain_budget_ms else None
