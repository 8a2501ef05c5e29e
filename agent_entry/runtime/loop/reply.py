"""Remove what is not meant for the chat: reasoning, template tokens, echoes and runaway text.

Each filter takes a reply and returns it without one kind of leak. It removes only what is certainly
ours or the template's. The `may_` functions find what could be either a leak or part of the answer.

Code is left alone. A Markdown parser finds code and links, and is imported only for a text that may
have either.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from agent_entry.runtime.prompt import wording
from agent_entry.runtime.text import lazy_regex

if TYPE_CHECKING:
    from markdown_it.token import Token

# The parser and most filters are too slow for more than this, if the deadline is to hold.
MOST_CHECKED_CHARS = 100_000

_NAME = r"(?:\w+:)?(?:think(?:ing)?|thought|reasoning)"
_OPENING = lazy_regex(
    rf"<{_NAME}(?:\s[^<>]*)?(?<!/)>|\[THINK\]|◁think▷|<\|channel>thought"
    r"|(?:<\|start\|>assistant)?<\|channel\|>analysis",
    re.IGNORECASE,
)
_CLOSING = lazy_regex(
    rf"</{_NAME}\s*>|\[/THINK\]|◁/think▷|<channel\|>|<\|channel\|>final<\|message\|>", re.IGNORECASE
)
_FINAL = lazy_regex(r"<final(?:\s[^<>]*)?>(.*?)(?:</final>|\Z)", re.DOTALL | re.IGNORECASE)
# The context of a closing tag that a sentence merely mentions, with \0 for the tag: quotes or
# emphasis, words with spaces, or the letters of a script that has no spaces.
_UNSPACED = r"[\u0e00-\u0fff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_NAMED = (
    r"[\"'“‘«„(*_「（]\0[\"'”’»“)*_」）]|[\w,] \0(?: +\S|[.,;:?!])"
    rf"|(?:{_UNSPACED}|\w )\0 ?(?:{_UNSPACED}|[，。、])"
)
_MOST_BLOCKS = 20

# Chat templates' own tokens: ChatML, Llama and gpt-oss; DeepSeek; Gemma; Mistral.
_TOKEN = (
    r"(?:<\|[\w:.]{2,40}\|>|<｜[\w▁ ]{2,40}｜>|<(?:start|end)_of_turn>|<turn\|>|<[be]os>"
    # By itself, `[INST]` is an ordinary label.
    r"|\[/INST\]|(?<=[.!?>])\[INST\]|\[INST\](?=(?s:.{0,500}?)\[/INST\]))"
)
_HEADER = rf"{_TOKEN}(?:(?:assistant|model|final)(?=\n|<))?"
# `</s>` also ends struck-out text.
_AT_THE_EDGES = lazy_regex(rf"\A(?:\s*{_HEADER})+|(?:{_TOKEN}\s*){{1,99}}\Z|(?<!\w )</s>\s*\Z")
_ANY_TOKEN = lazy_regex(_TOKEN)
# A token that stands where a word would: in a sentence, a list or quotes, or after a colon.
_SHOWN_TOKEN = lazy_regex(
    rf"(?:[^\s.!?。…] |\d\. |:\s+){_TOKEN}|{_TOKEN}(?: [^\WA-Z]|[.,;:?!\"'”’»)*_」）])"
    rf"|{_UNSPACED}{_TOKEN}{_UNSPACED}|(?<![.!?>])\[INST\]"
)
# Any token but one that a sentence plainly mentions.
_STRAY_TOKEN = lazy_regex(rf"(?<!\w ){_TOKEN}|{_TOKEN}(?! \w|[.,?!])")

_NO_REPLY = r"NO\\?_REPLY"
_DRESS = r"[*_~\"'“”()\[\]<>{}]{0,6}"
_SIGN_OFF = rf"{_DRESS}(?i:{_NO_REPLY})/?{_DRESS}[.!]?"
_NO_REPLY_AT_THE_EDGES = lazy_regex(
    # As the first line, as the last paragraph, or after the last sentence. After a colon, or as an
    # item of a list, it is part of the answer.
    rf"\A\s*{_SIGN_OFF}[ \t]*\r?\n|(?<=[a-z]\.){_NO_REPLY}\Z"
    rf"|(?:(?<=[.!?。])(?<!\n\d\.)(?<!\n\d\d\.)\s+|(?<=[^\s:])[ \t\r]*\n\s*\n[ \t>-]*)"
    rf"{_SIGN_OFF}\s*\Z"
)
_NO_REPLY_AMONG_TEXT = lazy_regex(
    # Matches in either case when alone on a line or after its last sentence. In capitals it matches
    # anywhere, except inside a word or an address.
    rf"(?:^[ \t>-]*|(?<=[.!?。])[ \t]+){_SIGN_OFF}[ \t]*$"
    rf"|(?<![\w@/=$-])(?<![a-z]\.){_DRESS}{_NO_REPLY}{_DRESS}(?![\w@/=]|[.-]\w)",
    re.MULTILINE,
)

# The prompt's elements that no other XML has, recognised by name or by first attribute.
_OUR_OPENING = (
    r"(?P<tag>project_context|project_instructions|available_skills|run_budget|episodic_memory"
    r"|active_episodes|ambient_messages|member_notes?|reply_anchor|caller(?= id=\")"
    r"|turn(?= timestamp=\")|history(?=>\s*(?:<turn[ >]|\[))|episode(?= title=\")"
    r"|members(?= partial=|>\s*<member id=\"[^\"]*:)|preferences(?=>\s*<pref key=)"
    r"|attachments(?=>\s*<attachment type=\"\w+\" path=))"
)
_ECHO = lazy_regex(
    rf"<{_OUR_OPENING}(?:[^<>]*/>|[^<>]*>(?:(?!<(?P=tag)[ >]).)*?</(?P=tag)>|[^<>]*>(?=[ \t]*\n).*)"
    r"|\[Mercury:(?P<note>[^\[\]]*)\](?!\()|^\[No message\]$",
    re.DOTALL | re.MULTILINE,
)
# A note is ours if it begins with this many words of one that we send.
_NOTE_WORDS = 4
_AS_IN_HISTORY = lazy_regex(r"\A\s*<assistant>|</assistant>\s*(?:</turn>\s*)?\Z")

_NEXT_TURN = lazy_regex(
    # In the form of our history.
    r"</assistant>\s*(?:</turn>|<user[ >])"
    r"|(?<=\n)<user(?: name=[^<>]*)?>(?=[^<]*(?:</user>\s*<assistant>|[.!?]</user>\s*\Z))"
)
_LABELLED_TURN = lazy_regex(
    r"\n(?:### |\*\*)?(?:\w[\w ]{0,30}:(?=[^\n]*\n+(?:### |\*\*)?Assistant:)"
    r"|Human:(?=[^\n]+\s*\Z)|User:(?=[^\n]+\?\s*\Z| [^\Wa-z][^\n]*[.!]\s*\Z))"
)
_LOOP_TIMES = 150
# Even the shortest loop has half of its phrases after one of the offsets that are this far apart.
_LOOP_STEP = 200
_HALF_A_LOOP = lazy_regex(rf"(.{{3,200}}?)\1{{{_LOOP_TIMES // 2}}}", re.DOTALL)
# The most characters that a piece of Markdown gains as HTML, as `**a**` does as `<b>a</b>`.
_HTML_GROWTH = {
    "strong_open": 3,
    "em_open": 5,
    "heading_open": 5,
    "code_inline": 11,
    "link_open": 11,
    "image": 11,
    "blockquote_open": 25,
    "fence": 35,
}


@lru_cache(maxsize=4)
def outside_code(text: str) -> str:
    """Return the text with its code replaced by NUL characters, so that offsets stay the same."""
    if len(text) > MOST_CHECKED_CHARS:
        return outside_code(text[:MOST_CHECKED_CHARS]) + text[MOST_CHECKED_CHARS:]
    if not re.search(r"`|~~~|^[ >]*(?: {4}|\t)", text, re.MULTILINE):
        return text
    starts = [0, *(end.end() for end in re.finditer(r"\r\n?|\n", text)), len(text)]
    prose = list(text)
    for token in _tokens(text):
        if not token.map:
            continue
        start, end = starts[token.map[0]], starts[token.map[1]]
        if token.type in ("fence", "code_block"):
            end = start + len(text[start:end].rstrip())
            prose[start:end] = "\0" * (end - start)
        # The parser gives a span's delimiter and content, but not its offset.
        for span in (child for child in token.children or () if child.type == "code_inline"):
            ticks = f"(?<!`){span.markup}(?!`)"
            first = re.escape("".join(span.content.split()[:1])[:20])
            pattern = re.compile(rf"{ticks}(?=[\s>]*{first}).*?{ticks}", re.DOTALL)
            if found := pattern.search(text, start, end):
                prose[found.start() : found.end()] = "\0" * len(found[0])
                start = found.end()
    return "".join(prose)


def link_targets(text: str) -> list[str]:
    """Return the targets of the text's links and images, as they are written."""
    text = text[:MOST_CHECKED_CHARS]
    if not re.search(r"\]\(|\]:|<\w+:/", text):
        return []
    children = (child for token in _tokens(text) for child in token.children or ())
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in children)
    # To CommonMark a target with a space is no link, but the model meant one.
    spaced = re.findall(r"\]\(([^()<>\"\n\0 ]+ [^()<>\"\n\0]+\.\w+)\)", outside_code(text))
    return [str(target) for target in targets if target] + spaced


