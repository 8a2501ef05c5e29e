"""Read a Mercury project on disk, without changing it, to learn what its runs are given."""

from argparse import ArgumentParser, _ActionsContainer
from pathlib import Path

from agent_entry.cli.project.project import Project

__all__ = [
    "Project",
    "add_profile_flag",
    "add_project_flag",
    "add_task_flag",
    "task_choice",
]


def add_project_flag(parser: _ActionsContainer) -> None:
    parser.add_argument(
        "--project",
        type=Path,
        metavar="DIR",
        help="the Mercury project's folder (default: the current one)",
    )


def add_profile_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--profile",
        type=Path,
        metavar="DIR",
        help="use this profile's folder; with --project, act as if the profile were applied there",
    )


def add_task_flag(parser: ArgumentParser, purpose: str) -> None:
    parser.add_argument("--task", type=task_choice, metavar="TASK", help=purpose)


def task_choice(text: str) -> int | str:
    """Parse `--task`, which is an id or a name."""
    return int(text) if text.isdecimal() and len(text) < 12 else text
