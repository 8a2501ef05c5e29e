"""The base class of every command's report, the types of its fields, and how it is printed."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from operator import methodcaller
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, computed_field
from pydantic_core import core_schema

from agent_entry.cli.commands.common.console import add_json_flag
from agent_entry.cli.commands.common.page import add_page_flag
from agent_entry.cli.commands.common.screen import Screen
from agent_entry.runtime.errors import UsageError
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


def add_format_flags(parser: ArgumentParser) -> None:
    """Add the flags of a report that has prompts: --json, --prompt, --only and --html."""
    add_json_flag(parser)
    parser.add_argument(
        "--prompt", action="store_true", help="print the exact text of both prompts"
    )
    parser.add_argument(
        "--only", choices=("system", "user"), help="with --prompt, print only this prompt"
    )
    add_page_flag(parser, "write the report as a self-contained web page")


def check_format_flags(arguments: Namespace) -> None:
    if arguments.prompt and arguments.json:
        raise UsageError("Give --prompt or --json, not both. The JSON holds the prompts too.")
    if arguments.only and not arguments.prompt:
        raise UsageError("--only chooses what --prompt prints. Add --prompt.")
