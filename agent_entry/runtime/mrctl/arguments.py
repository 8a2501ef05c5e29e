"""Parse a command's arguments from its usage line, so that help and parser cannot disagree."""

from agent_entry.runtime.errors import EntryError

HELP_FLAGS = ("--help", "-h")
FREE_TEXT = "words..."


class HelpWanted(Exception):
    """Show the usage text and send nothing."""


class Arguments:
    """The values on one command line, by name: "id" for ID, "--role" for that flag.

    In `syntax`, `[--flag]` is a switch, any other flag takes a value, and `WORDS...` takes all the
    words up to the first flag. With `verbatim`, a word that only looks like a flag is kept as text.
    """

    def __init__(self, syntax: str, words: list[str], *, verbatim: bool) -> None:
        self.ignored: list[str] = []
        self._values: dict[str, str] = {}
        self._open_slots, self._takes_value = _read_syntax(syntax)
        if len(words) == 1 and words[0] in HELP_FLAGS:
            raise HelpWanted
        remaining = iter(words)
        for word in remaining:
            if word in self._takes_value:
                self._add_flag(word, next(remaining, None) if self._takes_value[word] else "")
            elif verbatim:
                self._add_word(word)
            elif word in HELP_FLAGS:
                raise HelpWanted
            elif word.startswith("--"):  # Not one dash: Telegram's group ids are negative.
                self._add_unknown_flag(word)
            else:
                self._add_word(word)

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def __getitem__(self, name: str) -> str:
        """Return a required value. Raises `EntryError` if it is missing or empty."""
        if not (value := self.get(name)):
            raise missing(name)
        return value

    def get(self, name: str) -> str:
        return self._values.get(name, "")

    def given(self, **names: str) -> dict[str, str]:
        """Return the optional body fields that have a value. Name each as `field="--flag"`."""
        return {field: self.get(name) for field, name in names.items() if self.get(name)}

    def _add_flag(self, flag: str, value: str | None) -> None:
        if FREE_TEXT in self._open_slots:
            self._open_slots.remove(FREE_TEXT)
        if flag in self._values:
            self.ignored.append(f"repeated flag {flag}")
        elif value is None:
            raise missing(flag)
        else:
            self._values[flag] = value

    def _add_unknown_flag(self, word: str) -> None:
        flag = word.partition("=")[0]
        if self._takes_value.get(flag):  # Ignoring `--role=member` would grant the default, admin.
            raise EntryError(f"Put a space, not =, between {flag} and its value")
        self.ignored.append(f"unknown flag {word}")

    def _add_word(self, word: str) -> None:
        if not self._open_slots:
            self.ignored.append(f"extra word {word!r}")
        elif self._open_slots[0] != FREE_TEXT:
            self._values[self._open_slots.pop(0)] = word
        elif "words" in self._values:
            self._values["words"] += f" {word}"
        else:
            self._values["words"] = word


def missing(name: str) -> EntryError:
    return EntryError(f"Missing required argument: {name}")


def _read_syntax(syntax: str) -> tuple[list[str], dict[str, bool]]:
    """Return the positional names in order, and for each flag whether it takes a value."""
    slots, takes_value = [], {}
    tokens = iter(syntax.split())
    for token in tokens:
        name = token.strip("[]()").lower()
        if name.startswith("--"):
            takes_value[name] = not token.endswith("]")
            if takes_value[name]:
                next(tokens)
        elif name != "|":
            slots.append(name)
    return slots, takes_value
