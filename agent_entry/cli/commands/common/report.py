"""The base class of every command's report, and the types of its fields."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from operator import methodcaller
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, computed_field
from pydantic_core import core_schema

from agent_entry.cli.commands.common.screen import Screen
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.text import print_json

T = TypeVar("T")


def dumped_by(function: Callable[[Any], Any]) -> GetPydanticSchema:
    """Annotate a field that keeps its value as it is, and whose JSON is `function(value)`."""
    serializer = core_schema.plain_serializer_function_ser_schema(function)
    return GetPydanticSchema(lambda *_: core_schema.any_schema(serialization=serializer))


# A field that only the terminal and the page read.
NotInJson = Annotated[T, GetPydanticSchema(lambda _, schema: schema(Any)), Field(exclude=True)]
# A named tuple, which would otherwise be dumped as a list.
AsObject = Annotated[T, dumped_by(methodcaller("_asdict"))]
NoticeText = Annotated[Notice, dumped_by(str)]


class ReportPart(BaseModel):
    model_config = ConfigDict(defer_build=True, extra="forbid", frozen=True)


class CommandReport(ReportPart):
    """All that a command found. The JSON is its dump; the terminal and the page read its fields."""

    def draw(self, screen: Screen) -> None:
        raise NotImplementedError

    def dump(self) -> Any:
        return self.model_dump(mode="json", by_alias=True)


class ReportWithNotices(CommandReport):
    notices: list[NoticeText]

    @computed_field
    def notice_codes(self) -> list[str]:
        return [notice.code for notice in self.notices]


def print_report(report: CommandReport, arguments: Namespace, environ: Mapping[str, str]) -> None:
    if arguments.json:
        print_json(report.dump())
    else:
        report.draw(Screen(environ))
