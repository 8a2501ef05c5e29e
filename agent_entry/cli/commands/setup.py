"""`agent-entry setup`: install pi into the user's cache."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from agent_entry.cli.image.pi.install import install_pi
from agent_entry.runtime.early_settings import EarlySettings, pi_variables
from agent_entry.runtime.pi.locate import launcher_path

EXAMPLE = 'PI_BIN="$(agent-entry setup)"'


def add_arguments(parser: ArgumentParser) -> None:
    pass


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    print(install_pi(launcher_path(EarlySettings(pi_variables(environ))), environ))
    return 0
