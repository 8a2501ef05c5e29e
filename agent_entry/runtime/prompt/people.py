"""The caller, the members, and the agent's notes on them."""

from dataclasses import replace
from operator import attrgetter

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import Caller, Member, Roster
from agent_entry.runtime.prompt import kinds, markup
from agent_entry.runtime.prompt.files import MEGABYTE, Mount, Unreadable
from agent_entry.runtime.prompt.keywords import WordIndex, words
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.prompt.markup import Listing, wrap
from agent_entry.runtime.text import repair

MAX_MEMBERS = 500
NOTES_FOLDER = "knowledge/members"
NOTES_CHARS = 6_000

_NAME_CHARS = 1_000
_SMALLEST_NOTE_CHARS = 150
# For the enclosing tags and the line about notes that were left out.
_RESERVED_CHARS = 70
_COMPANION = "Install the companion (`agent-entry install`), or grant the caller roles.list."
_SHORTEN = "Shorten the notes. The caller's comes first, then those of people named in the message."
_NO_ROOM = Notice(f"Other notes used up the {NOTES_CHARS:,} characters.", _SHORTEN)
_CUT = Notice(f"It was cut to fit the {NOTES_CHARS:,} characters.", _SHORTEN)
# A name that begins with one of these, such as "The Boss", counts only as a whole.
_NO_FIRST_NAME = words(
    "the a an i my our your not no just big little old "
    "el la los las le les il al de der die das het אבא אמא ابو ام عبد"
)
_TITLES = words("mr mrs ms miss dr prof sir coach captain aunt uncle herr frau sr sra mme")
_CIRCLES = ("caller", "mentioned", "all")
_PRIVATE = {
    "caller": Notice("MEMBER_NOTES is `caller`.", "It is sent when this member asks."),
    "mentioned": Notice(
        "MEMBER_NOTES is `mentioned`.", "It is sent when this member asks or is named."
    ),
}


def caller_layer(caller: Caller) -> Layer:
    name = caller.name and markup.clip(caller.name, _NAME_CHARS)
    text = markup.empty("caller", id=caller.id, name=name, role=caller.role, space=caller.space)
    layer = Layer("caller", kinds.CALLER, "payload callerId, authorName, callerRole", text)
    if name != caller.name:
        return layer.clipped(Notice("The display name is too long.", "Choose a shorter one."))
    return layer


def member_layers(roster: Roster, *, fixed_order: bool) -> list[Layer]:
    listing = Listing(
        "members",
        "more member",
        MAX_MEMBERS,
        "The agent can see them all with `mrctl roles list`.",
        unreadable=roster.unreadable,
    )
    members = listing.first(list(roster.members))
    listing.entries = [
        markup.empty(
            "member",
            id=listing.attribute(member.id),
            name=listing.attribute(member.name),
            role=listing.attribute(member.role),
        )
        for member in (sorted(members, key=attrgetter("id")) if fixed_order else members)
    ]
    shared = fixed_order and roster.source is not None
    layer = Layer("members", kinds.MEMBERS, roster.source or "the caller alone", shared=shared)
    if roster.source is None:
        why = Notice("Partial: the host gave this caller no member list.", _COMPANION)
        layer = replace(layer, why=why)
    return listing.fill(layer, partial=None if roster.source else "true")