def html_growth(text: str) -> int:
    """Estimate how many characters the text gains when its Markdown is converted to HTML."""
    growth = 4 * text.count("&") + 3 * (text.count("<") + text.count(">"))
    blocks = _tokens(text) if re.search(r"[*_`#>\[~]", text) else []
    tokens = (token for block in blocks for token in (block, *(block.children or ())))
    return growth + sum(_HTML_GROWTH.get(token.type, 0) for token in tokens)


@lru_cache(maxsize=4)
def _tokens(text: str) -> list["Token"]:
    from markdown_it import MarkdownIt

    # A chat renders no HTML, so tags must not hide code. And file: URLs must count as links.
    parser = MarkdownIt("commonmark", {"html": False})
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    parser.normalizeLink = lambda url: url  # type: ignore[method-assign]
    return parser.parse(text)


def without_reasoning(text: str) -> str:
    """Return the text without its leading reasoning. A text with none is returned unchanged.

    A server may leave reasoning at the start of a message. A later tag is part of the answer.
    """
    if not _has_brackets(text):
        return text
    answer = _after_lone_closing(text).strip()
    for _ in range(_MOST_BLOCKS):
        if not (opening := _OPENING.match(answer)):
            break
        answer = _after_block(answer, opening.end()).strip()
    if _FINAL.match(answer):
        finals = list(_FINAL.finditer(outside_code(answer)))
        if finals and not answer[finals[-1].end() :].strip():
            answer = "\n\n".join(answer[one.start(1) : one.end(1)].strip() for one in finals)
    return text if answer == text.strip() else answer


