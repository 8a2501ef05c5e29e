"""Makes a value harmless in a URL or a shell, without importing urllib.parse or shlex."""

from agent_entry.errors import EntryError

_URL_SAFE = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.!~*'()"


def url_value(text: str) -> str:
    return "".join(chr(byte) if byte in _URL_SAFE else f"%{byte:02X}" for byte in text.encode())


def path_segment(text: str) -> str:
    # URL parsers resolve these two even when they are percent-encoded.
    if text in (".", ".."):
        raise EntryError(f"Invalid identifier: {text}")
    return url_value(text)


def shell_word(text: str) -> str:
    if text and all(char.isalnum() or char in "@%+:,./-_" for char in text):
        return text
    return _single_quoted(text)


def shell_phrase(text: str) -> str:
    """In double quotes, unless the shell would expand something between them."""
    return _single_quoted(text) if set(text) & set('"$`\\!') else f'"{text}"'


def _single_quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"
