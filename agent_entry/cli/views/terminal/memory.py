"""What `memory log` and `memory undo` show."""

from agent_entry.cli.commands.common.screen import Screen
from agent_entry.cli.project.memory_log import Entry
from agent_entry.runtime.text import counted, repair


def draw_log(screen: Screen, log: list[Entry]) -> None:
    for entry in log:
        _draw(screen, entry)
        screen.line()
    advice = " To take one back: agent-entry memory undo VERSION" if log else ""
    screen.say(f"{counted(len(log), 'change')}.", (advice, "dim"))


def draw_undone(screen: Screen, entry: Entry) -> None:
    _draw(screen, entry)
    screen.line()
    screen.say("This change is undone, and later ones are kept. The next run sees it.")


def _draw(screen: Screen, entry: Entry) -> None:
    change = entry.change
    fate = "created" if change.before is None else "deleted" if change.after is None else "changed"
    screen.say((change.version, "yellow"), "  ", (repair(change.path), "bold"), f"  {entry.space}")
    run = {"run": repair(change.author.run)} if change.author.run else {}
    screen.pairs({fate: entry.when, "by": entry.author} | run)
    screen.diff(entry.diff)
    if entry.texts is None:
        screen.say(("The text was too large to keep, or has been erased.", "yellow"), indent=2)