def _after_lone_closing(text: str) -> str:
    """Return the text after an unpaired closing tag, or the whole text if there is none.

    Some chat templates write the opening tag themselves, so the message lacks it.
    """
    if not _CLOSING.search(text):
        return text
    prose = outside_code(text)
    closing = _CLOSING.search(prose)
    if not closing or _OPENING.search(prose, 0, closing.start()):
        return text
    before, after = text[: closing.start()][-2:], text[closing.end() :]
    # A sentence that begins with the tag goes on in lower case.
    is_named = re.search(_NAMED, f"{before}\0{after[:3]}") or (
        after[:1] == " " and after[1:2].islower()
    )
    return text if is_named else after


def _after_block(text: str, start: int) -> str:
    # A stray backtick in the reasoning may have hidden its end.
    for view in (outside_code(text), text):
        if closing := _CLOSING.search(view, start):
            return text[closing.end() :]
    final = _FINAL.search(text)  # With no closing tag, only a marked answer is not reasoning.
    return text[final.start() :] if final else ""


def is_silence(text: str, message: str) -> bool:
    """Whether the text is only NO_REPLY, ignoring the punctuation and markup that models add.

    "No reply." can be a real answer, so it counts only if the user's `message` mentions NO_REPLY.
    """
    if "reply" not in text.lower():
        return False
    token = r"NO\\?[_ ]REPLY" if "NO_REPLY" in message else _NO_REPLY
    return len(text) < 200 and bool(re.fullmatch(rf"(?:[\W_]*{token})+[\W_]*", text, re.IGNORECASE))


def without_edge_tokens(text: str) -> str:
    if not _has_brackets(text) or _shows_tokens(text):
        return text
    found = _in_prose(_AT_THE_EDGES, text)
    return _without(text, (one for one in found if one[0][:4] != "</s>" or "<s>" not in text))


