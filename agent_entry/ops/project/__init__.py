"""Read a Mercury project on disk, without changing it, to learn what its runs are given."""

from argparse import ArgumentParser
from pathlib import Path

from agent_entry.ops.project.launch import Launch
from agent_entry.ops.project.project import Project

__all__ = ["Launch", "Project", "add_project_flag"]


def add_project_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--project",
        type=Path,
        metavar="DIR",
        help="the Mercury project (default: the current directory)",
    )
