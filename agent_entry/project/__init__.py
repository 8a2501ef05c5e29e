"""Read a Mercury project on disk, without changing it, to learn what its runs are given."""

from argparse import ArgumentParser
from pathlib import Path

from agent_entry.project.plan import RunPlan
from agent_entry.project.project import Project

__all__ = ["Project", "RunPlan", "add_project_flag"]


def add_project_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--project",
        type=Path,
        metavar="DIR",
        help="the Mercury project (default: the current directory)",
    )