def before_a_token(text: str) -> str:
    """Return the text before the first template token. The rest is a turn the model made up."""
    return _before(_ANY_TOKEN, text) if _has_brackets(text) and not _shows_tokens(text) else text


def _shows_tokens(text: str) -> bool:
    """Whether the text uses its first token as a word. It is then about tokens, and keeps them."""
    first = _ANY_TOKEN.search(text) and _ANY_TOKEN.search(outside_code(text))
    if not first:
        return False
    return bool(_SHOWN_TOKEN.search(text, max(0, first.start() - 20), first.end() + 2))


def may_leak_a_token(text: str) -> bool:
    return _has_brackets(text) and bool(_in_prose(_STRAY_TOKEN, text))


def before_the_next_turn(text: str) -> str:
    return _before_turn(_NEXT_TURN, text) if _has_brackets(text) else text


def may_invent_a_turn(text: str) -> bool:
    return ":" in text.partition("\n")[2] and _before_turn(_LABELLED_TURN, text) != text


def _before_turn(pattern: re.Pattern[str], text: str) -> str:
    if (kept := _before(pattern, text)) == text:
        return text
    last_line = kept.rpartition("\n")[2]
    # A heading, a colon or an earlier speaker introduces an intentional dialogue.
    if re.match(r"#|\*\*.*\*\*$|.*:\W*$|\W*\w+:\W", last_line):
        return text
    # In an answer that is XML, such tags stand inside an element that it opened itself.
    opened = re.findall(r"<(?!assistant>)(\w+)[^<>]*>", kept)
    return text if any(f"</{tag}>" in text[len(kept) :] for tag in opened) else kept


def without_echoes(text: str) -> str:
    if not _has_brackets(text):
        return text
    echoes = _in_prose(_ECHO, text)
    text = _without(text, (one for one in echoes if one["note"] is None or _is_ours(one["note"])))
    is_xml = "<assistant>" in text.lstrip()[1:]
    return text if is_xml else _without(text, _in_prose(_AS_IN_HISTORY, text))


def _is_ours(note: str) -> bool:
    return " ".join(note.lower().split()).startswith(_note_openings())


@cache
def _note_openings() -> tuple[str, ...]:
    """Return the first words of each `[Mercury: …]` note, up to any variable."""
    notes = [
        note
        for name, text in wording.templates("notes").items()
        # The network's notes are put in brackets only when they are joined.
        for note in ([text] if name.startswith("network_") else text.split("[Mercury:")[1:])
    ]
    return tuple(" ".join(note.partition("$")[0].lower().split()[:_NOTE_WORDS]) for note in notes)


def without_no_reply(text: str) -> str:
    return _without(text, _in_prose(_NO_REPLY_AT_THE_EDGES, text)) if "_" in text else text


def may_mean_silence(text: str) -> bool:
    return "_" in text and bool(_in_prose(_NO_REPLY_AMONG_TEXT, text))


def unless_it_loops(text: str) -> str:
    """Return the text, or "" if it loops, since the rest cannot be trusted either.

    A loop is a phrase that occurs 150 times in a row, or a long line that occurs 20 times.
    """
    # An unclosed code fence suggests a runaway, so then the code is searched too.
    loops = _has_loop(text) and (text.count("```") % 2 or _has_loop(outside_code(text)))
    long_lines = Counter(line for line in text.split("\n") if len(line) >= 200)
    return "" if loops or max(long_lines.values(), default=0) >= 20 else text


def _has_loop(text: str) -> bool:
    for start in range(0, len(text), _LOOP_STEP):
        half = _HALF_A_LOOP.match(text, start)
        if half and any(map(str.isalpha, half[1])):
            loop = half[1] * _LOOP_TIMES
            if loop in text[max(0, start - len(loop)) : start + len(loop)]:
                return True
    return False


def _has_brackets(text: str) -> bool:
    """Whether the text may hold a tag or a token. If not, their patterns need not be compiled."""
    return any(bracket in text for bracket in "<[◁")


def _in_prose(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    return list(pattern.finditer(outside_code(text))) if pattern.search(text) else []


def _before(pattern: re.Pattern[str], text: str) -> str:
    found = _in_prose(pattern, text)
    return text[: found[0].start()].rstrip() if found else text


def _without(text: str, found: Iterable[re.Match[str]]) -> str:
    edges = [0, *(edge for one in found for edge in one.span()), len(text)]
    kept = "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return text if kept == text else kept.strip()
