"""The applied profile, `active-profile.json`."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from agent_entry.cli.project.config import read_text
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.settings import describe
from agent_entry.runtime.text import parse_json

_MEDIA = ("media.receive", "media.send")


class Profile(BaseModel):
    prompt: str | None = Field(None, validation_alias="profilePrompt")
    member_permissions: list[str] | None = Field(None, validation_alias="memberPermissions")
    older_prompt: str | None = Field(None, validation_alias="systemPrompt", exclude=True)

    @model_validator(mode="after")
    def _as_the_host_completes_it(self) -> Self:
        if self.prompt is None:
            self.prompt = self.older_prompt
        if self.member_permissions is not None and set(self.member_permissions).isdisjoint(_MEDIA):
            self.member_permissions += _MEDIA
        return self


def read_profile(path: Path) -> Profile:
    try:
        return Profile.model_validate(parse_json(read_text(path)) if path.exists() else {})
    except ValidationError as error:
        field, problem = describe(error)
        problem = f"in {field}, {problem}" if field else "it must be a JSON object"
    except ValueError as error:
        problem = f"it is not valid JSON ({error})"
    raise EntryError(
        f"{path} is unusable: {problem}. Correct it, or run `mercury profiles apply` again."
    )