def note_layers(
    workspace: Mount, roster: Roster, text: str, whose: str, *, fixed_order: bool
) -> list[Layer]:
    """Build the layers for the member notes. `whose` is the value of MEMBER_NOTES."""
    try:
        names = {name for name in workspace.names(NOTES_FOLDER) if not name.startswith(".")}
    except Unreadable as error:
        source = workspace.source(NOTES_FOLDER)
        return [Layer("member_notes", kinds.MEMBER_NOTE, source).excluded(error.why)]
    layers = []
    room = NOTES_CHARS - _RESERVED_CHARS
    for member, closeness in _by_relevance(roster, names, text):
        if _file_name(member) in names:
            names.remove(_file_name(member))
            wanted = closeness <= _CIRCLES.index(whose)
            note = _note(workspace, member, room if wanted else 0)
            layers.append(note if wanted else note.excluded(_PRIVATE[whose]))
            room -= len(note.text) + 1 if note.sent else 0
    if fixed_order:
        # Over budget, the notes that are kept depend on the caller, so they are not shared.
        all_fit = not any(layer.why is _NO_ROOM or layer.why is _CUT for layer in layers)
        shared = all_fit and whose == "all" and roster.source is not None
        layers = [replace(layer, shared=shared) for layer in sorted(layers, key=attrgetter("id"))]
    dropped = sum(layer.why is _NO_ROOM for layer in layers)
    strays = [_stray(workspace, name, roster) for name in sorted(names)]
    return wrap(layers, dropped=dropped) + strays


def _file_name(member: Member) -> str:
    return f"{member.id.replace('/', '_')}.md"


def _by_relevance(roster: Roster, files: set[str], text: str) -> list[tuple[Member, int]]:
    """Return the caller and the members who have a note, the most relevant first.

    Each comes with the index of the narrowest of `_CIRCLES` that includes them.
    """
    caller, *others = roster.members
    others = [member for member in others if _file_name(member) in files]
    message = WordIndex(text if others else "")

    def named(member: Member) -> bool:
        name = member.name or ""
        # A mention in chat carries the number or handle, without the platform around it.
        handle = words(member.id.rpartition(":")[2].partition("@")[0])
        return any(message.mentions(phrase) for phrase in (*_names(name), handle))

    placed = [(member, 1 if named(member) else 2) for member in others]
    return [(caller, 0), *sorted(placed, key=lambda pair: pair[1])]


def _names(display_name: str) -> list[tuple[str, ...]]:
    """Return what people may call a member: the whole name and the first name, without emoji."""
    parts = [
        letters
        for part in display_name.split()
        if (letters := tuple(word for word in words(part) if word[0].isalnum()))
    ]
    names = [sum(parts, ()) or words(display_name)]
    for part in parts:
        if part[0] in _NO_FIRST_NAME:
            break
        # A lone letter is an initial, or a piece of a name in a script without spaces.
        first = part if len(part[0]) == 1 else part[:1]
        if len("".join(first)) > 1 and first[0] not in _TITLES:
            return [*names, first]
    return names


def _note(workspace: Mount, member: Member, room: int) -> Layer:
    path = f"{NOTES_FOLDER}/{_file_name(member)}"
    layer = Layer(f"member_note.{member.id}", kinds.MEMBER_NOTE, workspace.source(path))
    opening = markup.opening("member_note", id=member.id, name=markup.clip(member.name or "", 100))
    room -= len(f"{opening}\n\n</member_note>")
    if room < _SMALLEST_NOTE_CHARS:
        return layer.excluded(_NO_ROOM)
    try:
        file = workspace.read(path, MEGABYTE)
    except Unreadable as error:
        return layer.excluded(error.why)
    text = markup.as_written(file.text.strip())
    if not text:
        return layer.excluded(Notice("It is empty.", "Write the note or delete the file."))
    kept = markup.clip_middle(text if file.whole else text + markup.CUT, room)
    layer = replace(layer, text=f"{opening}\n{kept}\n</member_note>", flaws=file.flaws)
    if kept != text:
        return layer.clipped(_CUT)
    return layer


def _stray(workspace: Mount, name: str, roster: Roster) -> Layer:
    why = Notice("The member list is partial, so this note has no known member.", _COMPANION)
    if roster.source:
        fix = "Name it <member id>.md, with _ for any /, or delete it."
        why = Notice("No member of this space has this id.", fix, fault=True)
    layer_id = f"member_note.{repair(name.removesuffix('.md'))}"
    return Layer(
        layer_id, kinds.MEMBER_NOTE, workspace.source(f"{NOTES_FOLDER}/{name}"), "", "excluded", why
    )
